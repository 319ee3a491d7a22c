"""The row order, labels and descriptions that all renderers have in common."""

import math
from collections import defaultdict

from parefront.core.redaction import shorten_path
from parefront.report.comparison_data import ComparisonData
from parefront.report.entries import Entry
from parefront.report.formatting import NO_LOSS, format_cell, format_method, format_number
from parefront.report.weights import WEIGHTED_METRIC
from parefront.results.metrics import get_metric, list_metric_names

_MAX_LISTED_METHODS = 6
_COUNTER_METRICS = list_metric_names(lambda metric: metric.is_in_recipe_summary)


def sort_entries(comparison: ComparisonData) -> list[Entry]:
    """Return the originals, and then the variants from best to worst by weighted score or first objective."""
    metric = WEIGHTED_METRIC if comparison.weights else next(iter(comparison.objectives), "")
    sign = -1 if comparison.is_maximized(metric) else 1

    def get_sort_key(entry: Entry) -> tuple[bool, bool, float]:
        cost = sign * entry.metrics[metric].value if metric in entry.metrics else math.inf
        return not entry.is_original, entry.status != "ok", cost

    return sorted(comparison.variants, key=get_sort_key)


def get_status_label(entry: Entry) -> str:
    """Return "failed", "stopped", "front", "violation", "tied", or "" for a dominated entry."""
    if entry.status != "ok":
        return entry.status
    if entry.on_front:
        return "front"
    if entry.misses:
        return "violation"
    return "tied" if entry.is_tied else ""


def format_metric_cell(entry: Entry, metric: str) -> tuple[str, str]:
    """Return the text of the value and of the interval of `metric`. A loss at rounding level is none."""
    estimate = None if metric in entry.off_sample_metrics else entry.metrics.get(metric)
    if estimate and entry.record and not entry.is_original and get_metric(metric).is_lossless(estimate.value):
        return NO_LOSS, ""
    return format_cell(estimate)


def list_model_names(comparison: ComparisonData) -> list[str]:
    """Return the name of each measured model, without a local path."""
    return list(map(shorten_path, dict.fromkeys(record.provenance.model for record in comparison.records)))


def has_log_axis(metric: str) -> bool:
    """Return whether `metric` is plotted on a logarithmic axis, as a table's column latency_ms is too."""
    return get_metric(metric).has_log_axis or metric.startswith("latency_")


def describe_conditions(comparison: ComparisonData) -> list[str]:
    """Return one line for each combination of model and machine, with the dates of its measurements."""
    dates_by_description: dict[str, set[str]] = defaultdict(set)
    for record in comparison.records:
        provenance = record.provenance
        conditions = record.conditions
        description = (
            f"{shorten_path(provenance.model)} in {conditions.dtype} "
            f"on {conditions.hardware}, {conditions.threads} threads: {provenance.original}."
        )
        dates_by_description[description].add(provenance.date[:10])
    date_ranges = {
        description: " to ".join(sorted({min(dates), max(dates)}))
        for description, dates in dates_by_description.items()
    }
    return [
        f"{description.removesuffix('.')}; measured {date_range}."
        for description, date_range in date_ranges.items()
    ]


def describe_changes(entry: Entry) -> list[str]:
    """Return sentences on the recipe of `entry`, the modules that it changed or skipped, and its counters."""
    if not entry.record or not entry.record.recipe:
        return []
    recipe = entry.record.recipe
    changes = entry.record.changes
    methods = list(map(format_method, recipe["apply"]))
    recipe_parts = [recipe["runtime"], *methods[:_MAX_LISTED_METHODS]]
    if len(methods) > _MAX_LISTED_METHODS:
        recipe_parts.append(f"{len(methods) - _MAX_LISTED_METHODS} more")
    sentences = [f"Recipe: {' + '.join(recipe_parts)}."]
    if changes.changed_modules:
        module_count = len(changes.changed_modules)
        sentences.append(f"Changed {module_count} modules, {changes.parameter_share:.0%} of the parameters.")
    if changes.skipped:
        module_name, reason = next(iter(changes.skipped.items()))
        sentences.append(f"Skipped {len(changes.skipped)}, such as {module_name}: {reason}.")
    counters = [
        f"{format_number(entry.metrics[name].value)} {name.replace('_', ' ')}"
        for name in _COUNTER_METRICS
        if name in entry.metrics
    ]
    if counters:
        sentences.append(f"{', '.join(counters)}.")
    return sentences
