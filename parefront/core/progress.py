"""Reporting the progress of long phases through `logging`."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta

_MIN_DURATION_S = 1  # Shorter phases report nothing.
_BAR_INTERVAL_S = 0.25
_LINE_INTERVAL_S = 10

# Its records carry `fraction` and `time_left` for a terminal's bar. A fraction of 1 removes the bar.
bar_logger = logging.getLogger("parefront.core.progress.bar")
bar_logger.propagate = False
line_logger = logging.getLogger("parefront.core.progress.line")


@contextmanager
def report_progress(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the completed fraction of the phase `description`."""
    start_time = time.monotonic()
    last_line_time = start_time
    next_bar_time = start_time + _MIN_DURATION_S
    has_bar = False

    def update_progress(fraction: float) -> None:
        nonlocal last_line_time, next_bar_time, has_bar
        now = time.monotonic()
        if now < next_bar_time or not 0 < fraction < 1:
            return
        time_left = format_duration((now - start_time) * (1 - fraction) / fraction)
        bar_logger.info(description, extra={"fraction": fraction, "time_left": time_left})
        next_bar_time = now + _BAR_INTERVAL_S
        has_bar = True
        if now - last_line_time >= _LINE_INTERVAL_S:
            line_logger.info("%s: %.0f%%, about %s left", description, 100 * fraction, time_left)
            last_line_time = now

    try:
        yield update_progress
    finally:
        if has_bar:
            bar_logger.info(description, extra={"fraction": 1, "time_left": ""})


def track_progress[T](items: Collection[T], description: str) -> Iterator[T]:
    """Iterate over `items`, and report the progress after each one."""
    with report_progress(description) as update_progress:
        for completed_count, item in enumerate(items, start=1):
            yield item
            update_progress(completed_count / len(items))


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(max(seconds, 0))))
