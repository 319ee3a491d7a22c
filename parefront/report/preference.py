"""Win, tie and loss rates against the original, by one metric."""

from collections.abc import Sequence

import numpy as np

from parefront.report.entries import Entry, get_records
from parefront.results.metrics import get_metric
from parefront.results.objectives import resolve_metric_name
from parefront.results.records import Scores
from parefront.results.statistics import PROPORTION, Estimate, estimate_mean

OUTCOME_SIGNS = {"win_rate": 1, "tie_rate": 0, "loss_rate": -1}


def estimate_outcome_rates(metric: str, scores: Scores) -> dict[str, Estimate]:
    """Return the fractions of the samples that score better than, equal to and worse than the original."""
    original_values = scores.original or [get_metric(metric).reference_value or 0] * len(scores.values)
    direction = 1 if scores.maximize else -1
    signs = np.sign(np.subtract(scores.values, original_values)) * direction
    return {name: estimate_mean((signs == sign).tolist(), PROPORTION) for name, sign in OUTCOME_SIGNS.items()}


def add_preference_rates(entries: Sequence[Entry], metric: str) -> list[Entry]:
    """Return `entries` with win_rate, tie_rate and loss_rate by `metric`, the value of --prefer."""
    per_sample_metrics = {
        name for record in get_records(entries) for name in record.scores if not get_metric(name).is_whole_set
    }
    metric = resolve_metric_name(metric, per_sample_metrics, "--prefer")

    def add_rates(entry: Entry) -> Entry:
        if entry.record is None or metric not in entry.record.scores:
            return entry
        return entry.with_metrics(estimate_outcome_rates(metric, entry.record.scores[metric]))

    return list(map(add_rates, entries))
