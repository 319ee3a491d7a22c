"""Memoization in memory, or on disk."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from parefront.core.hashing import compute_digest
from parefront.models.disk_cache import DiskCache


class ComputeCache:
    """Stores computed values by the digest of a JSON-serializable key."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.disk_cache: DiskCache | None = None
        # Entered around each computation, for example to load the offloaded weights of the original.
        self.compute_context: Callable[[], AbstractContextManager[None]] = nullcontext

    def get_or_compute[T](self, key: object, compute: Callable[[], T], *, persist: bool = False) -> T:
        """Return the value for `key`, and call `compute` only if it is not cached.

        With `persist` and a `disk_cache`, the value outlives the process and takes no memory.
        It must then consist of tensors and plain data.
        """

        def compute_in_context() -> T:
            with self.compute_context():
                return compute()

        digest = compute_digest(key)
        if persist and self.disk_cache:
            return self.disk_cache.get_or_compute(digest, compute_in_context)
        if digest not in self.values:
            self.values[digest] = compute_in_context()
        value: T = self.values[digest]
        return value

    def get_or_compute_batch[K, T](self, keys: Sequence[K], compute: Callable[[list[K]], list[T]]) -> list[T]:
        """Return the persisted value of each key. One call of `compute` returns all that are missing."""
        stored = self.values if self.disk_cache is None else self.disk_cache
        missing_keys = [key for key in keys if compute_digest(key) not in stored]
        computed: dict[str, T] = {}
        if missing_keys:
            with self.compute_context():
                computed = dict(zip(map(compute_digest, missing_keys), compute(missing_keys), strict=True))

        def get_value(key: K) -> T:
            digest = compute_digest(key)
            return computed[digest] if digest in computed else compute([key])[0]  # Its file was corrupt.

        return [self.get_or_compute(key, partial(get_value, key), persist=True) for key in keys]
