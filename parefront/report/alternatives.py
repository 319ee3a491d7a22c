"""The variants that a user might ship instead of the recommended one."""

import operator
from dataclasses import dataclass

from parefront.report.comparison_data import ComparisonData
from parefront.report.entries import Entry
from parefront.results.metrics import get_metric
from parefront.results.objectives import is_degraded, meets_requirements
from parefront.results.records import Timing
from parefront.results.statistics import Estimate, estimate_geometric_mean
from parefront.results.summary import get_mean_latency


@dataclass(frozen=True)
class Alternatives:
    """Each is faster than the original, and is None if there is no such variant."""

    runner_up: Entry | None = None  # The fastest other variant within the same limits.
    lossless: Entry | None = (
        None  # The fastest whose loss is at rounding level. It may be the recommended one.
    )
    aggressive: Entry | None = (
        None  # The fastest that is not degraded, if it is outside the limits and faster.
    )


def find_alternatives(comparison: ComparisonData) -> Alternatives:
    recommended, selection = comparison.pick, comparison.selection
    if not (recommended and selection and selection.speed_metric and "speedup" in recommended.metrics):
        return Alternatives()
    original = comparison.find_original(recommended)
    entries = [
        entry
        for entry in comparison.variants
        if entry.status == "ok" and _get_speedup(entry) > 1 and comparison.find_original(entry) is original
    ]
    entries.sort(key=_get_speedup, reverse=True)
    feasible = [entry for entry in entries if meets_requirements(entry.metrics, selection.limits)]
    feasible_names = {entry.name for entry in feasible}
    aggressive = [
        entry
        for entry in entries
        if entry.name not in feasible_names
        and _get_speedup(entry) > _get_speedup(recommended)
        and not is_degraded(entry.metrics, [])
    ]
    return Alternatives(
        runner_up=next((entry for entry in feasible if entry is not recommended), None),
        lossless=next(filter(_is_lossless, entries), None),
        aggressive=next(iter(aggressive), None),
    )


def estimate_speed_ratio(entry: Entry, reference: Entry) -> Estimate:
    """Return the speed of `entry` over that of `reference`. It has an interval if they shared rounds."""
    timing, reference_timing = (item.record.timing if item.record else None for item in (entry, reference))
    if timing and reference_timing and timing.interleaved and _have_shared_rounds(timing, reference_timing):
        round_pairs = zip(timing.rounds, reference_timing.rounds, strict=False)
        return estimate_geometric_mean(
            [
                get_mean_latency(reference_calls) / get_mean_latency(calls)
                for calls, reference_calls in round_pairs
            ]
        )
    return Estimate(_get_speedup(entry) / _get_speedup(reference))


def is_speed_settled(entry: Entry, reference: Entry) -> bool:
    """Return whether the timing shows which of the two is faster."""
    ratio = estimate_speed_ratio(entry, reference)
    if ratio.low is not None:
        return not ratio.contains(1)
    slower, faster = sorted(
        (item.metrics["speedup"] for item in (entry, reference)), key=lambda item: item.value
    )
    return slower.high is not None and faster.low is not None and slower.high < faster.low


def _have_shared_rounds(timing: Timing, other_timing: Timing) -> bool:
    """Return whether the rounds of one timing are the first rounds of the other."""
    return all(map(operator.eq, timing.original_s, other_timing.original_s, strict=False))


def _get_speedup(entry: Entry) -> float:
    return entry.metrics["speedup"].value if entry.record and "speedup" in entry.metrics else 0


def _is_lossless(entry: Entry) -> bool:
    return any(
        all(map(get_metric(name).is_lossless, estimate.span)) for name, estimate in entry.metrics.items()
    )
