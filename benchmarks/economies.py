"""What the sensitivity map and the surrogate each contribute: the same search, with one of them disabled.

    python benchmarks/economies.py OUTPUT_DIRECTORY WIKITEXT PART...

PART is cifar10, on the plain loop's study, or distilgpt2, on that model's default space.
The objectives of distilgpt2 are size and KL, so that timing noise does not affect the hypervolume.
"""

import shutil
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

from common import compute_hypervolume, watch_search
from plain_loop import MODELS, OBJECTIVES, SEEDS, create_study_config

import parefront
from parefront.results.objectives import get_point_estimates, is_degraded
from parefront.results.provenance import Provenance
from parefront.results.records import Record, SensitivityEffect
from parefront.results.summary import compute_metrics
from parefront.search.context import SearchContext
from parefront.search.knapsack import create_probes
from parefront.search.surrogate import Surrogate


def create_uniform_sensitivity(context: SearchContext, *_: object) -> Record:
    """Return a sensitivity map in which all groups are equal, without any measurement."""
    effects = [
        SensitivityEffect(option=probe.option, group=group, loss=1e-5, latency_saving=0.01, saved_mb=0.01)
        for probe in create_probes(context.space)
        for group in probe.groups
    ]
    return Record(
        name="sensitivity",
        sensitivity=effects,
        conditions=context.worker_info.conditions,
        provenance=Provenance(model="", original="", job="sensitivity", date=""),
    )


DISABLING_PATCHES = {
    "nothing": nullcontext,
    "the surrogate": partial(
        patch.object, Surrogate, "rank_candidates", lambda _, candidates, *args: candidates
    ),
    "the map": partial(patch.object, SearchContext, "measure_sensitivity", create_uniform_sensitivity),
}


def compare_searches(
    output_directory: Path,
    model: str,
    study: Mapping[str, object],
    objectives: dict[str, bool],
    trial_count: int,
    disabled_component: str,
    **options: object,
) -> None:
    """Search with and without `disabled_component`, from one cache that a search of one trial fills."""
    warm_up_directory = output_directory / "first"
    search_directory = output_directory / "without"
    shutil.rmtree(warm_up_directory, ignore_errors=True)
    warm_up = parefront.run_study(model, study, trials=1, out=warm_up_directory, max_timing=1, **options)
    original_value = warm_up.variants[0].metrics[next(iter(objectives))].value

    def report_and_check_count(component: str, trials: list[Record], elapsed_s: float) -> bool:
        if len(trials) % (trial_count // 3) == 0:
            built_trials = [trial for trial in trials if trial.status != "failed"]
            points = [
                get_point_estimates(metrics)
                for metrics in map(compute_metrics, built_trials)
                if not is_degraded(metrics, [])
            ]
            hypervolume = compute_hypervolume(points, objectives, original_value)
            scoring_s = sum(trial.scalar_metrics["score_s"] for trial in built_trials)
            print(
                f"{model}, seed {options['seed']}, without {component}, {len(trials)} trials: "
                f"{elapsed_s:.0f} s, hypervolume {hypervolume:.3f}, "
                f"{scoring_s:.0f} s of scoring, {len(built_trials) - len(points)} degraded",
                flush=True,
            )
        return len(trials) == trial_count

    for component in ("nothing", disabled_component):
        shutil.rmtree(search_directory, ignore_errors=True)
        shutil.copytree(warm_up_directory / "cache", search_directory / "cache")
        with DISABLING_PATCHES[component]():
            should_stop = partial(report_and_check_count, component)
            watch_search(should_stop, model, study, out=search_directory, **options)


def compare_on_cifar10(output_directory: Path) -> None:
    study = create_study_config("cifar10")
    compare_searches(output_directory, MODELS["cifar10"], study, OBJECTIVES["cifar10"], 15, "the map", seed=0)


def compare_on_distilgpt2(output_directory: Path, wikitext_path: str) -> None:
    objectives = {"size_mb": False, "kl": False}
    study = {"objectives": list(objectives)}
    for seed in SEEDS:
        options = {"data": wikitext_path, "prompt_tokens": 32, "new_tokens": 32, "seed": seed}
        compare_searches(
            output_directory, "distilbert/distilgpt2", study, objectives, 30, "the surrogate", **options
        )


def main() -> None:
    output_directory, wikitext_path, *part_names = sys.argv[1:]
    parts = {
        "cifar10": partial(compare_on_cifar10, Path(output_directory)),
        "distilgpt2": partial(compare_on_distilgpt2, Path(output_directory), wikitext_path),
    }
    for part_name in part_names:
        parts[part_name]()


if __name__ == "__main__":
    main()
