"""The search: without a study file against the tuned examples, and against a plain Optuna loop.

    python benchmarks/search.py OUTPUT_DIRECTORY WIKITEXT PART MODEL...

MODEL is smollm2 or cifar10. PART is `defaults` (20 minutes each), `by_module` or `against_loop`.
The loop is replayed from plain_trials/, which has the durations of one type of machine. On another type, run
plain_loop.py first. A machine's speed drifts, so those durations are rescaled right after the search.
"""

import json
import math
import shutil
import statistics
import sys
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import plain_loop
from common import EXAMPLES, check_target, compute_hypervolume, exit_with_status, open_evaluator, watch_search
from plain_loop import MODELS, OBJECTIVES, SEEDS, get_data_options

import parefront
from parefront.measure.evaluator import Evaluator
from parefront.measure.plan import EvaluationPlan
from parefront.measure.timer import LatencyTimer, TimingTarget
from parefront.recipes.build import build_variant
from parefront.recipes.recipe import RecipeLike, resolve_recipe
from parefront.report.formatting import format_estimate
from parefront.results.objectives import MetricEstimates, get_pareto_mask
from parefront.results.records import Record
from parefront.results.specs import RecipeSpec
from parefront.results.statistics import Estimate
from parefront.results.summary import compute_metrics, estimate_score, estimate_speedup
from parefront.runtimes.engine import Engine
from parefront.runtimes.torch_engine import TorchEngine

CORE_COUNT = 2
TIMING_PRECISION = 0.02


def get_quality_metric(model_key: str) -> str:
    _, quality_metric = OBJECTIVES[model_key]
    return quality_metric


def get_tuned_recipe_path(model_key: str) -> Path:
    return EXAMPLES / f"{model_key}-fast.yaml"


def build_engine(evaluator: Evaluator, recipe: RecipeLike) -> Engine:
    return build_variant(evaluator.workload, resolve_recipe(recipe)).engine


def create_timing_target(evaluator: Evaluator, engine: Engine) -> TimingTarget:
    return TimingTarget(
        lambda iteration: engine.run_batch(evaluator.workload.get_timed_batch("held-out", iteration)),
        warm_latency_s=1,
    )


def estimate_quality(
    evaluator: Evaluator, engine: Engine, metric: str, sample_fraction: float = 1
) -> Estimate:
    plan = EvaluationPlan("score", sample_fraction=sample_fraction)
    return estimate_score(
        metric, evaluator.quality_evaluator.score_all_samples(engine, plan).scores[metric].values
    )


def measure_recipes(
    evaluator: Evaluator, recipes: list[RecipeLike], quality_metric: str
) -> list[dict[str, Estimate]]:
    """Score and time `recipes` on held-out inputs. Each "speed" is relative to the first recipe."""
    engines = [build_engine(evaluator, recipe) for recipe in recipes]
    qualities = [estimate_quality(evaluator, engine, quality_metric) for engine in engines]
    timing_targets = [create_timing_target(evaluator, engine) for engine in engines]
    timings = LatencyTimer(CORE_COUNT).time_interleaved(
        timing_targets, precision=TIMING_PRECISION, budget_s=8 * len(recipes)
    )
    return [
        {"speed": estimate_speedup(timing), quality_metric: quality}
        for timing, quality in zip(timings, qualities, strict=True)
    ]


def compare_with_tuned_example(output_directory: Path, wikitext_path: str, model_key: str) -> None:
    model = MODELS[model_key]
    quality_metric = get_quality_metric(model_key)
    search_directory = output_directory / model_key
    options = get_data_options(model_key, wikitext_path)
    if not (search_directory / "report.html").exists():
        start_time = time.monotonic()
        parefront.run_study(model, budget="15m", out=search_directory, **options)
        duration_s = time.monotonic() - start_time
        check_target("the search ends within 15 minutes", f"{duration_s:.0f} s", duration_s <= 900)
    comparison = parefront.compare(search_directory)
    print(comparison)
    sign = 1 if OBJECTIVES[model_key][quality_metric] else -1
    with open_evaluator(model, search_directory, **options) as evaluator:
        tuned_recipe = get_tuned_recipe_path(model_key)
        tuned_quality = estimate_quality(evaluator, build_engine(evaluator, tuned_recipe), quality_metric)
        # A finalist matches the example's quality if its interval reaches the example's value.
        matching_finalists = [
            entry
            for entry in comparison.variants[1:]
            if entry.status == "ok"
            and max(sign * bound for bound in entry.metrics[quality_metric].span)
            >= sign * tuned_quality.value
        ]
        fastest = max(matching_finalists, key=lambda entry: entry.metrics["speedup"].value)
        tuned, searched = measure_recipes(evaluator, [tuned_recipe, fastest.record.recipe], quality_metric)
    summary = (
        f"{fastest.name} has {format_estimate(searched['speed'])} of its speed, "
        f"at {format_estimate(searched[quality_metric])} against {format_estimate(tuned[quality_metric])}"
    )
    check_target(f"{model_key}: within 15% of the tuned example", summary, searched["speed"].value >= 0.85)


