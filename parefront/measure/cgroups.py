"""The CPU and memory limits of a Linux container. Other systems have none."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
_MOUNT_DIRECTORY = Path("/sys/fs/cgroup")
# The files of cgroup v2, then of v1: the limit, the usage, and the reclaimable part of the usage.
_MEMORY_FILES = [
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
]
_CPU_FILES = [["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]]


def get_cpu_quota() -> float:
    """Return the CPU time that this process may use, in cores, or infinity."""
    quotas = [math.inf]
    for directory in _list_directories("cpu"):
        for file_names in _CPU_FILES:
            with contextlib.suppress(OSError, ValueError):  # No limit is "max" in v2, and -1 in v1.
                text = " ".join((directory / name).read_text() for name in file_names)
                quota, period = map(int, text.split())
                quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


def get_available_memory() -> float:
    """Return the bytes that this process may still allocate, or infinity."""
    available_bytes = [math.inf]
    for directory in _list_directories("memory"):
        for limit_name, usage_name, reclaimable_key in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):
                limit, usage = (int((directory / name).read_text()) for name in (limit_name, usage_name))
                statistics = dict(re.findall(r"(\w+) (\d+)", (directory / "memory.stat").read_text()))
                reclaimable = int(statistics.get(reclaimable_key, 0))
                available_bytes.append(max(limit - usage + reclaimable, 0))
    return min(available_bytes)


def _list_directories(controller: str) -> Iterator[Path]:
    """Yield the process's cgroup and its ancestors, since the limit of each one applies."""
    lines = _MEMBERSHIP_PATH.read_text().splitlines() if _MEMBERSHIP_PATH.exists() else []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount_directory = _MOUNT_DIRECTORY / controller if controllers else _MOUNT_DIRECTORY
            relative_group = Path(group.lstrip("/"))
            yield from (mount_directory / path for path in (relative_group, *relative_group.parents))
