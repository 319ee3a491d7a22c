"""The search's overhead for each trial, in a study of 2,000 trials.

    python benchmarks/overhead.py [TRIAL_COUNT]

The objective is a formula, over a search space with a choice in each of 30 blocks. Random sampling fills the
study, and the last 20 trials are proposed, ranked, stored and reported as in any search.
"""

import itertools
import math
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from common import check_target, exit_with_status

from parefront.measure.config import BenchmarkConfig
from parefront.measure.job import Job
from parefront.measure.plan import EvaluationPlan, SensitivityProbe, WorkerInfo
from parefront.measure.worker.requests import ListGroups, MeasureSensitivity, SelectSupportedRecipe
from parefront.models.task_defaults import LANGUAGE_DEFAULTS
from parefront.recipes.recipe import Recipe, RecipeRequest
from parefront.results.conditions import Conditions
from parefront.results.provenance import Provenance
from parefront.results.records import ORIGINAL, Record, Scores, SensitivityEffect, Timing
from parefront.search.config import read_study
from parefront.search.executors.pool import WorkerPool
from parefront.search.final_measurement import FinalMeasurement
from parefront.search.runner import SearchRunner
from parefront.search.sampler import ParetoSampler

TRIAL_COUNT = int(sys.argv[1]) if sys.argv[1:] else 2000
TIMED_TRIAL_COUNT = 20
BLOCK_COUNT = 30
CONDITIONS = Conditions(kind="language", batch_size=1, seed=0)
METHOD_TEMPLATES = [
    {"method": "smooth", "alpha": {"range": [0.1, 1.0]}, "optional": True},
    {"method": "narrow_mlp", "ratio": {"range": [0.01, 0.5]}},
    {"method": "quantize", "per": "block", "weights": {"choice": ["none", "int8", "int4"]}},
]
LATENCY_SAVING_PER_BLOCK = {"int8": 0.015, "int4": 0.02}
FIRST_BLOCK_KL = {"int8": 1e-5, "int4": 2e-4}  # Block n adds n times as much.


class FormulaWorker:
    """A `WorkerClient` that computes its metrics from a formula, without a model."""

    info = WorkerInfo(CONDITIONS, {"latency_s": False, "kl": False}, {}, [], LANGUAGE_DEFAULTS)

    def send_request(self, request, timeout_s: float | None = None):
        match request:
            case ListGroups():
                return [str(block) for block in range(1, BLOCK_COUNT + 1)]
            case SelectSupportedRecipe():
                return request.request.recipes[0]
            case MeasureSensitivity():
                return create_sensitivity_record(request.probes)
        raise NotImplementedError(f"FormulaWorker does not serve {type(request).__name__}.")

    def evaluate(
        self, requests: list[RecipeRequest], plan: EvaluationPlan, timeout_s: float = math.inf
    ) -> list[Record]:
        records = [create_trial_record(request.name, request.recipes[0]) for request in requests]
        return [create_trial_record(ORIGINAL, None), *records]

    def close(self) -> None:
        pass


class TrialsFinishedError(Exception):
    """Ends a search before its final measurement."""


def create_record(name: str, job: str, **fields) -> Record:
    provenance = Provenance(job=job, date="", model="formula", original="")
    return Record(name=name, conditions=CONDITIONS, provenance=provenance, **fields)


def create_sensitivity_record(probes: list[SensitivityProbe]) -> Record:
    effects = [
        SensitivityEffect(
            option=probe.option,
            group=block,
            latency_saving=LATENCY_SAVING_PER_BLOCK[probe.option["weights"]],
            loss=FIRST_BLOCK_KL[probe.option["weights"]] * int(block),
            saved_mb=0,
        )
        for probe in probes
        for block in probe.groups
    ]
    return create_record("sensitivity", "sensitivity", sensitivity=effects)


def compute_latency_and_kl(methods) -> tuple[float, float]:
    latency_s = 1.0
    kl = 0.0
    for method in methods:
        if method.method == "quantize":
            for block in method.within:
                latency_s -= LATENCY_SAVING_PER_BLOCK[method.weights]
                kl += FIRST_BLOCK_KL[method.weights] * int(block)
        elif method.method == "narrow_mlp":
            latency_s *= 1 - method.ratio / 2
            kl += method.ratio**2
    return latency_s, kl


def create_trial_record(name: str, recipe: Recipe | None) -> Record:
    """Return the record of `recipe`, or of the original if it is None."""
    latency_s, kl = compute_latency_and_kl(recipe.apply if recipe else [])
    kl_values = [kl * (1 + math.sin(index) / 9) for index in range(16)]
    return create_record(
        name,
        "search",
        recipe=recipe.to_spec() if recipe else {},
        timing=Timing.create_unpaired([[{"latency_s": latency_s}]], 1),
        scores={"kl": Scores(values=kl_values, maximize=False)},
        scalar_metrics={"build_s": 1, "score_s": 1},
    )


def run_search(output_directory: Path, trial_count: int) -> None:
    """Start or resume the study in `output_directory`, and run it until it has `trial_count` trials."""
    study = read_study({"recipe": {"apply": METHOD_TEMPLATES}, "trials": trial_count})
    job = Job("formula", "language", BenchmarkConfig(), None, output_directory, {})
    discoveries = iter([{"formula": FormulaWorker()}])  # The pool must discover the worker only once.
    pool = WorkerPool(lambda: next(discoveries, {}))
    with (
        patch.object(FinalMeasurement, "measure_finalists", side_effect=TrialsFinishedError),
        suppress(TrialsFinishedError),
    ):
        SearchRunner(job, pool, study, None, time.monotonic()).run()


def fill_study(output_directory: Path, trial_count: int) -> None:
    rng = random.Random()

    def iterate_random_points(sampler: ParetoSampler, _observations: object) -> Iterator[tuple[str, object]]:
        while True:
            yield "model", sampler._space.sample_values(sampler._space.hyperparameters, rng)

    with (
        patch.object(ParetoSampler, "_iterate_points", iterate_random_points),
        patch.object(SearchRunner, "_log_trial"),
    ):
        run_search(output_directory, trial_count)


def measure_overhead(output_directory: Path) -> None:
    # The first half of the remaining trials takes the start points and the sweeps, which need no surrogate.
    fill_study(output_directory, TRIAL_COUNT - 2 * TIMED_TRIAL_COUNT)
    end_times: list[float] = []
    start_time = time.monotonic()
    with patch.object(SearchRunner, "_log_trial", lambda *_: end_times.append(time.monotonic())):
        run_search(output_directory, TRIAL_COUNT)

    durations = [end - start for start, end in itertools.pairwise(end_times[-TIMED_TRIAL_COUNT - 1 :])]
    mean_duration_s = statistics.mean(durations)
    resume_s = end_times[0] - start_time
    check_target(
        f"under 1 s a trial at {TRIAL_COUNT:,} trials",
        f"{mean_duration_s:.2f} s on average, {max(durations):.2f} s at most; resuming took {resume_s:.1f} s",
        mean_duration_s < 1,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        measure_overhead(Path(directory))
    exit_with_status()
