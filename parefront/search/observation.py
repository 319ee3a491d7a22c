"""A finished Optuna trial, as the sampler reads it."""

from collections.abc import Mapping
from dataclasses import dataclass

from optuna.trial import FrozenTrial, TrialState

from parefront.results.objectives import get_pareto_mask
from parefront.results.statistics import Estimate
from parefront.search.space import SearchSpace
from parefront.search.trial_attributes import MetricValues, ProposalSource

_MIN_DURATION_S = 1e-6  # The surrogate takes the logarithm.


@dataclass(frozen=True, eq=False)
class Observation:
    trial: FrozenTrial
    recipe_key: str | None
    source: ProposalSource
    duration_s: float
    metrics: MetricValues  # with "seconds"; empty unless the trial is complete

    @property
    def has_failed(self) -> bool:
        return self.trial.state is TrialState.FAIL


def create_observation(trial: FrozenTrial, space: SearchSpace, objectives: Mapping[str, bool]) -> Observation:
    """Read the `TrialAttributes` of `trial`, and derive those that a plain Optuna objective does not set."""
    attributes = trial.user_attrs
    if "recipe_key" in attributes:
        recipe_key = attributes["recipe_key"]
    else:
        recipe_key = space.build_recipe(space.get_default_point() | trial.params).key
    if "seconds" in attributes:
        duration_s = attributes["seconds"]
    else:
        duration_s = max(trial.duration.total_seconds() if trial.duration else 0, _MIN_DURATION_S)
    metrics: MetricValues = {}
    if trial.values and "figures" in attributes:
        metrics = attributes["figures"]
    elif trial.values:
        metrics = dict(zip(objectives, trial.values, strict=True), seconds=duration_s)
    return Observation(trial, recipe_key, attributes.get("source", "model"), duration_s, metrics)


def select_front(observations: list[Observation], objectives: Mapping[str, bool]) -> list[Observation]:
    """Return the Pareto front of the feasible `observations`, or of all of them if none is feasible."""
    feasible = [
        observation
        for observation in observations
        if all(violation <= 0 for violation in observation.trial.constraints.values())
    ]
    eligible = feasible or observations
    points = [{name: Estimate(observation.metrics[name]) for name in objectives} for observation in eligible]
    pareto_mask = get_pareto_mask(points, objectives)
    return [
        observation for observation, is_on_front in zip(eligible, pareto_mask, strict=True) if is_on_front
    ]
