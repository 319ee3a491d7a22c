"""Measuring the original, whose warm-up and memory are measured once for a job."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from parefront.core.errors import InputError, describe_error, is_disk_full, is_internal
from parefront.data.splits import Split
from parefront.measure.context import MeasurementContext
from parefront.measure.forecast import format_duration_forecast
from parefront.measure.memory import BYTES_PER_MB
from parefront.measure.memory_metrics import measure_call_memory
from parefront.measure.plan import EvaluationPlan
from parefront.measure.timer import TimingTarget
from parefront.results.records import ORIGINAL, Record

logger = logging.getLogger(__name__)


class OriginalEvaluator:
    """Creates the original's record for each evaluation. `load_s` is None for a live model."""

    def __init__(self, context: MeasurementContext, load_s: float | None) -> None:
        self.latency_s = 0.0  # Of a warm call, or 0 before the warm-up.
        self._context = context
        self._scalar_metrics = {"size_mb": context.engines.original_resources.stored_bytes / BYTES_PER_MB}
        if load_s is not None:
            self._scalar_metrics["load_s"] = load_s

    def estimate_latency(self) -> float:
        """Return a rough latency, from which a search chooses its sample counts."""
        with self._translate_errors():
            if latency_s := self.latency_s or self._context.workload.estimate_latency():
                return latency_s
            self._warm_up(
                self._context.engines.create_timing_target(self._context.engines.original, "search")
            )
            return self.latency_s

    def prefetch_outputs(self, plans: Sequence[EvaluationPlan]) -> dict[Split, int]:
        """Compute together the outputs that timed evaluations of `plans` need. Return the sample counts."""
        counts = {
            plan.split: self._context.quality_evaluator.get_default_sample_count(plan) for plan in plans
        }
        with self._translate_errors():
            self._context.workload.prefetch_outputs(counts, list(counts))
        return counts

    def evaluate_original(self, plan: EvaluationPlan) -> tuple[Record, TimingTarget]:
        """Warm up and score the original. Return its record, which has no timing yet, and its target."""
        if plan.job == "run" and not self.latency_s:
            self.prefetch_outputs([plan])
        with self._translate_errors():
            record, target = self._prepare_record(plan)
        if not plan.scores_after_timing:
            self.score_original(record, plan)
        return record, target

    def score_original(self, record: Record, plan: EvaluationPlan) -> None:
        """Add the original's scores to `record`."""
        with self._translate_errors():
            stage = self._context.quality_evaluator.score_all_samples(None, plan)
        record.scores, record.outputs = stage.scores, stage.outputs

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, InputError) or is_disk_full(error) or is_internal(error):
                raise
            raise InputError(
                f"The original, {self._context.workload.name}, does not run. {describe_error(error)}"
            ) from error

    def _prepare_record(self, plan: EvaluationPlan) -> tuple[Record, TimingTarget]:
        context = self._context
        record = context.create_record(ORIGINAL, plan)
        target = context.engines.create_timing_target(context.engines.original, plan.split)
        if plan.timing != "none" and not self.latency_s:
            self._warm_up(target)
            if plan.timing == "quick" and context.conditions.has_varying_calls:
                self.latency_s = context.timer.estimate_latency(target)
            if plan.job == "run":
                logger.info(format_duration_forecast(context.workload, context.config, self.latency_s))
        target.warm_latency_s = self.latency_s
        record.scalar_metrics = self._scalar_metrics | {"failure_rate": 0}
        return record, target

    def _warm_up(self, target: TimingTarget) -> None:
        logger.info("Warming up the original")
        device = self._context.workload.device
        resident_bytes = self._context.engines.original_resources.resident_bytes
        # The original's calls are the slowest, so the call that measures memory is also the first warm-up.
        start_time = time.perf_counter()
        self._scalar_metrics |= measure_call_memory(target, device, resident_bytes)
        target.warm_latency_s = time.perf_counter() - start_time
        self._scalar_metrics["warmup_s"] = self._context.timer.warm_up(target, device.type == "cpu")
        self.latency_s = target.warm_latency_s
