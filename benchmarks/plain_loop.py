"""The baseline of the search: Optuna's default sampler, with every trial built, timed and scored in full.

    python benchmarks/plain_loop.py WIKITEXT MODEL SEED [TRIALS]

Each trial is appended to plain_trials/ with its measured duration. A loop resumes, and search.py replays it.
"""

import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypedDict
from unittest.mock import patch

import optuna
import torch
import yaml
from common import open_evaluator

from parefront.core.hashing import compute_digest
from parefront.measure.evaluator import Evaluator
from parefront.measure.plan import EvaluationPlan
from parefront.models.compute_cache import ComputeCache
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.language.generator import TextGenerator
from parefront.recipes.build import build_variant
from parefront.recipes.recipe import resolve_recipe
from parefront.recipes.variant import Variant
from parefront.results.summary import estimate_score
from parefront.search.hyperparameter import ParameterValue, Point
from parefront.search.space import SearchSpace
from parefront.search.trial_attributes import get_directions

TRIAL_COUNT = 60
SEEDS = (0, 1, 2)
MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "cifar10": "google/ddpm-cifar10-32"}
OBJECTIVES = {"smollm2": {"latency_s": False, "kl": False}, "cifar10": {"latency_s": False, "psnr": True}}
_ENTRIES_YAML = {
    "smollm2": """
        - {method: smooth}
        - {method: quantize, target: "@head", weights: int8, group_size: 64}
        - {method: quantize, target: "@attention", per: block, weights: {choice: [none, int8, int4]}}
        - {method: quantize, target: "@mlp", per: block, weights: {choice: [none, int8, int4]}}""",
    "cifar10": """
        - {method: sampler, solver: fitted, steps: {range: [3, 12]}, tries: 1}
        - {method: quantize, target: "@conv", per: module, weights: {choice: [none, int8]}}""",
}
_RUNS_BEFORE_REPLAY = 3
_TIMED_CALL_COUNT = 3


class StoredTrial(TypedDict):
    """One line of a file in plain_trials/."""

    params: list[ParameterValue]  # in the order of the space's hyperparameters
    values: list[float]  # of the objectives
    seconds: float
    replayed: float  # the part of `seconds` that was charged and not spent
    hardware: str


def create_study_config(model_key: str) -> dict[str, dict[str, object]]:
    return {"recipe": {"runtime": "onnx", "apply": yaml.safe_load(_ENTRIES_YAML[model_key])}}


def create_space(evaluator: Evaluator, model_key: str) -> SearchSpace:
    return SearchSpace(create_study_config(model_key)["recipe"], evaluator.workload.module_index.list_groups)


def get_data_options(model_key: str, wikitext_path: str) -> dict[str, str]:
    return {"data": wikitext_path} if model_key == "smollm2" else {}


def get_point(space: SearchSpace, trial: StoredTrial) -> Point:
    return dict(zip(space.hyperparameters, trial["params"], strict=True))


def load_trials(model_key: str, seed: int) -> list[StoredTrial]:
    path = _get_trials_path(model_key, seed)
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _append_trial(model_key: str, seed: int, trial: StoredTrial) -> None:
    path = _get_trials_path(model_key, seed)
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        print(json.dumps(trial, separators=(",", ":")), file=file)


def _get_trials_path(model_key: str, seed: int) -> Path:
    return Path(__file__).with_name("plain_trials") / f"{model_key}-{seed}.jsonl"


class _ReplayCache:
    """Simulates builds without a cache, each of which repeats the same export and calibration.

    Each computation runs three times. After that its result is reused and its minimum duration is charged,
    which saves hours.
    """

    def __init__(self) -> None:
        self._results: dict[str, object] = {}
        self._durations_s: dict[str, list[float]] = defaultdict(list)
        self.charged_s = 0.0  # in the latest build

    @property
    def excess_s(self) -> float:
        """The seconds by which the runs so far exceeded what a replay would have charged."""
        return sum(sum(runs) - len(runs) * min(runs) for runs in self._durations_s.values())

    @contextmanager
    def isolate_build(self, cache: ComputeCache) -> Iterator[None]:
        """Within the context, `cache` replays computations and has no disk. It then drops what was added."""
        self.charged_s = 0
        get_or_compute = cache.get_or_compute

        def get_or_replay(key: object, compute: Callable[[], object], persist: bool = False) -> object:
            return get_or_compute(key, partial(self._run_or_replay, compute_digest(key), compute))

        with patch.dict(cache.values), patch.object(cache, "get_or_compute", get_or_replay):
            yield

    def _run_or_replay(self, digest: str, compute: Callable[[], object]) -> object:
        if len(self._durations_s[digest]) < _RUNS_BEFORE_REPLAY:
            start_time = time.monotonic()
            self._results[digest] = compute()
            self._durations_s[digest].append(time.monotonic() - start_time)
        else:
            self.charged_s += min(self._durations_s[digest])
        return self._results[digest]


