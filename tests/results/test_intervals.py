"""95% intervals keep their coverage for proportions, rare events and skewed scores."""

import math
import tracemalloc

import numpy as np
import pytest
from scipy.stats import binom, binomtest
from studies import create_record

from parefront.results.objectives import Requirement
from parefront.results.records import Scores
from parefront.results.summary import compute_metrics, estimate_change, estimate_score

SAMPLE_COUNTS = [8, 32, 200]
MIN_COVERAGE = 0.93


def compute_coverage(metric, samples, true_mean):
    return np.mean([estimate_score(metric, row.tolist()).contains(true_mean) for row in samples])


@pytest.mark.parametrize("metric", ["flips", "accuracy", "my_metric"])
@pytest.mark.parametrize(("event_count", "sample_count"), [(0, 1), (0, 12), (1, 32), (7, 8), (200, 200)])
def test_binary_scores_get_the_exact_interval(metric, event_count, sample_count):
    actual = estimate_score(metric, [1.0] * event_count + [0.0] * (sample_count - event_count))
    assert (actual.low, actual.high) == pytest.approx(binomtest(event_count, sample_count).proportion_ci())


@pytest.mark.parametrize("sample_count", SAMPLE_COUNTS)
def test_coverage_of_proportions(sample_count):
    counts = range(sample_count + 1)
    intervals = [estimate_score("flips", [1.0] * count + [0.0] * (sample_count - count)) for count in counts]
    for probability in np.geomspace(0.005, 0.5, 30):
        is_covered = [interval.contains(probability) for interval in intervals]
        assert binom.pmf(counts, sample_count, probability) @ is_covered >= 0.95


@pytest.mark.parametrize("sample_count", SAMPLE_COUNTS)
@pytest.mark.parametrize("sigma", [0.1, 0.5, 1])
def test_coverage_of_log_normal_scores(sample_count, sigma):
    samples = np.random.default_rng(7).lognormal(-6, sigma, (2000, sample_count))
    assert compute_coverage("kl", samples, math.exp(-6 + sigma**2 / 2)) >= MIN_COVERAGE


def test_coverage_of_a_similarity_that_is_skewed_away_from_one():
    samples = 1 - np.random.default_rng(7).lognormal(-5, 1, (2000, 16))
    assert compute_coverage("ssim", samples, 1 - math.exp(-4.5)) >= MIN_COVERAGE


def test_coverage_of_a_graded_score_with_rare_failures():
    rng = np.random.default_rng(7)
    samples = rng.uniform(0.9, 1, (1000, 32)) * (rng.random((1000, 32)) > 0.03)
    assert compute_coverage("f1", samples, 0.95 * 0.97) >= MIN_COVERAGE


def test_the_interval_of_symmetric_scores_is_close_to_the_t_interval():
    values = np.random.default_rng(7).normal(30, 2, 200)
    actual = estimate_score("psnr", values.tolist())
    assert actual.high - actual.low < 1.3 * 2 * 1.97 * values.std() / math.sqrt(200)


@pytest.mark.parametrize(("metric", "score"), [("accuracy", 1), ("f1", 0.5), ("my_rating", 5)])
def test_constant_task_scores_have_a_nonzero_interval_width(metric, score):
    scores = Scores(values=[score] * 12, original=[score] * 12, maximize=True)
    assert estimate_score(metric, scores.values).low < 0.8 * score
    assert estimate_change(metric, scores).low < -0.2 * score


def test_only_the_original_is_known_to_have_no_flips():
    requirement = Requirement.parse("flips<=0.001")
    estimates = []
    for name in ("original", "variant"):
        record = create_record(name, 1, 0)
        record.scores = {
            "flips": Scores(values=[0] * 12, maximize=False),
            "top1": Scores(values=[1] * 12, maximize=True),
        }
        estimates.append(compute_metrics(record))
    assert [bool(requirement.compute_violation(estimate)) for estimate in estimates] == [False, True]
    assert [estimate["top1"].low for estimate in estimates] == [1, pytest.approx(0.025 ** (1 / (12 * 8)))]


@pytest.mark.parametrize("saturated_psnr", [100, 85])
def test_an_identical_image_does_not_inflate_the_mean_psnr(saturated_psnr):
    assert estimate_score("psnr", [saturated_psnr, 18, 20, 22]).value == pytest.approx(20.5)
    assert estimate_score("psnr", [saturated_psnr] * 4).value == saturated_psnr


def test_only_outliers_among_the_psnr_values_are_clipped():
    assert estimate_score("psnr", [70, 68, 72, 59]).value == pytest.approx(67.25)
    assert estimate_score("psnr", [62, 63, 61, 100]).value == pytest.approx(62.25)
    mostly_identical = estimate_score("psnr", [100] * 7 + [20])
    assert mostly_identical.low < mostly_identical.value == 20 < mostly_identical.high


def test_a_million_samples_need_little_memory():
    values = np.random.default_rng(7).lognormal(0, 1, 1_000_000).tolist()
    tracemalloc.start()
    estimate = estimate_score("kl", values)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert estimate.contains(math.exp(0.5))
    assert peak_bytes < 100e6
