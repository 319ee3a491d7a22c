"""Splitting a list into batches."""

from collections.abc import Iterator


def iterate_batches[T](items: list[T], batch_size: int) -> Iterator[list[T]]:
    """Yield consecutive slices of `items`. The last may be shorter than `batch_size`."""
    for start in range(0, len(items), batch_size):
        yield items[start : start + batch_size]
