"""Memory usage on the host and on the model's device."""

import contextlib
import ctypes
import gc
import sys
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import psutil
import torch

from parefront.measure.cgroups import get_available_memory
from parefront.measure.processes import get_resident_bytes, list_process_trees

BYTES_PER_MB = 1e6


@dataclass
class PeakMemory:
    added_bytes: int = 0  # On the device, above the usage at the start.
    host_bytes: int = 0  # The total resident memory.


def free_unused_memory() -> None:
    """Collect garbage, and return the allocator's free pages to the system."""
    gc.collect()
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # Only glibc has malloc_trim.
            ctypes.CDLL(None).malloc_trim(0)


def measure_used_bytes(device: torch.device, process_ids: Collection[int] = ()) -> int:
    """Free unused memory, and return the bytes in use on `device`.

    On a CPU they include the resident memory of the processes `process_ids` and of their descendants.
    """
    free_unused_memory()
    return _get_allocated_bytes(device, _list_processes(process_ids))


def get_available_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return int(min(psutil.virtual_memory().available, get_available_memory()))
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return free_bytes + cached_bytes


@contextlib.contextmanager
def track_peak_memory(
    device: torch.device, interval_s: float, process_ids: Collection[int] = ()
) -> Iterator[PeakMemory]:
    """Yield the peak usage of the block, which is final once it exits.

    A thread samples the usage every `interval_s`, so keep timed calls out of the block.
    """
    peak = PeakMemory()
    processes = _list_processes(process_ids)
    initial_bytes = measure_used_bytes(device, process_ids)
    stop_event = threading.Event()
    has_peak_counter = device.type not in ("cpu", "mps")

    def sample_usage() -> None:
        if not has_peak_counter:
            peak.added_bytes = max(peak.added_bytes, _get_allocated_bytes(device, processes) - initial_bytes)
        peak.host_bytes = max(peak.host_bytes, get_resident_bytes(processes))

    def sample_until_stopped() -> None:
        nonlocal processes
        while not stop_event.wait(interval_s):
            if process_ids:  # A call may start further descendants.
                processes = _list_processes(process_ids)
            sample_usage()

    if has_peak_counter:
        torch.accelerator.reset_peak_memory_stats(device)
    sampler = threading.Thread(target=sample_until_stopped, daemon=True)
    sampler.start()
    try:
        yield peak
    finally:
        stop_event.set()
        sampler.join()
    sample_usage()
    if has_peak_counter:
        peak.added_bytes = max(torch.accelerator.max_memory_allocated(device) - initial_bytes, 0)


def _list_processes(process_ids: Collection[int]) -> list[psutil.Process]:
    return [psutil.Process(), *list_process_trees(process_ids)]


def _get_allocated_bytes(device: torch.device, processes: list[psutil.Process]) -> int:
    if device.type == "cpu":
        return get_resident_bytes(processes)
    if device.type == "mps":
        return torch.mps.current_allocated_memory()
    return torch.accelerator.memory_allocated(device)
