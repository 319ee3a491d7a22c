"""The weighted sum of several metrics, and its sensitivity to each weight."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from parefront.core.errors import InputError, list_supported
from parefront.report.entries import Entry
from parefront.results.statistics import Estimate

WEIGHTED_METRIC = "weighted"
SCALES = ("minmax", "none")


def parse_weights(spec: str | Mapping[str, float]) -> dict[str, float]:
    """Return the weight of each metric in `spec`, normalized to a sum of 1."""
    try:
        pairs = [part.split("=") for part in spec.split(",")] if isinstance(spec, str) else spec.items()
        weights = {name: float(weight) for name, weight in pairs}
    except ValueError:
        raise InputError(
            f'--weights "{spec}" cannot be parsed. Write it as in accuracy=0.6,f1=0.4.'
        ) from None
    total = sum(weights.values())
    if len(weights) < len(pairs) or min(weights.values()) < 0 or not 0 < total < math.inf:
        raise InputError(
            f'--weights "{spec}" is not valid. Name each metric once, with a finite weight of 0 or more, '
            "and make at least one weight positive. Use --minimize to reverse a metric's direction."
        )
    return {name: weight / total for name, weight in weights.items()}


def add_weighted_scores(
    entries: Sequence[Entry], weights: Mapping[str, float], scale: str, is_maximized: Callable[[str], bool]
) -> tuple[list[Entry], list[str]]:
    """Return `entries` with the metric "weighted", and notes on its formula and its sensitivity.

    The scale "minmax" maps each metric's worst value to 0 and its best to 1. With "none", a minimized
    metric is subtracted.
    """
    if scale not in SCALES:
        raise InputError(f'--scale "{scale}" is not supported. {list_supported(scale, SCALES)}')
    formula = " + ".join(f"{weight:.3g} x {name}" for name, weight in weights.items())
    notes = [f"{WEIGHTED_METRIC} = {formula}, scale {scale}."]
    complete_entries = {
        index: entry
        for index, entry in enumerate(entries)
        if entry.status == "ok" and weights.keys() <= entry.metrics.keys()
    }
    weighted_entries = list(entries)
    if not complete_entries:
        return weighted_entries, notes
    values = np.array(
        [[entry.metrics[name].value for name in weights] for entry in complete_entries.values()], float
    )
    values *= [1 if is_maximized(name) else -1 for name in weights]
    if scale == "minmax":
        ranges = np.ptp(values, axis=0)
        values = np.divide(values - values.min(0), ranges, out=np.ones_like(values), where=ranges > 0)
    totals = values @ list(weights.values())
    for (index, entry), total in zip(complete_entries.items(), totals.tolist(), strict=True):
        weighted_entries[index] = entry.with_metrics({WEIGHTED_METRIC: Estimate(total)})
    entry_names = [entry.name for entry in complete_entries.values()]
    for (metric, weight), metric_values in zip(weights.items(), values.T, strict=True):
        if weight < 1:
            slopes = (metric_values - totals) / (1 - weight)  # The other weights keep their proportions.
            notes += _describe_crossovers(entry_names, metric, weight, totals, slopes)
    return weighted_entries, notes


def _describe_crossovers(
    entry_names: Sequence[str], metric: str, weight: float, totals: np.ndarray, slopes: np.ndarray
) -> Iterator[str]:
    """Yield a note for the nearest weight of `metric`, in each direction, at which the best entry changes.

    Each total is linear in that weight, so this is where another entry's line crosses the best one's.
    """
    best_index = int(totals.argmax())
    gaps = totals[best_index] - totals
    for sign, direction in ((1, "rises above"), (-1, "falls below")):
        relative_slopes = sign * (slopes - slopes[best_index])
        distances = np.divide(
            gaps, relative_slopes, out=np.full_like(totals, np.inf), where=relative_slopes > 1e-12
        )
        crossover_weight = weight + sign * distances.min()
        if 1e-9 < crossover_weight < 1 - 1e-9:
            yield (
                f"{entry_names[distances.argmin()]} ranks above {entry_names[best_index]} "
                f"once the weight of {metric} {direction} {crossover_weight:.3g}."
            )
