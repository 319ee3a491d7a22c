"""The hypervolume of a search's Pareto front after each trial."""

from collections.abc import Sequence
from dataclasses import dataclass

import moocore
import numpy as np

from parefront.report.comparison_data import ComparisonData
from parefront.results.objectives import get_cost_vector, get_point_estimates, is_degraded
from parefront.results.records import Record
from parefront.results.summary import compute_metrics

_MAX_HYPERVOLUME_OBJECTIVES = 4  # The cost of the hypervolume is exponential in the objective count.


@dataclass(frozen=True)
class ProgressPoint:
    name: str  # of the trial
    source: str | None  # the strategy that proposed it
    minutes: float  # in all trials up to and including this one
    hypervolume_fraction: float  # of the final hypervolume


def compute_search_progress(comparison: ComparisonData) -> list[ProgressPoint]:
    """Return one point for each trial, or none if the hypervolume cannot be computed."""
    if not 2 <= len(comparison.objectives) <= _MAX_HYPERVOLUME_OBJECTIVES:
        return []
    trials = [
        record.trial_record or record for record in comparison.records if record.provenance.source is not None
    ]
    trials.sort(key=lambda trial: (len(trial.name), trial.name))
    costs_by_index = _compute_costs(comparison, trials)
    if not costs_by_index:
        return []
    costs = np.array(list(costs_by_index.values()))
    reference_point = costs.max(0) + np.ptp(costs, axis=0) / 10 + 1e-9
    front = np.array([reference_point])
    hypervolumes = []
    for index in range(len(trials)):
        front = moocore.filter_dominated(np.vstack([front, costs_by_index.get(index, reference_point)]))
        hypervolumes.append(moocore.hypervolume(front, ref=reference_point))
    cumulative_minutes = np.cumsum([trial.provenance.seconds or 0 for trial in trials]) / 60
    return [
        ProgressPoint(trial.name, trial.provenance.source, float(minutes), hypervolume / hypervolumes[-1])
        for trial, minutes, hypervolume in zip(trials, cumulative_minutes, hypervolumes, strict=True)
    ]


def _compute_costs(comparison: ComparisonData, trials: Sequence[Record]) -> dict[int, list[float]]:
    """Return the cost vector of each trial that has every objective and is not degraded, by its index."""
    # The entry of a finalist has the metrics of its final measurement, not those of its trial.
    metrics_by_name = {
        entry.record.name: entry.metrics
        for entry in comparison.variants
        if entry.record and not entry.record.trial_record
    }
    costs_by_index = {}
    for index, trial in enumerate(trials):
        metrics = metrics_by_name.get(trial.name) or compute_metrics(trial)
        if comparison.objectives.keys() <= metrics.keys() and not is_degraded(
            metrics, comparison.requirements
        ):
            costs_by_index[index] = get_cost_vector(get_point_estimates(metrics), comparison.objectives)
    return costs_by_index
