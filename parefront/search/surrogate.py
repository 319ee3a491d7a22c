"""The model of the finished trials, which ranks candidates by expected hypervolume improvement."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import moocore
import numpy as np

from parefront.results.objectives import Requirement, scale_metric
from parefront.search.hyperparameter import Point
from parefront.search.knapsack import Knapsack
from parefront.search.space import SearchSpace
from parefront.search.trial_attributes import MetricValues

MAX_FITTED_TRIALS = 120  # the newest ones: fitting takes cubic time
_POSTERIOR_SAMPLE_COUNT = 8


@dataclass(frozen=True)
class _Constraints:
    """Requirements on arrays whose last axis holds the scaled values of `metric_names`."""

    requirements: list[Requirement]
    metric_names: list[str]

    def get_feasible_mask(self, rows: np.ndarray) -> np.ndarray:
        is_feasible = np.ones(rows.shape[:-1], dtype=bool)
        for requirement in self.requirements:
            values = rows[..., self.metric_names.index(requirement.metric)]
            limit = scale_metric(requirement.metric, requirement.limit)
            is_feasible &= values <= limit if requirement.is_upper_bound else values >= limit
        return is_feasible


@dataclass(frozen=True)
class Surrogate:
    """A Gaussian process for each metric.

    The per-group hyperparameters enter only through the knapsack's sums. So the model corrects the
    sensitivity map, and has few inputs however many modules there are.
    """

    space: SearchSpace
    knapsack: Knapsack
    objectives: dict[str, bool]  # whether each is maximized
    get_requirements: Callable[[MetricValues], list[Requirement]]  # for a trial with these metrics

    def rank_candidates(
        self,
        candidates: list[Point],
        trials: Sequence[tuple[Point, MetricValues]],
        pending_points: list[Point],
        seed: int,
    ) -> list[Point]:
        """Sort `candidates` by their expected hypervolume improvement, relative to their expected duration.

        Those that probably violate a requirement come last: the model is least certain about degraded
        recipes, and would keep exploring them. Those with no expected improvement are sorted by their
        optimistic distance to the front.
        """
        trial_points = [point for point, _ in trials]
        trial_metrics = [metrics for _, metrics in trials]
        requirements = self.get_requirements(trial_metrics[0])
        required_names = [requirement.metric for requirement in requirements]
        metric_names = list(dict.fromkeys([*self.objectives, *required_names]))
        constraints = _Constraints(requirements, metric_names)

        # The columns of the targets are the objectives, the other required metrics, and the log duration.
        targets = np.array([_compute_targets(metrics, metric_names) for metrics in trial_metrics])
        features = np.array(
            [self._compute_features(point) for point in [*trial_points, *pending_points, *candidates]]
        )
        features = (features - features.min(0)) / np.ptp(features, axis=0).clip(1e-9)
        means, deviations = np.stack([_predict_target(features, column) for column in targets.T], -1)
        pending_means, means = np.split(means, [len(pending_points)])
        deviations = deviations[len(pending_points) :]

        # A pending trial counts as finished with its predicted mean.
        outcomes = np.concatenate([targets, pending_means])
        outcome_costs = self._to_costs(outcomes)
        feasible_costs = outcome_costs[constraints.get_feasible_mask(outcomes)]
        bounding_costs = feasible_costs if len(feasible_costs) > 1 else outcome_costs
        reference_point = bounding_costs.max(0) + np.ptp(bounding_costs, axis=0).clip(0.5) / 2
        front = moocore.filter_dominated(np.vstack([feasible_costs, reference_point]))

        noise = np.random.default_rng(seed).standard_normal((_POSTERIOR_SAMPLE_COUNT, 1, targets.shape[1]))
        samples = means + deviations * noise
        improvements = _compute_improvements(
            self._to_costs(samples), constraints.get_feasible_mask(samples), front, reference_point
        )
        log_durations = means[:, -1]
        acquisition_values = improvements.mean(0) / np.exp(log_durations / 2)

        optimistic_costs = self._to_costs(means) - deviations[:, : len(self.objectives)]
        cost_ranges = reference_point - bounding_costs.min(0)
        front_distances = ((optimistic_costs[:, None] - front) / cost_ranges).min(-1).max(-1)
        order = np.lexsort((front_distances, -acquisition_values, ~constraints.get_feasible_mask(means)))
        return [candidates[index] for index in order]

    def _to_costs(self, targets: np.ndarray) -> np.ndarray:
        """Return the objective columns of `targets`, negated where the objective is maximized."""
        signs = np.array([-1 if maximize else 1 for maximize in self.objectives.values()])
        costs: np.ndarray = targets[..., : len(signs)] * signs
        return costs

    def _compute_features(self, point: Point) -> list[float]:
        active_values = self.space.get_active_values(point)
        features: list[float] = []
        for name in self.space.global_names:
            hyperparameter = self.space.hyperparameters[name]
            is_active = name in active_values
            if hyperparameter.choice:
                choices = hyperparameter.list_values()
                one_hot_choices = choices[:1] if len(choices) == 2 else choices
                features += [is_active and active_values[name] == choice for choice in one_hot_choices]
            else:
                features.append(hyperparameter.compute_fraction(active_values[name]) if is_active else 0)
        prediction = self.knapsack.predict_effect(active_values)
        return [*features, np.log(prediction.loss + 1e-5), *prediction.gains_by_method.values()]


def _compute_targets(metrics: MetricValues, metric_names: list[str]) -> list[float]:
    return [*(scale_metric(name, metrics[name]) for name in metric_names), np.log(metrics["seconds"])]


def _compute_improvements(
    costs: np.ndarray, is_feasible: np.ndarray, front: np.ndarray, reference_point: np.ndarray
) -> np.ndarray:
    """Return the hypervolume that each feasible cost vector in `costs` adds to `front`, and 0 for others."""
    front_volume = moocore.hypervolume(front, ref=reference_point)
    is_dominated = (front <= costs[..., None, :]).all(-1).any(-1)
    improvements = np.zeros(is_feasible.shape)
    for index in zip(*(is_feasible & ~is_dominated).nonzero(), strict=True):
        volume = moocore.hypervolume(np.vstack([front, costs[index]]), ref=reference_point)
        improvements[index] = volume - front_volume
    return improvements


def _predict_target(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Fit `targets` on the first rows of `features`. Return the mean and standard deviation at the others."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern, WhiteKernel

    smooth_kernel = ConstantKernel(0.5, (0.02, 5)) * Matern(np.ones(features.shape[1]), (0.3, 20), nu=2.5)
    linear_kernel = ConstantKernel(0.5, "fixed") * DotProduct(1, "fixed")
    noise_kernel = WhiteKernel(0.01, (1e-3, 0.3))
    regressor = GaussianProcessRegressor(smooth_kernel + linear_kernel + noise_kernel, normalize_y=True)
    training_features, query_features = np.split(features, [len(targets)])
    with warnings.catch_warnings(action="ignore"):
        regressor.fit(training_features[-MAX_FITTED_TRIALS:], targets[-MAX_FITTED_TRIALS:])
        return np.array(regressor.predict(query_features, return_std=True))
