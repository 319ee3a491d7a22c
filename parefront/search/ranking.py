"""The ranking of trials: their metrics, their violations, and the finalists among them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from parefront.results.metrics import get_metric
from parefront.results.objectives import (
    MetricEstimates,
    Requirement,
    get_cost_vector,
    get_degradation_limits,
    get_pareto_mask,
    get_point_estimates,
    meets_requirements,
)
from parefront.results.records import Record
from parefront.results.selection import get_speed, select_best
from parefront.results.statistics import Estimate
from parefront.results.summary import compute_metrics, rescale_to_original
from parefront.search.final_cost import FinalCost
from parefront.search.trial_attributes import MetricValues

_MAX_FINALIST_COUNT = 10
_MAX_INFEASIBLE_FINALIST_COUNT = 3
_TRIAL_TIMING_NOISE = 1.5  # The factor by which a few calls on other inputs can misjudge a speed.
_MAX_FALLBACK_SLOWDOWN = 3  # A slower fallback is a finalist only if the budget allows.
_MAX_VIOLATION = 1e9  # JSON cannot store infinity.


@dataclass(frozen=True, eq=False)
class _RankedTrial:
    record: Record
    estimates: MetricEstimates
    metrics: MetricValues
    total_violation: float


class TrialRanking:
    def __init__(
        self,
        objectives: dict[str, bool],
        requirements: list[Requirement],
        tolerances: Sequence[Requirement] = (),
    ) -> None:
        self._tolerances = tolerances
        self._objectives = objectives
        self._requirements = requirements
        self._required_names = {*objectives, *(requirement.metric for requirement in requirements)}
        self._trials: dict[str, _RankedTrial] = {}
        self._original_estimates: MetricEstimates = {}

    def add_record(self, record: Record) -> MetricValues | None:
        """Rank `record` and return its metric values, unless it has failed or lacks a required metric."""
        self._trials.pop(record.name, None)
        if record.status == "failed":
            return None
        estimates = self._align_latency(record)
        if not self._required_names <= estimates.keys():
            return None
        metrics = get_point_estimates(estimates)
        total_violation = sum(self.compute_violations(metrics).values())
        self._trials[record.name] = _RankedTrial(record, estimates, metrics, total_violation)
        return metrics

    def get_metrics(self, name: str) -> MetricValues | None:
        """Return the metric values of the trial `name`, or None if it is not ranked."""
        return self._trials[name].metrics if name in self._trials else None

    def _align_latency(self, record: Record) -> MetricEstimates:
        """Scale by the paired speed-up to the first trial's original, which cancels the machine's drift."""
        estimates = compute_metrics(record)
        if not self._original_estimates:
            speedup = estimates["speedup"].value
            paired_latency_s = estimates["latency_s"].value * speedup
            self._original_estimates = {
                "latency_s": Estimate(record.scalar_metrics.get("original_latency_s", paired_latency_s)),
                "throughput": Estimate(estimates["throughput"].value / speedup),
            }
        return rescale_to_original(estimates, self._original_estimates)

    def get_requirements(self, metrics: MetricValues) -> list[Requirement]:
        """Return the study's requirements, and the degradation limits of the other `metrics`."""
        return self._requirements + get_degradation_limits(metrics, self._requirements)

    def compute_violations(self, metrics: MetricValues) -> dict[str, float]:
        """Return the relative violation of each requirement.

        Trials have few samples, so this uses their point estimates and not their wide intervals.
        """
        estimates = _to_estimates(metrics)
        return {
            str(requirement): min(requirement.compute_violation(estimates), _MAX_VIOLATION)
            for requirement in self.get_requirements(metrics)
        }

    def select_finalists(
        self,
        failed_names: Collection[str],
        cost: FinalCost,
        max_duration_s: float,
        promoted_names: Collection[str] = (),
    ) -> list[Record]:
        """Return the contenders, `promoted_names`, and as much of the front as fits in `max_duration_s`.

        If no trial is feasible, select among those with the smallest violations.
        """
        eligible = [trial for name, trial in self._trials.items() if name not in failed_names]
        contenders = self._select_contenders([trial for trial in eligible if not trial.total_violation])
        contenders += [
            trial for trial in eligible if trial.record.name in promoted_names and trial not in contenders
        ]
        finalists = list(dict.fromkeys([*contenders, *self._select_feasible_front(eligible)]))
        if not finalists:
            by_violation = sorted(eligible, key=lambda trial: trial.total_violation)
            finalists = list(reversed(by_violation[:_MAX_INFEASIBLE_FINALIST_COUNT]))
        while len(finalists) > max(len(contenders), 1):
            duration_s = cost.estimate_duration([trial.record for trial in finalists])
            if len(finalists) <= _MAX_FINALIST_COUNT and duration_s <= max_duration_s:
                break
            del finalists[self._find_most_redundant(finalists, len(contenders))]
        return sorted((trial.record for trial in finalists), key=lambda record: record.name)

    def list_contenders(self) -> list[Record]:
        """Return the records of the trials that may be the recommendation."""
        feasible = [trial for trial in self._trials.values() if not trial.total_violation]
        return [trial.record for trial in self._select_contenders(feasible)]

    def _select_contenders(self, feasible: list[_RankedTrial]) -> list[_RankedTrial]:
        """Return the trials that are finalists whatever the budget, since each may be the recommendation.

        They are the leader by point estimates; the fastest whose confidence bounds violate the limits least,
        in case the leader fails on held-out inputs; and the next trial within the noise of a trial's timing.
        """
        points = [_to_estimates(trial.metrics) for trial in feasible]
        selection = select_best(points, self._objectives, self._requirements, self._tolerances)
        if selection is None:
            return []
        contenders = [feasible[selection.index]]
        if not (speed_metric := selection.speed_metric):
            return contenders
        by_speed = sorted(feasible, key=lambda trial: -get_speed(trial.estimates, speed_metric))
        quality_limits = [limit for limit in selection.limits if get_metric(limit.metric).is_quality]
        leading_speed = get_speed(contenders[0].estimates, speed_metric)
        fallbacks = [
            trial
            for trial in by_speed
            if get_speed(trial.estimates, speed_metric) >= leading_speed / _MAX_FALLBACK_SLOWDOWN
        ]
        contenders.append(
            min(
                fallbacks,
                key=lambda trial: sum(limit.compute_violation(trial.estimates) for limit in quality_limits),
            )
        )
        min_speed = leading_speed / _TRIAL_TIMING_NOISE
        contenders += [
            trial
            for trial in by_speed
            if trial not in contenders
            and get_speed(trial.estimates, speed_metric) >= min_speed
            and meets_requirements(_to_estimates(trial.metrics), selection.limits)
        ][:1]
        return list(dict.fromkeys(contenders))

    def _select_feasible_front(self, trials: list[_RankedTrial]) -> list[_RankedTrial]:
        feasible = [trial for trial in trials if not trial.total_violation]
        pareto_mask = get_pareto_mask([_to_estimates(trial.metrics) for trial in feasible], self._objectives)
        return [trial for trial, is_on_front in zip(feasible, pareto_mask, strict=True) if is_on_front]

    def _find_most_redundant(self, trials: list[_RankedTrial], start_index: int) -> int:
        """Return the index, from `start_index`, of the trial that another comes closest to matching."""
        utilities = -np.array([get_cost_vector(trial.metrics, self._objectives) for trial in trials])
        utilities /= np.ptp(utilities, axis=0).clip(1e-9)
        advantages = (utilities[:, None] - utilities[None]).max(-1)  # of the row's trial over the column's
        np.fill_diagonal(advantages, np.inf)
        return start_index + int(advantages[start_index:].min(1).argmin())


def _to_estimates(metrics: MetricValues) -> dict[str, Estimate]:
    return {name: Estimate(value) for name, value in metrics.items()}
