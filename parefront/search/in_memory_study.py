"""The Optuna study in which trials run. It lives in memory, so only finished trials reach the database."""

from collections.abc import Mapping
from dataclasses import dataclass

import optuna
from optuna.trial import FrozenTrial, TrialState

from parefront.search.sampler import (
    CANCELLED_ATTRIBUTE,
    ParetoSampler,
    Proposal,
    RecipeChecker,
    SpaceExhaustedError,
)
from parefront.search.trial_attributes import TrialAttributes, get_directions


@dataclass(frozen=True)
class PendingTrial:
    trial: optuna.Trial
    proposal: Proposal


class InMemoryStudy:
    """Runs Optuna's ask and tell with a `ParetoSampler`. Calls must not overlap."""

    def __init__(
        self, sampler: ParetoSampler, objectives: Mapping[str, bool], finished_trials: list[FrozenTrial]
    ) -> None:
        self._sampler = sampler
        self._objective_names = list(objectives)
        self._study = optuna.create_study(directions=get_directions(objectives), sampler=sampler)
        self._study.add_trials(finished_trials)

    @property
    def pending_count(self) -> int:
        return self._sampler.pending_count

    def ask(self, check_recipe: RecipeChecker | None = None) -> PendingTrial | None:
        """Start a trial with the next recipe that passes `check_recipe`. Return None if none is left."""
        trial = self._study.ask()
        try:
            return PendingTrial(trial, self._sampler.suggest_recipe(trial, check_recipe))
        except SpaceExhaustedError:
            self._cancel(trial)
            return None
        except BaseException:
            self._cancel(trial)
            raise

    def tell(
        self, pending_trial: PendingTrial, attributes: TrialAttributes, violations: Mapping[str, float]
    ) -> FrozenTrial:
        """Finish `pending_trial`, and return it for storage. It fails if `attributes` has no metrics.

        `violations` has the relative violation of each requirement, which is 0 where it is met.
        """
        trial = pending_trial.trial
        for key, value in attributes.items():
            trial.set_user_attr(key, value)
        for requirement, violation in violations.items():
            trial.set_constraint(requirement, violation)
        metrics = attributes.get("figures")
        if not metrics:
            return self._study.tell(trial, state=TrialState.FAIL)
        return self._study.tell(trial, [metrics[name] for name in self._objective_names])

    def cancel_trial(self, pending_trial: PendingTrial) -> None:
        """End `pending_trial` without a result, so that its recipe can be proposed again."""
        self._cancel(pending_trial.trial)

    def _cancel(self, trial: optuna.Trial) -> None:
        trial.set_user_attr(CANCELLED_ATTRIBUTE, True)
        self._study.tell(trial, state=TrialState.FAIL)
