"""The division of a search's time among the sensitivity map, the trials and the final measurement."""

import math
import statistics
import time

from parefront.recipes.recipe import Recipe
from parefront.results.records import Record
from parefront.search.config import StudyConfig
from parefront.search.final_cost import FinalCost
from parefront.search.records import SearchRecords
from parefront.search.storage import TrialStore

# The maximum fractions of the budget.
_SENSITIVITY_FRACTION = 0.25
_FINAL_MEASUREMENT_FRACTION = 0.27
_ABLATION_FRACTION = 0.15

_SHUTDOWN_S = 6  # to cancel a request, write the report and exit
_MIN_TRIAL_TIMEOUT_S = 600
_MIN_SAMPLE_FRACTION = 0.25


class SearchBudget:
    """The limits `budget`, `trials` and `timeout` of a study. Without a budget, time limits are infinite."""

    def __init__(
        self, study: StudyConfig, start_time: float, trial_store: TrialStore, records: SearchRecords
    ) -> None:
        """`start_time` is the value of `time.monotonic()` at the start of the command."""
        self._study = study
        self._start_time = start_time
        self._trial_store = trial_store
        self._records = records
        self._total_s = study.budget or math.inf
        self.deadline = start_time + self._total_s - _SHUTDOWN_S
        self.max_trial_count = study.trials or (math.inf if study.budget else 0)
        self.sensitivity_timeout_s = _SENSITIVITY_FRACTION * self._total_s
        self.final_cost = FinalCost()  # replaced once the original has been measured

    @property
    def has_time_limit(self) -> bool:
        return self._study.budget is not None

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._start_time

    @property
    def remaining_s(self) -> float:
        return self.deadline - time.monotonic()

    def can_repeat_trial(self) -> bool:
        """Return whether an earlier trial may be measured again. That takes at most half of the budget."""
        available_s = min(self.compute_time_for_trials(), self._total_s / 2 - self.elapsed_s)
        return available_s >= self._get_median_trial_duration()

    def can_start_trial(self, pending_count: int) -> bool:
        """Return whether the limits allow a trial of median duration beside `pending_count` running ones."""
        if len(self._trial_store.trials) + pending_count >= self.max_trial_count:
            return False
        return self.compute_time_for_trials() >= self._get_median_trial_duration()

    def compute_time_for_trials(self) -> float:
        """Return the remaining seconds, less those reserved for the final measurement and the ablations."""
        if not self.has_time_limit:
            return math.inf
        return self.remaining_s - self._estimate_final_duration() - self.estimate_ablation_duration()

    def estimate_ablation_duration(self) -> float:
        """Return the seconds to complete the ablation of any contender. An ablation costs as a sweep does."""
        contenders = self._records.ranking.list_contenders()
        count = max((len(self._records.list_missing_ablations(record)) for record in contenders), default=0)
        durations = self._trial_store.list_durations("sweep") or self._trial_store.list_durations() or [0]
        return min(count * statistics.median(durations), _ABLATION_FRACTION * self._total_s)

    def compute_trial_timeout(self, recipe: Recipe) -> float:
        """Return the seconds after which a trial of `recipe` counts as failed."""
        if self._study.timeout:
            return self._study.timeout
        training_s = sum(method.training_budget_s for method in recipe.apply)
        longest_trial_s = max(self._trial_store.list_durations(), default=0)
        return training_s + max(
            _MIN_TRIAL_TIMEOUT_S, 100 * self.final_cost.original_latency_s, 10 * longest_trial_s
        )

    def compute_sample_fraction(self, original_latency_s: float, calls_for_full_scoring: int) -> float:
        """Return the fraction of the default number of samples on which finalists are scored.

        It is below 1 for a budget shorter than `calls_for_full_scoring` calls of the original.
        """
        fraction = self._total_s / calls_for_full_scoring / original_latency_s
        return min(max(fraction, _MIN_SAMPLE_FRACTION), 1)

    def estimate_time_to_completion(self) -> float:
        """Return the expected seconds until the search ends."""
        duration_s = self.remaining_s
        if self._study.trials:
            remaining_trial_count = self._study.trials - len(self._trial_store.trials)
            trials_s = remaining_trial_count * self._get_median_trial_duration()
            duration_s = min(duration_s, trials_s + self._estimate_final_duration())
        return max(duration_s, 0)

    def select_finalists(self, max_duration_s: float = math.inf) -> list[Record]:
        """Return the finalists that fit in `max_duration_s` and in their fraction of the budget."""
        max_duration_s = min(max_duration_s, _FINAL_MEASUREMENT_FRACTION * self._total_s)
        return self._records.select_finalists(self.final_cost, max_duration_s)

    def _estimate_final_duration(self) -> float:
        return self.final_cost.estimate_duration(self.select_finalists())

    def _get_median_trial_duration(self) -> float:
        return statistics.median(self._trial_store.list_durations() or [0])
