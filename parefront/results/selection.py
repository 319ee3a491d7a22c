"""Selecting the recommended variant: the fastest one within a quality tolerance, or else the knee."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from parefront.results.metrics import METRICS, get_metric
from parefront.results.objectives import (
    MetricEstimates,
    Requirement,
    get_pareto_mask,
    is_degraded,
    meets_requirements,
    scale_metric,
)

SPEED_METRICS = ("throughput", "speedup", "latency_s")  # In order of preference.
SPEED_TIE_FRACTION = 0.02  # Measured speeds this close are a tie. It is the default --precision.


@dataclass(frozen=True)
class Selection:
    index: int
    limits: list[Requirement]  # The requirements and the default tolerances that it meets.
    speed_metric: str | None  # By which it is the fastest, or None if it is the knee.


def get_default_tolerances(
    metric_names: Collection[str], objectives: Collection[str], requirements: Sequence[Requirement]
) -> list[Requirement]:
    """Return the quality limits for measured variants. There are none if a requirement bounds the quality."""
    if _bounds_quality(requirements) or set(objectives).isdisjoint(SPEED_METRICS):
        return []
    return [
        Requirement(name, ">=" if metric.maximize else "<=", metric.default_tolerance)
        for name, metric in METRICS.items()
        if metric.default_tolerance is not None and name in metric_names
    ]


def select_best(
    points: Sequence[MetricEstimates],
    objectives: Mapping[str, bool],
    requirements: Sequence[Requirement],
    tolerances: Sequence[Requirement] = (),
) -> Selection | None:
    """Return the recommended point, or None if no point meets `requirements` and has every objective.

    It is the fastest point that meets `requirements`, and `tolerances` too if any point does. It is the knee
    of the front if nothing is bounded, if the speed is bounded and the quality is not, or with no speed.
    """
    limits = [*requirements, *tolerances]
    front_indices = _find_feasible_front(points, objectives, limits)
    if not front_indices:
        return select_best(points, objectives, requirements) if tolerances else None
    front = [points[index] for index in front_indices]
    bounds_speed = any(limit.metric in SPEED_METRICS for limit in limits)
    speed_metric = next((name for name in SPEED_METRICS if all(name in point for point in front)), None)
    if speed_metric and limits and (_bounds_quality(limits) or not bounds_speed):
        fastest_index = max(front_indices, key=lambda index: get_speed(points[index], speed_metric))
        tied_indices = _find_speed_ties(points, fastest_index, speed_metric, objectives, limits)
        best_index = min(tied_indices, key=lambda index: _get_tie_breaker(points[index], objectives))
        return Selection(best_index, limits, speed_metric)
    return Selection(front_indices[_find_knee(front, objectives)], limits, None)


def get_speed(point: MetricEstimates, speed_metric: str) -> float:
    """Return a value that is proportional to the speed of `point`."""
    value = point[speed_metric].value
    return value if METRICS[speed_metric].maximize else 1 / max(value, 1e-12)


def _bounds_quality(limits: Sequence[Requirement]) -> bool:
    return any(get_metric(limit.metric).is_quality for limit in limits)


def _find_speed_ties(
    points: Sequence[MetricEstimates],
    fastest_index: int,
    speed_metric: str,
    objectives: Mapping[str, bool],
    limits: Sequence[Requirement],
) -> list[int]:
    """Return `fastest_index`, and then the feasible points that were timed as nearly as fast."""
    min_speed = get_speed(points[fastest_index], speed_metric) / (1 + SPEED_TIE_FRACTION)
    tied_indices = [fastest_index]
    for index, point in enumerate(points):
        is_timed = {speed_metric, *objectives} <= point.keys() and point[speed_metric].n is not None
        if is_timed and meets_requirements(point, limits) and get_speed(point, speed_metric) >= min_speed:
            tied_indices.append(index)
    return tied_indices


def _get_tie_breaker(point: MetricEstimates, objectives: Mapping[str, bool]) -> list[float]:
    """Return the loss in each quality objective, and then the size. Lower is better."""
    costs = []
    for name, maximize in objectives.items():
        metric, value = get_metric(name), point[name].value
        if metric.is_lossless(value):
            costs.append(-np.inf)
        elif metric.is_quality:
            costs.append(-value if maximize else value)
    return [*costs, point["size_mb"].value if "size_mb" in point else 0]


def _find_feasible_front(
    points: Sequence[MetricEstimates], objectives: Mapping[str, bool], requirements: Sequence[Requirement]
) -> list[int]:
    """Return the indices of the front of the feasible points. Omit degraded ones, unless all are degraded."""
    feasible_indices = [
        index for index, point in enumerate(points) if meets_requirements(point, requirements)
    ]
    mask = get_pareto_mask([points[index] for index in feasible_indices], objectives)
    front_indices = [index for index, is_on_front in zip(feasible_indices, mask, strict=True) if is_on_front]
    usable_indices = [index for index in front_indices if not is_degraded(points[index], requirements)]
    return usable_indices or front_indices


def _find_knee(front: Sequence[MetricEstimates], objectives: Mapping[str, bool]) -> int:
    """Return the index of the point with the largest sum of min-max normalized objectives."""
    gains = []
    for name, maximize in objectives.items():
        values = [point[name].value for point in front]
        # The range extends to the degraded threshold, or normalization would magnify tiny losses.
        if threshold := get_metric(name).degraded_threshold:
            values.append(threshold)
        scaled = np.array([scale_metric(name, value) for value in values]) * (1 if maximize else -1)
        normalized = (scaled - scaled.min()) / max(np.ptp(scaled), 1e-12)
        gains.append(normalized[: len(front)])
    tie_breaker = 1e-9 * gains[0]  # The two ends of a front tie, and the first objective decides.
    return int((np.sum(gains, axis=0) + tie_breaker).argmax())
