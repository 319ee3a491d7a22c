"""The recommendation at each quality tolerance at which it changes, for the report's tolerance control."""

import decimal
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from parefront.report.comparison_data import ComparisonData
from parefront.report.entries import Entry
from parefront.results.metrics import get_metric
from parefront.results.objectives import Requirement, is_degraded, meets_requirements
from parefront.results.selection import SPEED_TIE_FRACTION

# Each step evaluates every variant, so the product of their counts is limited.
_MAX_EVALUATIONS = 10_000
_MIN_STEP_COUNT = 8
_SIGNIFICANT_DIGITS = range(3, 18)


@dataclass(frozen=True)
class ToleranceStep:
    tolerance: Requirement
    comparison: ComparisonData  # Its `pick` is the recommendation at `tolerance`.


def compute_tolerance_steps(comparison: ComparisonData) -> list[ToleranceStep]:
    """Return one step for each recommendation, from the strictest tolerance to the loosest.

    One step holds `comparison` itself. There are no steps if no tolerance changes the recommendation.
    """
    limits = comparison.selection.limits if comparison.selection else comparison.requirements
    tolerance = _find_tolerance(comparison, limits)
    if tolerance is None:
        return []
    other_limits = [limit for limit in limits if limit is not tolerance]
    entries = [replace(entry, misses=[]) for entry in comparison.variants if entry.status == "ok"]
    candidates = [entry for entry in entries if meets_requirements(entry.metrics, other_limits)]
    max_step_count = max(_MIN_STEP_COUNT, _MAX_EVALUATIONS // max(len(entries), 1))
    steps = [ToleranceStep(tolerance, comparison)]
    for threshold in _list_thresholds(candidates, tolerance, max_step_count):
        criteria = replace(comparison.criteria, requirements=[*other_limits, threshold])
        data = ComparisonData(entries, criteria, request_count=comparison.request_count)
        if data.pick:
            steps.append(ToleranceStep(threshold, data))
    steps.sort(key=lambda step: _get_sign(tolerance) * step.tolerance.limit)
    # Of consecutive steps with one recommendation, keep the command's own or else the strictest.
    distinct_steps = [
        min(group, key=lambda step: step.comparison is not comparison)
        for _, group in itertools.groupby(steps, key=_get_recommended_name)
    ]
    return distinct_steps if len(distinct_steps) > 1 else []


def _get_recommended_name(step: ToleranceStep) -> str | None:
    return step.comparison.pick.name if step.comparison.pick else None


def _get_sign(tolerance: Requirement) -> int:
    """Return the factor that makes a larger limit a looser one."""
    return 1 if tolerance.is_upper_bound else -1


def _find_tolerance(comparison: ComparisonData, limits: Sequence[Requirement]) -> Requirement | None:
    """Return the first quality limit, or else the quality that the recommended variant achieves."""
    if comparison.weights or not comparison.criteria.is_ranked or not comparison.records:
        return None
    if limit := next((limit for limit in limits if get_metric(limit.metric).is_quality), None):
        return limit
    metric = next((name for name in comparison.objectives if get_metric(name).is_quality), None)
    if metric is None or comparison.pick is None:
        return None
    limit = Requirement(metric, ">=" if comparison.is_maximized(metric) else "<=", 0)
    bound = limit.get_confidence_bound(comparison.pick.metrics)
    if bound is None:
        return None
    return replace(limit, limit=_get_sign(limit) * _round_up(_get_sign(limit) * bound, math.inf))


def _list_thresholds(entries: Sequence[Entry], tolerance: Requirement, max_count: int) -> list[Requirement]:
    """Return the limits at which one more of `entries` becomes feasible, at most `max_count` of them."""
    sign = _get_sign(tolerance)
    bounds = [(tolerance.get_confidence_bound(entry.metrics), entry) for entry in entries]
    losses = [(sign * bound, entry) for bound, entry in bounds if bound is not None]
    losses.sort(key=lambda pair: pair[0])
    thresholds = sorted({loss for loss, _ in losses})
    next_thresholds = dict(itertools.pairwise([*thresholds, math.inf]))
    if len(thresholds) > max_count:
        thresholds = sorted(set(_filter_competitive_losses(losses, tolerance)))
    if len(thresholds) > max_count:
        last_index = len(thresholds) - 1
        thresholds = [thresholds[index * last_index // (max_count - 1)] for index in range(max_count)]
    operator = "<=" if tolerance.is_upper_bound else ">="
    return [
        Requirement(tolerance.metric, operator, sign * _round_up(threshold, next_thresholds[threshold]))
        for threshold in thresholds
    ]


def _filter_competitive_losses(
    losses: Sequence[tuple[float, Entry]], tolerance: Requirement
) -> Iterator[float]:
    """Yield those of the ascending `losses` whose entry is not clearly slower than an earlier one."""
    max_speedup = 0.0
    for loss, entry in losses:
        speedup = entry.metrics["speedup"].value if "speedup" in entry.metrics else 0
        if speedup * (1 + SPEED_TIE_FRACTION) >= max_speedup:
            yield loss
        if not is_degraded(entry.metrics, [tolerance]):
            max_speedup = max(max_speedup, speedup)


def _round_up(value: float, exclusive_max: float) -> float:
    """Return the shortest decimal of at least three digits in [`value`, `exclusive_max`)."""
    for digit_count in _SIGNIFICANT_DIGITS:
        context = decimal.Context(prec=digit_count, rounding=decimal.ROUND_CEILING)
        rounded = float(context.create_decimal(str(value)))
        if rounded < exclusive_max:
            return rounded
    return value
