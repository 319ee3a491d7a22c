"""Evaluation of entries against the criteria: violations, Pareto fronts, ties and the quality-cost ratio."""

from collections.abc import Sequence
from dataclasses import replace

from parefront.report.criteria import Criteria
from parefront.report.entries import Entry, collect_categories, collect_metric_names, get_records
from parefront.results.objectives import MetricEstimates, get_pareto_mask, is_significantly_dominant
from parefront.results.selection import SPEED_METRICS
from parefront.results.statistics import Estimate


def add_cost_ratio(entries: Sequence[Entry], criteria: Criteria) -> list[Entry]:
    """Return `entries` with the metric SCORE_per_COST, if there is exactly one score and one cost."""
    if get_records(entries):
        comparable_metrics = set(collect_metric_names(entries)) - criteria.relative_metrics
        maximized_metrics = [name for name, maximize in criteria.directions.items() if maximize]
        score_metrics = [name for name in maximized_metrics if name in comparable_metrics][:1]
        cost_metrics = ["cost_per_1k"]
    else:
        score_metrics = [name for name, maximize in criteria.objectives.items() if maximize]
        cost_metrics = [name for name, maximize in criteria.objectives.items() if not maximize]
    if len(score_metrics) != 1 or len(cost_metrics) != 1:
        return list(entries)
    return [_add_ratio(entry, score_metrics[0], cost_metrics[0]) for entry in entries]


def rank_entries(entries: Sequence[Entry], criteria: Criteria) -> list[Entry]:
    """Return copies of `entries` with `misses`, `on_front`, `is_tied` and `category_fronts` set."""
    entries = [
        replace(
            entry,
            misses=_list_violations(entry.metrics, criteria),
            on_front=False,
            is_tied=False,
            category_fronts=[],
        )
        for entry in entries
    ]
    if not criteria.is_ranked:
        return entries
    feasible_points = {index: entry.metrics for index, entry in enumerate(entries) if entry.is_feasible}
    front_indices = _find_front(feasible_points, criteria)
    front_points = [entries[index].metrics for index in sorted(front_indices)]
    category_fronts = {
        category: _find_category_front(entries, category, criteria)
        for category in collect_categories(entries)
    }
    return [
        replace(
            entry,
            on_front=index in front_indices,
            is_tied=index not in front_indices and _is_tied(entry, front_points, criteria),
            category_fronts=[category for category, indices in category_fronts.items() if index in indices],
        )
        for index, entry in enumerate(entries)
    ]


def _add_ratio(entry: Entry, score_metric: str, cost_metric: str) -> Entry:
    ratio_metric = f"{score_metric}_per_{cost_metric}"
    metrics = entry.comparable_metrics
    if ratio_metric in entry.metrics or score_metric not in metrics or cost_metric not in metrics:
        return entry
    cost = metrics[cost_metric].value
    if cost <= 0:
        return entry
    return entry.with_metrics({ratio_metric: Estimate(metrics[score_metric].value / cost)})


def _list_violations(metrics: MetricEstimates, criteria: Criteria) -> list[str]:
    return [
        str(requirement) for requirement in criteria.requirements if requirement.compute_violation(metrics)
    ]


def _find_front(points_by_index: dict[int, dict[str, Estimate]], criteria: Criteria) -> set[int]:
    mask = get_pareto_mask(list(points_by_index.values()), criteria.objectives)
    return {index for index, is_on_front in zip(points_by_index, mask, strict=True) if is_on_front}


def _find_category_front(entries: Sequence[Entry], category: str, criteria: Criteria) -> set[int]:
    feasible_points = {}
    for index, entry in enumerate(entries):
        if entry.status == "ok" and category in entry.categories:
            metrics = entry.metrics | entry.categories[category]
            if not _list_violations(metrics, criteria):
                feasible_points[index] = metrics
    return _find_front(feasible_points, criteria)


def _is_tied(entry: Entry, front_points: Sequence[MetricEstimates], criteria: Criteria) -> bool:
    """Return whether no point of the front dominates `entry` by more than the confidence intervals."""
    has_all_objectives = criteria.objectives.keys() <= entry.metrics.keys()
    if not (entry.record and entry.is_feasible and front_points and has_all_objectives):
        return False
    objectives = criteria.objectives
    has_speedups = all("speedup" in point for point in [entry.metrics, *front_points])
    if entry.record.conditions.has_varying_calls and has_speedups and not criteria.relative_metrics:
        # The interval of a latency then mostly shows how the requests differ, which pairing cancels.
        objectives = dict(
            ("speedup", True) if item[0] in SPEED_METRICS else item for item in objectives.items()
        )
    return not any(is_significantly_dominant(point, entry.metrics, objectives) for point in front_points)
