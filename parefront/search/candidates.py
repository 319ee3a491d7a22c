"""The candidate points that the surrogate ranks."""

import random
import warnings
from collections.abc import Iterator

import optuna
from optuna.trial import FrozenTrial, TrialState

from parefront.core.hashing import compute_digest
from parefront.search.hyperparameter import Point
from parefront.search.surrogate import Surrogate
from parefront.search.trial_attributes import get_directions

STARTUP_TRIAL_COUNT = 4  # finished trials that a model needs
_TPE_SAMPLE_COUNT = 6
_RANDOM_SAMPLE_COUNT = 60
_NEIGHBOUR_COUNT = 200
_PERTURBED_FRONT_COUNT = 3
_LOSS_WEIGHT_SIGMA = 0.7
_MUTATION_COUNTS = (0, 1, 1, 2)  # of global hyperparameters in one neighbour


class CandidateGenerator:
    """Samples global hyperparameters by TPE and at random, and per-group ones from the knapsack's fronts."""

    def __init__(self, surrogate: Surrogate) -> None:
        self._space = surrogate.space
        self._knapsack = surrogate.knapsack
        self._directions = get_directions(surrogate.objectives)
        self._global_distributions = {
            name: self._space.hyperparameters[name].distribution for name in self._space.global_names
        }

    def generate_candidates(
        self, front_points: list[Point], trials: list[FrozenTrial], rng: random.Random, seed: int
    ) -> list[Point]:
        """Return distinct points: new samples and neighbours of `front_points`. TPE models `trials`."""
        greedy_fronts = self._compute_greedy_fronts(rng)
        default_point = self._space.get_default_point()
        candidates = [
            default_point | global_values | _sample_group_values(greedy_fronts, rng)
            for global_values in self._iterate_global_values(trials, rng, seed)
        ]
        if front_points:
            candidates += [
                self._sample_neighbour(front_points, greedy_fronts, rng) for _ in range(_NEIGHBOUR_COUNT)
            ]
        points_by_key = {compute_digest(self._space.get_active_values(point)): point for point in candidates}
        return list(points_by_key.values())

    def _compute_greedy_fronts(self, rng: random.Random) -> list[list[Point]]:
        """Return the knapsack's front, and those for random weights on each method's losses."""
        fronts = [self._knapsack.compute_greedy_front()]
        for _ in range(_PERTURBED_FRONT_COUNT):
            weights = {key: rng.lognormvariate(0, _LOSS_WEIGHT_SIGMA) for key in self._knapsack.method_keys}
            fronts.append(self._knapsack.compute_greedy_front(weights))
        return fronts

    def _iterate_global_values(
        self, trials: list[FrozenTrial], rng: random.Random, seed: int
    ) -> Iterator[Point]:
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=STARTUP_TRIAL_COUNT, seed=seed, multivariate=False
            )
        study = optuna.create_study(directions=self._directions, sampler=sampler)
        if self._global_distributions:
            study.add_trials(trials)
        for _ in range(_TPE_SAMPLE_COUNT):
            trial = study.ask(self._global_distributions)
            study.tell(trial, state=TrialState.FAIL)
            yield {
                name: self._space.hyperparameters[name].normalize_value(value)
                for name, value in trial.params.items()
            }
        for _ in range(_RANDOM_SAMPLE_COUNT):
            yield self._space.sample_values(self._space.global_names, rng)

    def _sample_neighbour(
        self, front_points: list[Point], greedy_fronts: list[list[Point]], rng: random.Random
    ) -> Point:
        global_names = self._space.global_names
        mutation_count = min(rng.choice(_MUTATION_COUNTS), len(global_names))
        mutated_names = rng.sample(global_names, mutation_count)
        point = rng.choice(front_points) | self._space.sample_values(mutated_names, rng)
        if not mutated_names or rng.random() < 0.5:
            point |= _sample_group_values(greedy_fronts, rng)
        return point


def _sample_group_values(greedy_fronts: list[list[Point]], rng: random.Random) -> Point:
    return rng.choice(rng.choice(greedy_fronts))