def compare_with_uniform_settings(output_directory: Path, wikitext_path: str, model_key: str) -> None:
    """After `defaults`, compare a per-module recipe with that setting on no module and on all modules."""
    quality_metric = get_quality_metric(model_key)
    search_directory = output_directory / model_key
    trials = [
        record.trial_record or record
        for record in parefront.compare(search_directory).records[1:]
        if record.status != "failed"
    ]
    # The first such trial is from the predicted front.
    mixed_trial = next(trial for trial in trials if any("within" in entry for entry in trial.recipe["apply"]))
    # Speculation would only add timing noise.
    entries = [entry for entry in mixed_trial.recipe["apply"] if entry["method"] != "speculate"]
    entries_by_label = {
        mixed_trial.name: entries,
        "no module": [entry for entry in entries if "within" not in entry],
        "all modules": [{key: value for key, value in entry.items() if key != "within"} for entry in entries],
    }
    recipes = [mixed_trial.recipe | {"apply": methods} for methods in entries_by_label.values()]
    with open_evaluator(
        MODELS[model_key], search_directory, **get_data_options(model_key, wikitext_path)
    ) as evaluator:
        results = measure_recipes(evaluator, recipes, quality_metric)
    summary = "; ".join(
        f"{label} {format_estimate(result['speed'])} at {format_estimate(result[quality_metric])}"
        for label, result in zip(entries_by_label, results, strict=True)
    )
    objectives = {"speed": True, quality_metric: OBJECTIVES[model_key][quality_metric]}
    is_on_front = get_pareto_mask(results, objectives)[0]
    check_target(f"{model_key}: no uniform setting dominates the per-module recipe", summary, is_on_front)


class FrontScorer:
    """Computes the hypervolume of a front on held-out inputs.

    A machine's speed drifts, so each latency is a multiple of the tuned example's, from interleaved rounds.
    """

    def __init__(self, evaluator: Evaluator, model_key: str) -> None:
        self.evaluator = evaluator
        self._model_key = model_key
        self._reference_target = create_timing_target(
            evaluator, build_engine(evaluator, get_tuned_recipe_path(model_key))
        )
        self._results_by_recipe: dict[str, dict[str, float]] = {}

    def score_front(self, recipes: list[RecipeSpec], estimates: list[MetricEstimates]) -> float:
        """Select the front of `recipes` by their search's own `estimates`, and measure that front."""
        objectives = OBJECTIVES[self._model_key]
        pareto_mask = get_pareto_mask(estimates, objectives)
        points = [
            self._get_or_measure(recipe)
            for recipe, is_on_front in zip(recipes, pareto_mask, strict=True)
            if is_on_front
        ]
        return compute_hypervolume(points, objectives, self._original_latency)

    @cached_property
    def _original_latency(self) -> float:
        workload = self.evaluator.workload
        original_target = create_timing_target(self.evaluator, TorchEngine(workload, workload.model))
        timer = LatencyTimer(CORE_COUNT)
        return timer.time_pair(original_target, self._reference_target)

    def _get_or_measure(self, recipe: RecipeSpec) -> dict[str, float]:
        key = json.dumps(recipe)
        if key not in self._results_by_recipe:
            self._results_by_recipe[key] = self._measure_recipe(recipe)
            print("   held-out:", self._results_by_recipe[key], flush=True)
        return self._results_by_recipe[key]

    def _measure_recipe(self, recipe: RecipeSpec) -> dict[str, float]:
        engine = build_engine(self.evaluator, recipe)
        timing_target = create_timing_target(self.evaluator, engine)
        timing_target.call(0)  # warm-up
        _, timing = LatencyTimer(CORE_COUNT).time_interleaved(
            [self._reference_target, timing_target], precision=TIMING_PRECISION, budget_s=0
        )
        quality_metric = get_quality_metric(self._model_key)
        quality = estimate_quality(self.evaluator, engine, quality_metric, sample_fraction=0.5)
        return {"latency_s": 1 / estimate_speedup(timing).value, quality_metric: quality.value}


