"""One timed call of a pipeline, and the durations of its parts."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from parefront.models.architecture import Architecture
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.tensors import synchronize
from parefront.models.workload import Batch
from parefront.results.records import CallMeasurement

if TYPE_CHECKING:
    from diffusers import DiffusionPipeline

_EARLY_EXIT_STEP_COUNT = 2


class PipelineTimer:
    """Only the original exits early. A variant's steps may differ in cost, and its images are scored."""

    def __init__(self, denoiser: Denoiser, architecture: Architecture) -> None:
        self._denoiser = denoiser
        self._architecture = architecture
        # The latency of the original's last complete call, divided by that of one call of its denoiser.
        self._original_latency_ratio = 0.0

    def time_call(self, model: DiffusionPipeline, batch: Batch) -> CallMeasurement:
        """Generate the images of `batch`, and return the durations and counters of the call."""
        is_original = model is self._denoiser.pipeline
        if is_original and batch.allows_early_exit and self._original_latency_ratio:
            return self._extrapolate_original(batch)
        counters = model.step_tracker.counters
        initial_counters = counters.copy()
        start_time = time.perf_counter()
        with self._record_timestamps(model) as timestamps:
            images = self._denoiser.render(model, batch.samples)
        if is_original and model.default_steps > _EARLY_EXIT_STEP_COUNT:
            latency_s = time.perf_counter() - start_time
            self._original_latency_ratio = latency_s / _get_median_duration(timestamps)
        if batch.keep_outputs:
            self._denoiser.retain_images(model, batch.samples, images)
        event_counts = {name: count - initial_counters[name] for name, count in counters.items()}
        call_count = len(timestamps) / 2 - event_counts.pop("skipped_calls", 0)
        step_s = (timestamps[-1] - timestamps[0]) / model.default_steps
        return {"step_s": step_s, "denoiser_calls": call_count, **event_counts}

    def _extrapolate_original(self, batch: Batch) -> CallMeasurement:
        original = self._denoiser.pipeline
        start_time = time.perf_counter()
        with self._record_timestamps(original) as timestamps:
            self._denoiser.run_first_steps(original, batch.samples, _EARLY_EXIT_STEP_COUNT)
        latency_s = self._original_latency_ratio * _get_median_duration(timestamps)
        return {"skipped_s": latency_s - (time.perf_counter() - start_time)}

    @contextmanager
    def _record_timestamps(self, model: DiffusionPipeline) -> Iterator[list[float]]:
        """Yield a list that receives the start and the end of each denoiser call."""
        timestamps: list[float] = []
        device = self._architecture.get_device(model)

        def record_timestamp(*_: object) -> None:
            synchronize(device)
            timestamps.append(time.perf_counter())

        backbone = self._architecture.get_backbone(model)
        with (
            backbone.register_forward_pre_hook(record_timestamp),
            backbone.register_forward_hook(record_timestamp),
        ):
            yield timestamps


def _get_median_duration(timestamps: list[float]) -> float:
    return statistics.median(
        end - start for start, end in zip(timestamps[::2], timestamps[1::2], strict=True)
    )
