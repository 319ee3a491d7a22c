"""Detecting CPU contention from processes that are not being measured."""

import time
from collections.abc import Collection

import psutil

from parefront.measure.processes import get_cpu_time, list_process_trees

# The system counts CPU time in ticks of 10 ms, for each core and for each process.
_CORE_TICK_TOLERANCE_S = 0.025
_PROCESS_TICK_TOLERANCE_S = 0.02
_TOLERATED_LOAD = 0.04  # In cores.
_BUSY_STATES = ("user", "nice", "system", "steal")

_IDLE_LOAD = 0.2  # In cores.
_POLL_INTERVAL_S = 0.005
_CONTENTION_POLL_INTERVAL_S = 0.1
_PROCESS_POLL_INTERVAL_S = 0.04  # Several ticks, since only this process has a finer clock.


def get_usable_cores() -> list[int]:
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        return process.cpu_affinity()
    return list(range(psutil.cpu_count() or 1))


def wait_until_idle(process_ids: Collection[int] = (), timeout_s: float = 0.5) -> None:
    """Wait until the threads of this process, and of the trees of `process_ids`, have stopped spinning."""
    deadline = time.monotonic() + timeout_s
    processes = list_process_trees(process_ids)
    interval_s = _PROCESS_POLL_INTERVAL_S if processes else _POLL_INTERVAL_S
    while time.monotonic() < deadline:
        initial_cpu_s = get_cpu_time(processes) + time.process_time()
        time.sleep(interval_s)
        used_cpu_s = time.process_time() + get_cpu_time(processes) - initial_cpu_s
        if used_cpu_s < _IDLE_LOAD * interval_s:
            return


def wait_until_uncontended(required_core_count: int, process_ids: Collection[int], timeout_s: float) -> bool:
    """Wait for other processes to free the cores. Return whether they did within `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        monitor = ContentionMonitor(required_core_count, process_ids)
        time.sleep(_CONTENTION_POLL_INTERVAL_S)
        if not monitor.is_contended():
            return True
    return False


class ContentionMonitor:
    """Detects whether other processes, or a hypervisor, have used cores that a timed call needs.

    Args:
        required_core_count: The cores that the call can keep busy.
        process_ids: The engines' processes. Their CPU time, and their descendants', is not contention.
    """

    def __init__(self, required_core_count: int, process_ids: Collection[int] = ()) -> None:
        self._process_ids = process_ids
        self._cores = get_usable_cores()
        self._spare_core_count = max(len(self._cores) - required_core_count, 0)
        processes = list_process_trees(process_ids)
        self._start_time = time.monotonic()
        self._initial_foreign_s = self._get_foreign_cpu_time(processes)

    def is_contended(self) -> bool:
        """Return whether there was contention since this monitor was created."""
        processes = list_process_trees(self._process_ids)
        foreign_s = self._get_foreign_cpu_time(processes) - self._initial_foreign_s
        elapsed_s = time.monotonic() - self._start_time
        tolerance_s = _CORE_TICK_TOLERANCE_S + _PROCESS_TICK_TOLERANCE_S * len(processes)
        return foreign_s > elapsed_s * (self._spare_core_count + _TOLERATED_LOAD) + tolerance_s

    def _get_foreign_cpu_time(self, engine_processes: list[psutil.Process]) -> float:
        times_by_core = psutil.cpu_times(percpu=True)
        usable_times = [times_by_core[core] for core in self._cores if core < len(times_by_core)]
        busy_s = sum(getattr(times, state, 0.0) for times in usable_times for state in _BUSY_STATES)
        return float(busy_s) - time.process_time() - get_cpu_time(engine_processes)