class LoopComparison:
    """One search, which runs until its front matches the plain loop's or for half of the loop's time."""

    def __init__(self, output_directory: Path, wikitext_path: str, model_key: str, seed: int) -> None:
        self._model_key = model_key
        self._seed = seed
        self._search_directory = output_directory / f"{model_key}-{seed}"
        self._options = {"seed": seed, **get_data_options(model_key, wikitext_path)}
        self._loop_trials = plain_loop.load_trials(model_key, seed)
        assert len(self._loop_trials) == plain_loop.TRIAL_COUNT, "Finish plain_loop.py first."
        self._loop_s = sum(trial["seconds"] for trial in self._loop_trials)
        self._time_to_match_s = math.inf
        self._cleanup = ExitStack()

    def measure_durations(self) -> tuple[float, float]:
        """Return the seconds of the plain loop, and those of the search until its front was as good."""
        model_key = self._model_key
        shutil.rmtree(self._search_directory, ignore_errors=True)
        with self._cleanup:
            study = plain_loop.create_study_config(model_key)
            watch_search(
                self._should_stop, MODELS[model_key], study, out=self._search_directory, **self._options
            )
            ratio = plain_loop.measure_duration_ratio(self._scorer.evaluator, model_key, self._seed)
        print(
            f"{model_key}, seed {self._seed}: the loop took {self._loop_s:.0f} s, "
            f"and would now take {ratio:.2f} times as long"
        )
        return round(self._loop_s * ratio), round(self._time_to_match_s, 0)

    @cached_property
    def _scorer(self) -> FrontScorer:
        """Opened after the first trial, so that it reads the search's cache and adds nothing beforehand."""
        evaluator = self._cleanup.enter_context(
            open_evaluator(MODELS[self._model_key], self._search_directory, **self._options)
        )
        assert {trial["hardware"] for trial in self._loop_trials} == {
            evaluator.get_info().conditions.hardware
        }
        return FrontScorer(evaluator, self._model_key)

    @cached_property
    def _loop_hypervolume(self) -> float:
        space = plain_loop.create_space(self._scorer.evaluator, self._model_key)
        recipes = [
            space.build_recipe(plain_loop.get_point(space, trial)).to_spec() for trial in self._loop_trials
        ]
        estimates = [
            dict(zip(OBJECTIVES[self._model_key], map(Estimate, trial["values"]), strict=True))
            for trial in self._loop_trials
        ]
        return self._scorer.score_front(recipes, estimates)

    def _should_stop(self, trials: list[Record], elapsed_s: float) -> bool:
        loop_hypervolume = self._loop_hypervolume
        search_hypervolume = self._scorer.score_front(
            [trial.recipe for trial in trials], [compute_metrics(trial) for trial in trials]
        )
        fraction = search_hypervolume / loop_hypervolume
        print(
            f"{self._model_key}, seed {self._seed}: {fraction:.3f} of the loop's hypervolume "
            f"after {len(trials)} trials and {elapsed_s:.0f} s",
            flush=True,
        )
        if fraction >= 1:
            self._time_to_match_s = elapsed_s
        return fraction >= 1 or elapsed_s > self._loop_s / 2


def compare_with_plain_loop(output_directory: Path, wikitext_path: str, model_key: str) -> None:
    durations_s = [
        LoopComparison(output_directory, wikitext_path, model_key, seed).measure_durations() for seed in SEEDS
    ]
    speedup = statistics.median(loop_s / search_s for loop_s, search_s in durations_s)
    check_target(
        f"{model_key}: the plain loop's front in a tenth of its time",
        f"{speedup:.1f}x, from {durations_s} s",
        speedup >= 10,
    )


PARTS = {
    "defaults": compare_with_tuned_example,
    "by_module": compare_with_uniform_settings,
    "against_loop": compare_with_plain_loop,
}


def main() -> None:
    output_directory, wikitext_path, part_name, *model_keys = sys.argv[1:]
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    for model_key in model_keys:
        PARTS[part_name](Path(output_directory), wikitext_path, model_key)
    exit_with_status()


if __name__ == "__main__":
    main()
