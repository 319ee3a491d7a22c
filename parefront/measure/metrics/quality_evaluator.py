"""Scoring quality: one value per sample, paired with the original's."""

import logging
import math
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from parefront.core.errors import InputError
from parefront.data.splits import Split
from parefront.measure.config import MetricSource
from parefront.measure.metrics.custom import MetricWatcher
from parefront.measure.metrics.examples import create_examples, list_sample_outputs
from parefront.measure.metrics.outputs import ModelOutputs, NonFiniteError
from parefront.measure.metrics.registry import resolve_scorer
from parefront.measure.metrics.scorer import Scorer, ScoreValues
from parefront.measure.plan import EvaluationPlan
from parefront.models.compute_cache import ComputeCache
from parefront.models.workload import Workload
from parefront.results.metrics import METRICS, MIN_DINO_SAMPLES, get_metric
from parefront.results.records import Example, SampleOutput, Scores
from parefront.runtimes.engine import Engine

logger = logging.getLogger(__name__)

_SAMPLES_PER_CATEGORY = 8
_MAX_CATEGORY_COUNT = 32  # Further categories do not increase the default sample count.
_SEARCH_SAMPLE_FRACTION = 0.5
_MIN_SAMPLE_COUNT = 4
_STAGE_DIVISORS = (4, 2, 1)  # Each stage scores the sample count divided by one of these.


@dataclass(frozen=True)
class ScoringStage:
    scores: dict[str, Scores]
    examples: list[Example]
    outputs: list[SampleOutput]
    scalar_metrics: dict[str, float]
    is_last: bool


