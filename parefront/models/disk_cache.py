"""A size-limited cache of computed values on disk."""

import contextlib
import os
import pickle
from collections.abc import Callable
from pathlib import Path

import torch

from parefront.core.filesystem import open_atomically

_SUFFIX = ".parefront-cache"  # Eviction deletes only files with this reserved suffix.


class DiskCache:
    """`directory` and its sibling directories share `max_bytes`. Eviction is least recently used first."""

    def __init__(self, directory: Path, max_bytes: float, device: torch.device) -> None:
        self._directory = directory
        self._max_bytes = max_bytes
        self._device = device
        self._used_bytes = self._evict_entries()

    def __contains__(self, name: str) -> bool:
        return (self._directory / f"{name}{_SUFFIX}").exists()

    def get_or_compute[T](self, name: str, compute: Callable[[], T]) -> T:
        """Return the entry `name`. If its file is missing or corrupt, call `compute` and store the result."""
        path = self._directory / f"{name}{_SUFFIX}"
        with contextlib.suppress(OSError, EOFError, RuntimeError, pickle.UnpicklingError):
            os.utime(path)
            cached_value: T = torch.load(path, weights_only=True, map_location=self._restore_storage)
            return cached_value
        value = compute()
        with open_atomically(path) as file:
            torch.save(value, file)
            self._used_bytes += file.tell()
        if self._used_bytes > self._max_bytes:
            self._used_bytes = self._evict_entries()
        return value

    def _restore_storage(self, storage: torch.types.Storage, location: str) -> torch.types.Storage:
        """Map another worker's accelerator to this worker's device. CPU tensors stay on the CPU."""
        target = location if location == "cpu" else str(self._device)
        restored: torch.types.Storage = torch.serialization.default_restore_location(storage, target)
        return restored

    def _evict_entries(self) -> int:
        """Delete the entries that exceed `max_bytes`, and return the size of the rest."""
        entries = []
        for path in self._directory.parent.glob(f"*/*{_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):  # Another worker may evict it concurrently.
                entries.append((path.stat(), path))
        used_bytes = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            if used_bytes + status.st_size > self._max_bytes:
                path.unlink(missing_ok=True)
            else:
                used_bytes += status.st_size
        return used_bytes
