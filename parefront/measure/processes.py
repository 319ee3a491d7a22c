"""The CPU time and memory of the processes that an engine owns."""

import contextlib
from collections.abc import Iterable

import psutil


def list_process_trees(process_ids: Iterable[int]) -> list[psutil.Process]:
    """Return the processes `process_ids` and their descendants, each once. Those that exited are omitted."""
    processes: dict[int, psutil.Process] = {}
    for process_id in process_ids:
        with contextlib.suppress(psutil.NoSuchProcess):
            root = psutil.Process(process_id)
            processes |= {process.pid: process for process in [root, *root.children(recursive=True)]}
    return list(processes.values())


def get_cpu_time(processes: Iterable[psutil.Process]) -> float:
    """Return the CPU seconds of `processes`, including those of the children that they have reaped."""
    total_s = 0.0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total_s += times.user + times.system + times.children_user + times.children_system
    return total_s


def get_resident_bytes(processes: Iterable[psutil.Process]) -> int:
    total_bytes = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_info().rss
    return total_bytes