class QualityEvaluator:
    """Scores with the workload's default metrics, and with the `requested_metrics`."""

    def __init__(
        self,
        workload: Workload,
        requested_metrics: Sequence[MetricSource],
        watch_metric: MetricWatcher,
        saves_outputs: bool = False,
    ) -> None:
        self._saves_outputs = saves_outputs
        self._workload = workload
        self._watch_metric = watch_metric
        self._requested_scorers = self._resolve_scorers(requested_metrics)
        self._requested_built_in_names = [name for name in map(str, requested_metrics) if name in METRICS]
        _check_unique_names(self._requested_scorers)
        self._category_count = len({sample.row.category for sample in workload.splits["held-out"]} - {None})
        # By split, sample count and the name of the scorer's first metric.
        self._original_values: dict[tuple[Split, int, str], ScoreValues] = {}

    def score_all_samples(self, engine: Engine | None, plan: EvaluationPlan) -> ScoringStage:
        """Score `engine`, or the original if it is None, in one stage."""
        (stage,) = self.iterate_stages(engine, replace(plan, stops_when_degraded=False, sample_divisor=1))
        return stage

    def iterate_stages(self, engine: Engine | None, plan: EvaluationPlan) -> Iterator[ScoringStage]:
        """Yield the scores on all samples, and with `plan.stops_when_degraded` first on fewer.

        Each stage reuses the outputs of the previous one. `engine` is None for the original.
        """
        scorers = self.select_scorers(plan)
        sample_counts = tuple(self._get_sample_count(scorer, plan) for scorer in scorers)
        variant_cache = ComputeCache()
        all_stage_counts = _list_stage_counts(sample_counts, plan)
        for stage_counts in all_stage_counts:
            scores: dict[str, Scores] = {}
            scalar_metrics: dict[str, float] = {}
            outputs_by_counts: dict[tuple[int, int], ModelOutputs] = {}
            outputs_by_metric: dict[str, ModelOutputs] = {}  # Of the metrics with a score for each output.
            for scorer, sample_count, stage_count in zip(scorers, sample_counts, stage_counts, strict=True):
                scored_count = sample_count if scorer.has_own_inputs else stage_count
                counts = (sample_count, scored_count)
                if counts not in outputs_by_counts:
                    outputs_by_counts[counts] = ModelOutputs(
                        self._workload, engine, plan.split, *counts, variant_cache
                    )
                scores |= self._apply_scorer(scorer, outputs_by_counts[counts])
                scalar_metrics |= outputs_by_counts[counts].scalar_metrics
                if not scorer.has_own_inputs:
                    names = [name for name in scorer.metrics if name in scores]
                    outputs_by_metric |= dict.fromkeys(names, outputs_by_counts[counts])
            examples: list[Example] = []
            sample_outputs: list[SampleOutput] = []
            if plan.split == "held-out" and outputs_by_metric:
                name = self._select_example_metric(outputs_by_metric)
                if engine is not None and plan.job != "score":
                    examples = create_examples(outputs_by_metric[name], name, scores[name])
                if self._saves_outputs:
                    all_outputs = max(outputs_by_metric.values(), key=lambda outputs: len(outputs.samples))
                    sample_scores = {name: scores[name] for name in outputs_by_metric}
                    sample_outputs = list_sample_outputs(all_outputs, sample_scores)
            is_last = stage_counts == all_stage_counts[-1]
            yield ScoringStage(scores, examples, sample_outputs, scalar_metrics, is_last)

    def _select_example_metric(self, metric_names: Collection[str]) -> str:
        """Return the user's own metric, or else the first requested one, or else the first default one."""
        scored_names = [name for scorer in self._requested_scorers for name in scorer.metrics]
        requested_names = [*self._requested_built_in_names, *scored_names]
        requested_names.sort(key=METRICS.__contains__)
        return next(name for name in [*requested_names, *metric_names] if name in metric_names)

    def get_default_sample_count(self, plan: EvaluationPlan) -> int:
        """Return the number of samples for the first scorer of `plan`."""
        return self._get_sample_count(self.select_scorers(plan)[0], plan)

    def select_scorers(self, plan: EvaluationPlan) -> list[Scorer]:
        """Return the default and the requested scorers. A score job with requested ones has no others."""
        candidates = self._requested_scorers
        if plan.job != "score" or not candidates:
            candidates = self._resolve_scorers(self._workload.get_default_metrics(plan.split)) + candidates
        scorers: list[Scorer] = []
        for candidate in candidates:
            if not any(candidate.metrics.keys() <= scorer.metrics.keys() for scorer in scorers):
                scorers.append(candidate)
        return scorers

    def _resolve_scorers(self, sources: Iterable[MetricSource]) -> list[Scorer]:
        return [resolve_scorer(source, self._workload, self._watch_metric) for source in sources]

    def _apply_scorer(self, scorer: Scorer, outputs: ModelOutputs) -> dict[str, Scores]:
        original_values = self._get_original_values(scorer, outputs.split, outputs.sample_count)
        values_by_name = original_values if outputs.is_original else _compute_finite_values(scorer, outputs)
        categories = [sample.row.category for sample in outputs.samples]
        has_categories = any(categories) and not scorer.has_own_inputs
        return {
            name: Scores(
                values=values,
                original=None if get_metric(name).is_comparison else original_values[name][: len(values)],
                categories=categories if has_categories else None,
                maximize=scorer.metrics[name].maximize,
                definition=scorer.definition,
                is_relative=scorer.is_relative,
            )
            for name, values in values_by_name.items()
        }

    def _get_original_values(self, scorer: Scorer, split: Split, sample_count: int) -> ScoreValues:
        key = split, sample_count, next(iter(scorer.metrics))
        if key not in self._original_values:
            logger.info("Scoring the original")
            outputs = ModelOutputs(self._workload, None, split, sample_count)
            self._original_values[key] = _compute_finite_values(scorer, outputs)
        return self._original_values[key]

    def _get_sample_count(self, scorer: Scorer, plan: EvaluationPlan) -> int:
        config = self._workload.config
        default_count = max(
            scorer.sample_count or self._workload.defaults.sample_count,
            min(self._category_count, _MAX_CATEGORY_COUNT) * _SAMPLES_PER_CATEGORY,
        )
        if plan.split == "search":
            full_count = config.samples or default_count
            search_count = round(full_count * _SEARCH_SAMPLE_FRACTION * plan.sample_fraction)
            return max(search_count, min(full_count, _MIN_SAMPLE_COUNT))
        if config.samples:
            return config.samples
        if config.score_all and scorer.has_own_inputs:
            return sys.maxsize
        if config.score_all and config.data:
            return max(
                len(self._workload.splits["held-out"]), MIN_DINO_SAMPLES if "dino" in scorer.metrics else 1
            )
        # Images are generated in whole batches, so the rest of a batch costs nothing.
        batch_size = self._workload.batch_size if self._workload.defaults.output_type == "image" else 1
        batch_count = math.ceil(round(default_count * plan.sample_fraction) / batch_size)
        return min(batch_count * batch_size, default_count)


def _list_stage_counts(sample_counts: tuple[int, ...], plan: EvaluationPlan) -> list[tuple[int, ...]]:
    """Return for each distinct stage the sample count of each scorer."""
    divisors = [divisor for divisor in _STAGE_DIVISORS if divisor >= plan.sample_divisor]
    if not plan.stops_when_degraded:
        divisors = divisors[-1:]
    stages = [
        tuple(min(max(count // divisor, _MIN_SAMPLE_COUNT), count) for count in sample_counts)
        for divisor in divisors
    ]
    return list(dict.fromkeys(stages))


def _check_unique_names(scorers: list[Scorer]) -> None:
    definitions: dict[str, str] = {}
    for scorer in scorers:
        for name in scorer.metrics:
            if definitions.setdefault(name, scorer.definition) != scorer.definition:
                raise InputError(
                    f'Two different metrics are named "{name}". Rename one, or score them in two runs.'
                )


def _compute_finite_values(scorer: Scorer, outputs: ModelOutputs) -> ScoreValues:
    values_by_name = scorer.score(outputs)
    failed_indices = {
        index
        for values in values_by_name.values()
        for index, value in enumerate(values)
        if not math.isfinite(value)
    }
    if not failed_indices:
        return values_by_name
    if scorer.has_own_inputs:
        raise InputError(
            f"The metric {next(iter(values_by_name))} gave NaN or infinity for {len(failed_indices)} samples."
        )
    raise NonFiniteError(len(failed_indices), max(map(len, values_by_name.values())))
