"""Building, scoring and timing variants beside the original, and releasing them."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from parefront.core.errors import describe_error, is_disk_full
from parefront.core.logs import diagnostics_logger
from parefront.export.registry import get_exporter
from parefront.measure.contenders import select_contenders
from parefront.measure.context import MeasurementContext
from parefront.measure.memory import BYTES_PER_MB, free_unused_memory, track_peak_memory
from parefront.measure.memory_metrics import measure_call_memory, measure_freed_bytes
from parefront.measure.metrics.outputs import NonFiniteError
from parefront.measure.original_evaluator import OriginalEvaluator
from parefront.measure.plan import EvaluationPlan
from parefront.measure.timer import TimingTarget
from parefront.recipes.build import build_variant
from parefront.recipes.checkpoint.loading import load_variant
from parefront.recipes.checkpoint.saving import write_variant
from parefront.recipes.recipe import RecipeRequest
from parefront.recipes.variant import Variant
from parefront.results.model_card import format_model_card
from parefront.results.objectives import is_degraded, is_feasibility_settled
from parefront.results.records import Record, Timing
from parefront.results.summary import compute_metrics

logger = logging.getLogger(__name__)

_BUILD_SAMPLE_INTERVAL_S = 0.02
_OFFLOADING_NOTE = "The variant and the original were offloaded to disk in alternation."


@dataclass
class Evaluation:
    """A variant that is loaded, and its measurements so far."""

    variant: Variant
    record: Record
    target: TimingTarget


class VariantEvaluator:
    """Evaluates variants under one `plan`. They stay loaded from `measure_variants` to `release_variants`.

    Args:
        context: The state of the job.
        original_evaluator: Supplies the reference of scores and timings.
        plan: What to measure.
        export_format: The format in which the variants may be written. None is the native format.
    """

    def __init__(
        self,
        context: MeasurementContext,
        original_evaluator: OriginalEvaluator,
        plan: EvaluationPlan,
        export_format: str | None,
    ) -> None:
        self._context = context
        self._original_evaluator = original_evaluator
        self._plan = plan
        self._export_format = export_format
        self._exporter = get_exporter(export_format)
        self._logger = diagnostics_logger if plan.timing == "quick" else logger
        self._evaluations: list[Evaluation] = []

    def measure_variants(self, requests: list[RecipeRequest]) -> list[Record]:
        """Return the original's record, and then one for each request."""
        deadline = time.monotonic() + self._plan.budget_s
        original_record, original_target = self._original_evaluator.evaluate_original(self._plan)
        records = [self._context.create_record(request.name, self._plan) for request in requests]
        try:
            for request, record in zip(requests, records, strict=True):
                self._add_variant(request, record, original_target)
            if self._plan.timing == "full":
                self._time_interleaved(original_record, original_target, deadline)
            elif self._plan.timing == "quick":
                latency_s = self._original_evaluator.latency_s
                original_record.timing = Timing.create_unpaired([[{"latency_s": latency_s}]], latency_s)
            if self._plan.scores_after_timing:
                self._context.engines.load_weights(self._context.engines.original)
                self._original_evaluator.score_original(original_record, self._plan)
                for evaluation in list(self._evaluations):
                    with self._catch_failure(evaluation.record):
                        self._context.engines.load_weights(evaluation.variant.engine)
                        self._score_variant(evaluation)
        except BaseException:
            self.close_variants()
            raise
        return [original_record, *records]

    def write_variant(self, name: str, directory: Path) -> None:
        """Write the files of the variant `name` into the empty `directory`."""
        evaluation = next(evaluation for evaluation in self._evaluations if evaluation.record.name == name)
        self._context.engines.load_weights(evaluation.variant.engine)
        model_card = format_model_card(evaluation.record)
        write_variant(self._context.workload, evaluation.variant, directory, model_card, self._export_format)

    def release_variants(self, saved_directories: Mapping[str, Path]) -> dict[str, dict[str, float]]:
        """Free the variants. Return the scalar metrics of each, now with its memory and load time."""
        records = [evaluation.record for evaluation in self._evaluations]
        try:
            self._drop_compressed_models()
            for record in reversed(records):
                record.scalar_metrics |= self._release_last_variant()
                # Only the native format can be loaded again.
                if record.name in saved_directories and self._exporter is None:
                    record.scalar_metrics["load_s"] = self._time_loading(saved_directories[record.name])
        finally:
            self.close_variants()
        return {record.name: record.scalar_metrics for record in records}

    def close_variants(self) -> None:
        """Close all engines, even if one fails to close, and load the original."""
        with ExitStack() as cleanup:
            cleanup.callback(self._context.engines.stop_offloading)
            for _ in self._evaluations:
                cleanup.callback(self._close_last_variant)

    def _add_variant(self, request: RecipeRequest, record: Record, original_target: TimingTarget) -> None:
        """Build, warm up and score a variant. If that fails, `record` has the error, and it is not timed."""
        record.recipe = request.recipes[0].to_spec()
        with self._catch_failure(record):
            evaluation = self._build_variant(request, record)
            self._evaluations.append(evaluation)
            self._record_build(evaluation)
            self._context.engines.load_weights(evaluation.variant.engine)
            self._warm_up(evaluation, original_target)
            if not self._plan.scores_after_timing:
                self._score_variant(evaluation)

    @contextmanager
    def _catch_failure(self, record: Record) -> Iterator[None]:
        """Store an error in `record`, and close its variant."""
        try:
            yield
        except Exception as error:
            if is_disk_full(error):
                raise  # The recipe is not the cause.
            diagnostics_logger.exception("%s failed", record.name)
            _record_failure(record, error)
            self._evaluations.sort(key=lambda evaluation: evaluation.record is record)
            if self._evaluations and self._evaluations[-1].record is record:
                self._close_last_variant()

    def _build_variant(self, request: RecipeRequest, record: Record) -> Evaluation:
        self._logger.info("Building %s", record.name)
        workload, engines = self._context.workload, self._context.engines
        engines.prepare_build()
        with track_peak_memory(workload.device, _BUILD_SAMPLE_INTERVAL_S) as peak:
            start_time = time.perf_counter()
            variant = build_variant(
                workload, request, share_storage=engines.is_offloading, exporter=self._exporter
            )
            record.scalar_metrics["build_s"] = time.perf_counter() - start_time
        record.scalar_metrics["build_memory_mb"] = peak.added_bytes / BYTES_PER_MB
        return Evaluation(variant, record, engines.create_timing_target(variant.engine, self._plan.split))

    def _record_build(self, evaluation: Evaluation) -> None:
        variant, record = evaluation.variant, evaluation.record
        record.scalar_metrics["size_mb"] = variant.engine.get_resources().stored_bytes / BYTES_PER_MB
        record.recipe = variant.recipe.to_spec()
        record.changes = variant.changes
        record.weights_signature = variant.weights_signature
        record.notes = list(variant.notes)
        if self._context.engines.is_offloading:
            record.notes.append(_OFFLOADING_NOTE)

    def _warm_up(self, evaluation: Evaluation, original_target: TimingTarget) -> None:
        """Make the first calls. With quick timing they are also the record's timing."""
        timer, record, engine = self._context.timer, evaluation.record, evaluation.variant.engine
        is_cpu = self._context.workload.device.type == "cpu"
        if self._plan.timing == "full":
            self._logger.info("Warming up %s", record.name)
            record.scalar_metrics["warmup_s"] = timer.warm_up(
                evaluation.target, is_cpu and not engine.compiles_on_first_call
            )
        elif self._plan.timing == "quick":
            record.timing = timer.time_trial(
                evaluation.target, original_target, engine.compiles_on_first_call
            )
            if self._context.conditions.has_varying_calls:  # The trial's own calls may be few and atypical.
                record.scalar_metrics["original_latency_s"] = self._original_evaluator.latency_s
            self._context.engines.load_weights(engine)

    def _score_variant(self, evaluation: Evaluation) -> None:
        """Score all samples, or fewer for a trial whose outcome is already clear."""
        record = evaluation.record
        self._logger.info("Scoring %s", record.name)
        start_time = time.perf_counter()
        engine = evaluation.variant.engine
        if self._plan.timing == "quick" and engine.scoring_batch_size:
            record.scalar_metrics["scoring_batch_size"] = engine.scoring_batch_size  # Of a final measurement.
            engine.enable_prefill_scoring()
        for stage in self._context.quality_evaluator.iterate_stages(engine, self._plan):
            record.scores = stage.scores
            record.examples = stage.examples
            record.outputs = stage.outputs
            record.scalar_metrics |= stage.scalar_metrics
            if stage.is_last or self._has_enough_samples(record):
                break
        record.scalar_metrics |= {"score_s": time.perf_counter() - start_time, "failure_rate": 0}

    def _has_enough_samples(self, record: Record) -> bool:
        metrics = compute_metrics(record)
        return is_degraded(metrics, self._plan.requirements) or is_feasibility_settled(
            metrics, self._plan.early_stopping_limits
        )

    def _time_interleaved(
        self, original_record: Record, original_target: TimingTarget, deadline: float
    ) -> None:
        logger.info("Timing")
        config = self._context.config
        budget_s = min(deadline - time.monotonic(), config.max_timing)
        targets = [original_target, *(evaluation.target for evaluation in self._evaluations)]
        if self._context.conditions.has_varying_calls:  # Another request is then worth more than a repeat.
            targets = [replace(target, max_repeats=1) for target in targets]
        select_targets = None
        if self._plan.recommendation_limits:
            records = [original_record, *(evaluation.record for evaluation in self._evaluations)]
            select_targets = partial(select_contenders, records, self._plan.recommendation_limits)
        original_record.timing, *timings = self._context.timer.time_interleaved(
            targets, config.precision, budget_s, select_targets
        )
        for evaluation, timing in zip(self._evaluations, timings, strict=True):
            evaluation.record.timing = timing

    def _drop_compressed_models(self) -> None:
        """Free the float weights that only an exporter needs, so that they count as no engine's memory."""
        for evaluation in self._evaluations:
            evaluation.variant = replace(evaluation.variant, compressed=None)

    def _release_last_variant(self) -> dict[str, float]:
        """Close the last variant, and return its memory metrics if the plan requests them."""
        device = self._context.workload.device
        if self._plan.timing != "full" and not self._plan.measures_memory:
            self._close_last_variant()
            free_unused_memory()  # Before the next build checks the capacity.
            return {}
        engine = self._evaluations[-1].variant.engine
        self._context.engines.load_weights(engine)
        metrics = measure_call_memory(self._evaluations[-1].target, device)
        resident_bytes = engine.get_resources().resident_bytes
        process_ids = engine.get_process_ids()
        del engine  # A reference would keep its memory allocated.
        freed_bytes = measure_freed_bytes(self._close_last_variant, device, process_ids)
        metrics["memory_mb"] += max(freed_bytes, resident_bytes) / BYTES_PER_MB
        return metrics

    def _close_last_variant(self) -> None:
        self._context.engines.close_engine(self._evaluations.pop().variant.engine)

    def _time_loading(self, directory: Path) -> float:
        start_time = time.perf_counter()
        load_variant(directory, str(self._context.workload.device), self._context.config.trust_remote_code)
        return time.perf_counter() - start_time


def _record_failure(record: Record, error: Exception) -> None:
    record.timing = None
    record.status = "failed"
    record.error = describe_error(error)
    record.scalar_metrics["failure_rate"] = error.failure_rate if isinstance(error, NonFiniteError) else 1
