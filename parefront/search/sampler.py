"""The Optuna sampler that proposes the next recipe."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import override

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from parefront.core.errors import InputError, UnsupportedError
from parefront.core.hashing import compute_digest
from parefront.recipes.recipe import Recipe
from parefront.search.candidates import STARTUP_TRIAL_COUNT, CandidateGenerator
from parefront.search.hyperparameter import ParameterValue, Point
from parefront.search.observation import Observation, create_observation, select_front
from parefront.search.start_points import StartEntry, create_start_points, get_base_point
from parefront.search.surrogate import MAX_FITTED_TRIALS, Surrogate
from parefront.search.sweeps import create_sweeps
from parefront.search.trial_attributes import ProposalSource

type RecipeChecker = Callable[[Recipe], object]  # raises UnsupportedError if the recipe cannot be built

# The user attribute of a trial that ended without measuring a recipe. The sampler ignores such a trial.
CANCELLED_ATTRIBUTE = "cancelled"
_FINISHED_STATES = (TrialState.COMPLETE, TrialState.FAIL, TrialState.PRUNED)
_MAP_STRENGTH_COUNT = 2  # for each family
_SWEEP_TIME_FRACTION = 0.2  # of the duration of all trials
_FALLBACK_SAMPLE_COUNT = 2000  # random points, after which the space counts as exhausted


class SpaceExhaustedError(Exception):
    """Every supported recipe in the search space already has a trial."""


@dataclass(frozen=True)
class Proposal:
    point: Point
    recipe: Recipe
    source: ProposalSource


class ParetoSampler(optuna.samplers.BaseSampler):
    """Proposes each recipe of a search space at most once.

    The leading start points come first, then each family alone at two strengths, and then the other start
    points and the predicted front. After that the surrogate selects among sampled candidates and the
    neighbours of the front, interleaved with further single-family sweeps.

    A proposal depends only on the finished and the running trials, so a resumed search repeats the trial
    that was interrupted. The sampler is not thread-safe: calls of `ask`, `suggest_recipe` and `tell` must
    not overlap.

    Example:
        sampler = ParetoSampler(surrogate, start_entries=[], seed=0)
        study = optuna.create_study(directions=["minimize", "minimize"], sampler=sampler)
        study.optimize(lambda trial: measure(sampler.suggest_recipe(trial).recipe), n_trials=20)

    Args:
        surrogate: The model of the trials, with the search space and the study's objectives in their order.
        start_entries: The values to try first, as in a study's `start`.
        seed: The seed of all random draws.
        leading_point_count: The number of start points that precede the families.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        start_entries: Sequence[StartEntry],
        seed: int,
        leading_point_count: int = 1,
    ) -> None:
        self._leading_point_count = leading_point_count
        self._surrogate = surrogate
        self._space = surrogate.space
        self._seed = seed
        self._distributions = {
            name: hyperparameter.distribution for name, hyperparameter in self._space.hyperparameters.items()
        }
        self._sweeps = create_sweeps(self._space, get_base_point(self._space, start_entries))
        self._start_points = create_start_points(self._space, surrogate.knapsack, start_entries)
        self._candidate_generator = CandidateGenerator(surrogate)
        self._independent_sampler = optuna.samplers.RandomSampler(seed % 2**32)
        self._pending_proposals: dict[int, Proposal] = {}  # by trial number
        self._unsupported_keys: set[str] = set()
        self._last_unsupported_error: UnsupportedError | None = None

    @property
    def pending_count(self) -> int:
        """The number of running trials that have a proposal."""
        return len(self._pending_proposals)

    def suggest_recipe(self, trial: optuna.Trial, check_recipe: RecipeChecker | None = None) -> Proposal:
        """Return the proposal for `trial`, and record its active hyperparameters as the trial's parameters.

        Args:
            trial: A running trial of a study that uses this sampler.
            check_recipe: Raises UnsupportedError for a recipe to skip. Such a recipe costs no trial.

        Raises:
            SpaceExhaustedError: No supported recipe is left.
            InputError: `check_recipe` rejected every recipe in the space.
        """
        try:
            proposal = self._get_or_create_proposal(trial.study, trial.number, check_recipe)
        except BaseException:
            trial.set_user_attr(CANCELLED_ATTRIBUTE, True)
            raise
        for name in self._space.get_active_values(proposal.point):
            self._space.hyperparameters[name].suggest_value(trial, name)
        trial.set_user_attr("recipe_key", proposal.recipe.key)
        trial.set_user_attr("source", proposal.source)
        return proposal

    @override
    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._distributions

    @override
    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Point:
        point = self._get_or_create_proposal(study, trial.number).point
        return {name: point[name] for name in search_space}

    @override
    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> ParameterValue:
        """Sample a parameter outside the search space at random."""
        value: ParameterValue = self._independent_sampler.sample_independent(
            study, trial, param_name, param_distribution
        )
        return value

    @override
    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._pending_proposals.pop(trial.number, None)

    def _get_or_create_proposal(
        self, study: optuna.Study, trial_number: int, check_recipe: RecipeChecker | None = None
    ) -> Proposal:
        if trial_number not in self._pending_proposals:
            observations = [
                create_observation(trial, self._space, self._surrogate.objectives)
                for trial in study.get_trials(deepcopy=False, states=_FINISHED_STATES)
                if CANCELLED_ATTRIBUTE not in trial.user_attrs
            ]
            self._pending_proposals[trial_number] = self._create_proposal(observations, check_recipe)
        return self._pending_proposals[trial_number]

    def _create_proposal(
        self, observations: list[Observation], check_recipe: RecipeChecker | None
    ) -> Proposal:
        attempted_keys = {observation.recipe_key for observation in observations}
        attempted_keys |= {proposal.recipe.key for proposal in self._pending_proposals.values()}
        for source, point in self._iterate_points(observations):
            recipe = self._space.build_recipe(point)
            if recipe.key not in attempted_keys and self._is_supported(recipe, check_recipe):
                return Proposal(point, recipe, source)
        if self._last_unsupported_error and not attempted_keys:
            raise InputError(
                f"No recipe of this study can be built. For example: {self._last_unsupported_error}"
            )
        raise SpaceExhaustedError("Every supported recipe in the search space already has a trial.")

    def _is_supported(self, recipe: Recipe, check_recipe: RecipeChecker | None) -> bool:
        if recipe.key in self._unsupported_keys:
            return False
        try:
            if check_recipe:
                check_recipe(recipe)
        except UnsupportedError as error:
            self._last_unsupported_error = error
            self._unsupported_keys.add(recipe.key)
            return False
        return True

    def _iterate_points(self, observations: list[Observation]) -> Iterator[tuple[ProposalSource, Point]]:
        """Yield points in order of preference, including those that already have a trial."""
        yield from (("start", point) for point in self._start_points[: self._leading_point_count])
        yield from (("sweep", point) for point in self._iterate_map_points(observations))
        yield from (("start", point) for point in self._start_points[self._leading_point_count :])
        if _is_sweep_due(observations):
            for points in itertools.zip_longest(*self._sweeps.values()):
                yield from (("sweep", point) for point in points if point)
        seed = int(compute_digest([self._seed, len(observations) + self.pending_count])[:8], 16)
        rng = random.Random(seed)
        yield from (("model", point) for point in self._rank_candidates(observations, rng, seed))
        for _ in range(_FALLBACK_SAMPLE_COUNT):
            yield "model", self._space.sample_values(self._space.hyperparameters, rng)

    def _iterate_map_points(self, observations: list[Observation]) -> Iterator[Point]:
        """Yield the first points of each family in turn. The next one replaces a point that has no result."""
        failed_keys = {observation.recipe_key for observation in observations if observation.has_failed}
        iterators = [iter(points) for points in self._sweeps.values()]
        for points in iterators * _MAP_STRENGTH_COUNT:
            for point in points:
                yield point
                key = self._space.build_recipe(point).key
                if key not in failed_keys and key not in self._unsupported_keys:
                    break

    def _rank_candidates(self, observations: list[Observation], rng: random.Random, seed: int) -> list[Point]:
        completed = [observation for observation in observations if observation.metrics]
        front = select_front(completed, self._surrogate.objectives)
        # The front and the newest trials represent all, so that a proposal costs no more as a study grows.
        training_set = list(dict.fromkeys([*front, *completed[-MAX_FITTED_TRIALS:]]))
        # A trial stores only its active hyperparameters.
        inactive_values = self._space.get_default_point()
        inactive_values |= self._surrogate.knapsack.create_uniform_point(None)

        front_points = [inactive_values | observation.trial.params for observation in front]
        training_trials = [observation.trial for observation in training_set]
        candidates = self._candidate_generator.generate_candidates(front_points, training_trials, rng, seed)
        if len(training_set) < STARTUP_TRIAL_COUNT:
            return candidates
        measured_points = [
            (inactive_values | observation.trial.params, observation.metrics) for observation in training_set
        ]
        pending_points = [proposal.point for proposal in self._pending_proposals.values()]
        return self._surrogate.rank_candidates(candidates, measured_points, pending_points, seed)


def _is_sweep_due(observations: list[Observation]) -> bool:
    total_s = sum(observation.duration_s for observation in observations)
    sweep_s = sum(observation.duration_s for observation in observations if observation.source == "sweep")
    return len(observations) >= STARTUP_TRIAL_COUNT and sweep_s < _SWEEP_TIME_FRACTION * total_s
