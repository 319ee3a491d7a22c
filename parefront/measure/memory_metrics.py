"""The memory of an engine: the peak of one call, and what closing it frees."""

from collections.abc import Callable

import torch

from parefront.measure.memory import BYTES_PER_MB, measure_used_bytes, track_peak_memory
from parefront.measure.timer import TimingTarget

_SAMPLE_INTERVAL_S = 0.005


def measure_call_memory(target: TimingTarget, device: torch.device, idle_bytes: int = 0) -> dict[str, float]:
    """Make one call. Return `memory_mb`, its peak above `idle_bytes`, and on a GPU `host_memory_mb`."""
    target.prepare()
    with track_peak_memory(device, _SAMPLE_INTERVAL_S, target.get_process_ids()) as peak:
        target.call(0)
    metrics = {"memory_mb": (idle_bytes + peak.added_bytes) / BYTES_PER_MB}
    if device.type != "cpu":
        metrics["host_memory_mb"] = peak.host_bytes / BYTES_PER_MB
    return metrics


def measure_freed_bytes(
    release: Callable[[], None], device: torch.device, process_ids: tuple[int, ...]
) -> int:
    """Return the bytes that `release` frees on `device`. It must close an engine and drop its references.

    That is the memory that the engine held, whatever ran before it. Its `process_ids` count in full.
    """
    initial_bytes = measure_used_bytes(device, process_ids)
    release()
    return initial_bytes - measure_used_bytes(device)
