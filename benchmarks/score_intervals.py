"""The coverage of the 95% intervals of quality metrics, by seeded simulation."""

import math

import numpy as np
from common import check_target, exit_with_status

from parefront.results.summary import estimate_score

REPETITION_COUNT = 10_000
SAMPLE_COUNTS = (8, 32, 200)
PROBABILITIES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5)
SIGMAS = (0.1, 0.25, 0.5, 0.75, 1)


def compute_coverage(metric: str, scores: np.ndarray, true_mean: float) -> float:
    """Return the fraction of the rows of `scores` whose interval contains `true_mean`."""
    return float(np.mean([estimate_score(metric, row.tolist()).contains(true_mean) for row in scores]))


def check_coverage(sample_count: int, rng: np.random.Generator) -> None:
    shape = (REPETITION_COUNT, sample_count)
    binary_coverages = [
        compute_coverage("flips", (rng.random(shape) < probability).astype(float), probability)
        for probability in PROBABILITIES
    ]
    log_normal_coverages = [
        compute_coverage("kl", rng.lognormal(0, sigma, shape), math.exp(sigma**2 / 2)) for sigma in SIGMAS
    ]
    for distribution, coverages in {"binary": binary_coverages, "log-normal": log_normal_coverages}.items():
        check_target(
            f"93% coverage of {distribution} scores at n={sample_count}",
            f"{min(coverages):.1%} to {max(coverages):.1%}",
            min(coverages) >= 0.93,
        )

    # These two distributions have no target, and were not used to select the interval method.
    exponential_coverage = compute_coverage("kl", rng.exponential(1, shape), 1)
    sparse_scores = rng.exponential(1, shape)
    sparse_scores[rng.random(shape) >= 0.3] = 0
    sparse_coverage = compute_coverage("kl", sparse_scores, 0.3)
    print(
        f"        n={sample_count}: exponential {exponential_coverage:.1%}; "
        f"the same with 70% zeros {sparse_coverage:.1%}"
    )


def main() -> None:
    rng = np.random.default_rng(2027)
    for sample_count in SAMPLE_COUNTS:
        check_coverage(sample_count, rng)
    exit_with_status()


if __name__ == "__main__":
    main()