def _create_kl_scorer(evaluator: Evaluator) -> Callable[[Variant], float]:
    """Score 4,096 tokens by forward passes, which is cheaper than the decoding that Parefront scores."""
    workload = evaluator.workload
    batches = torch.tensor(workload.require(TextGenerator).get_timed_prompts("search")[:32]).split(4)
    reference_batches = [workload.model(token_ids).logits.log_softmax(-1) for token_ids in batches]

    def compute_kl(variant: Variant) -> float:
        total_kl = 0.0
        for token_ids, reference in zip(batches, reference_batches, strict=True):
            actual = variant.model(token_ids).logits.log_softmax(-1)
            total_kl += float(torch.nn.functional.kl_div(actual, reference, reduction="sum", log_target=True))
        return total_kl / sum(token_ids.numel() for token_ids in batches)

    return compute_kl


def _create_psnr_scorer(evaluator: Evaluator) -> Callable[[Variant], float]:
    """Score 16 images. The original's images and trajectory are computed once, here."""
    plan = EvaluationPlan("score", "search", sample_fraction=2)
    evaluator.quality_evaluator.score_all_samples(None, plan)
    evaluator.workload.require(Denoiser).get_trajectory()

    def compute_psnr(variant: Variant) -> float:
        scores = evaluator.quality_evaluator.score_all_samples(variant.engine, plan).scores["psnr"]
        return estimate_score("psnr", scores.values).value

    return compute_psnr


class _TrialEvaluator:
    def __init__(self, evaluator: Evaluator, model_key: str) -> None:
        self._workload = evaluator.workload
        self.space = create_space(evaluator, model_key)
        create_scorer = _create_kl_scorer if model_key == "smollm2" else _create_psnr_scorer
        self._compute_quality = create_scorer(evaluator)
        self.replay_cache = _ReplayCache()

    def evaluate_point(self, point: Point) -> list[float]:
        """Return the latency and the quality of the recipe at `point`."""
        with self.replay_cache.isolate_build(self._workload.cache):
            variant = build_variant(self._workload, resolve_recipe(self.space.build_recipe(point)))
        latencies_s = []
        for iteration in range(_TIMED_CALL_COUNT):  # The images of the first two calls are scored too.
            start_time = time.perf_counter()
            variant.engine.run_batch(self._workload.get_timed_batch("search", iteration))
            latencies_s.append(time.perf_counter() - start_time)
        return [round(statistics.median(latencies_s), 4), round(self._compute_quality(variant), 6)]


@torch.no_grad()
def measure_duration_ratio(evaluator: Evaluator, model_key: str, seed: int) -> float:
    """Return how many times as long the stored loop would take now, by repeating three of its trials."""
    trial_evaluator = _TrialEvaluator(evaluator, model_key)
    repeated_trials = load_trials(model_key, seed)[10::20]
    start_time = time.monotonic()
    for trial in repeated_trials:
        trial_evaluator.evaluate_point(get_point(trial_evaluator.space, trial))
    duration_s = time.monotonic() - start_time - trial_evaluator.replay_cache.excess_s
    return duration_s / sum(trial["seconds"] for trial in repeated_trials)


@torch.no_grad()
def run_loop(wikitext_path: str, model_key: str, seed: int, trial_count: int = TRIAL_COUNT) -> None:
    with open_evaluator(
        MODELS[model_key], seed=seed, **get_data_options(model_key, wikitext_path)
    ) as evaluator:
        start_time = time.monotonic()
        trial_evaluator = _TrialEvaluator(evaluator, model_key)
        space = trial_evaluator.space
        distributions = {name: parameter.distribution for name, parameter in space.hyperparameters.items()}
        study = optuna.create_study(directions=get_directions(OBJECTIVES[model_key]))
        study.add_trials(
            optuna.create_trial(
                params=get_point(space, trial), distributions=distributions, values=trial["values"]
            )
            for trial in load_trials(model_key, seed)
        )
        if study.trials:  # A resumed loop is charged for the original's outputs only once.
            start_time = time.monotonic()
        for trial_number in range(len(study.trials), trial_count):
            study.sampler = optuna.samplers.TPESampler(seed=1000 * seed + trial_number)
            trial = study.ask(distributions)
            values = trial_evaluator.evaluate_point(trial.params)
            study.tell(trial, values)
            charged_s = trial_evaluator.replay_cache.charged_s
            duration_s = time.monotonic() - start_time + charged_s
            start_time = time.monotonic()
            stored_trial = StoredTrial(
                params=[trial.params[name] for name in distributions],
                values=values,
                seconds=round(duration_s, 1),
                replayed=round(charged_s, 1),
                hardware=evaluator.get_info().conditions.hardware,
            )
            _append_trial(model_key, seed, stored_trial)


if __name__ == "__main__":
    run_loop(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
