"""The end of a search: the finalists on held-out inputs, and the ablations of the recommended recipe."""

import logging
import math
import time
from contextlib import suppress
from dataclasses import replace

from parefront.core.ownership import write_without_conflict
from parefront.measure.config import BenchmarkConfig
from parefront.measure.plan import EvaluationPlan
from parefront.measure.timer import MIN_ROUNDS
from parefront.measure.worker.errors import WorkerTimeoutError
from parefront.measure.worker.requests import EstimateLatency, PrefetchOutputs
from parefront.recipes.recipe import RecipeRequest, create_requests
from parefront.results.records import ORIGINAL, Record
from parefront.results.selection import select_best
from parefront.results.summary import compute_metrics, rescale_to_original
from parefront.search.budget import SearchBudget
from parefront.search.context import SearchContext
from parefront.search.executors.client import WorkerClient
from parefront.search.final_cost import FinalCost
from parefront.search.records import SearchRecords

logger = logging.getLogger(__name__)

_DURATION_TOLERANCE = 1.05  # The finalists' estimated duration may exceed the remaining time by this factor.
_SHORT_BUDGET_FRACTION = 0.9  # Of the finalists' default samples. Below it, trials score fewer too.


class FinalMeasurement:
    def __init__(
        self, context: SearchContext, records: SearchRecords, budget: SearchBudget, config: BenchmarkConfig
    ) -> None:
        self._context = context
        self._records = records
        self._budget = budget
        self._config = config
        self._plan = EvaluationPlan(
            job="search", recommendation_limits=[*context.requirements, *context.tolerances]
        )
        self._is_original_measured = False
        self.trial_plan = context.create_trial_plan(has_short_budget=False)  # `measure_original` updates it.

    def measure_original(
        self, worker: WorkerClient, include_held_out: bool, deadline: float = math.inf
    ) -> None:
        """Compute the original's outputs, and from them the budget's estimate of the final measurement."""
        if self._is_original_measured:
            return
        latency_s = worker.send_request(EstimateLatency(), deadline - time.monotonic())
        self._choose_plans(latency_s)
        request = PrefetchOutputs([self.trial_plan, self._plan])
        sample_counts = worker.send_request(request, deadline - time.monotonic())
        (search_record,) = worker.evaluate([], self.trial_plan, deadline - time.monotonic())
        # Held-out answers may be longer than the few that a trial times.
        latency_s = max(latency_s, compute_metrics(search_record)["latency_s"].value)
        self._budget.final_cost = FinalCost(latency_s)
        if self._plan.scores_after_timing:
            batch_count = math.ceil(
                sample_counts["held-out"] / self._context.worker_info.conditions.batch_size
            )
            sample_ratio = sample_counts["held-out"] / sample_counts["search"]
            self._budget.final_cost = FinalCost(
                latency_s, sample_ratio, max(batch_count - MIN_ROUNDS, 0) * latency_s
            )
            self._is_original_measured = True
        elif include_held_out:
            scoring_plan = replace(self._plan, timing="none")
            (held_out_record,) = worker.evaluate([], scoring_plan, deadline - time.monotonic())
            sample_ratio = _count_scores(held_out_record) / _count_scores(search_record)
            self._budget.final_cost = FinalCost(latency_s, sample_ratio)
            self._is_original_measured = True

    def _choose_plans(self, original_latency_s: float) -> None:
        """Scale the sample counts of the trials and the finalists to the budget."""
        info = self._context.worker_info
        fraction = self._budget.compute_sample_fraction(
            original_latency_s, info.defaults.calls_for_full_scoring
        )
        has_short_budget = fraction < _SHORT_BUDGET_FRACTION
        self.trial_plan = self._context.create_trial_plan(has_short_budget)
        scores_after_timing = has_short_budget and info.defaults.output_type == "image"
        if scores_after_timing:  # The timed rounds generate these images anyway.
            fraction = min(fraction + MIN_ROUNDS * info.conditions.batch_size / info.defaults.sample_count, 1)
        self._plan = replace(self._plan, sample_fraction=fraction, scores_after_timing=scores_after_timing)

    def is_up_to_date(self, trial_count: int) -> bool:
        """Return whether the stored final measurement is intact, and answers the current command."""
        original = self._records.by_name.get(ORIGINAL)
        if original is None or self._records.has_damaged_records or self._config.save_outputs:
            return False
        return (
            original.provenance.trials == trial_count
            and original.criteria == self._context.criteria
            and original.provenance.settings.get("samples") == self._config.samples
            and original.scores.keys() >= self._context.worker_info.definitions.keys()
            and all(self._records.by_name[name].status == "ok" for name in self._records.promoted_names)
        )

    def measure_finalists(self, worker: WorkerClient, trial_count: int) -> None:
        """Time the finalists in interleaved rounds, and score them on inputs that no trial used."""
        self.measure_original(worker, include_held_out=True)
        available_s = self._budget.remaining_s - self._budget.estimate_ablation_duration()
        finalists = self._budget.select_finalists(max(available_s, 0) * _DURATION_TOLERANCE)
        requests = create_requests({finalist.name: finalist.recipe for finalist in finalists})
        logger.info("Measuring %d finalists together, on held-out inputs", len(finalists))
        original, *final_records = worker.evaluate(
            requests, self._create_plan(finalists, requests, available_s)
        )
        self._save_finalists(finalists, final_records)
        self._save_original(original, trial_count)
        self._records.update_criteria()
        for request in requests:
            recipe_yaml = request.recipes[0].to_yaml()
            write_without_conflict(
                self._records.output_directory, f"recipes/{request.name}.yaml", recipe_yaml.encode()
            )

    def measure_ablations(self, worker: WorkerClient) -> None:
        """Measure the parts of the recommended recipe while time remains, except those already measured."""
        records = list(self._records.by_name.values())
        finalists = [
            record for record in records if record.status == "ok" and record.provenance.job == "search"
        ]
        points = [compute_metrics(record) for record in finalists]
        original = self._records.by_name[ORIGINAL]
        if original.conditions.has_varying_calls:  # As the report does.
            points = [rescale_to_original(point, compute_metrics(original)) for point in points]
        context = self._context
        selection = select_best(points, context.objectives, context.requirements, context.tolerances)
        if selection is None:
            return
        for request in create_requests(self._records.list_missing_ablations(finalists[selection.index])):
            available_s = self._budget.remaining_s
            if available_s <= 0:
                return
            logger.info("Ablating %s", request.name)
            plan = EvaluationPlan(
                job="ablation",
                split="search",
                timing="quick",
                sample_fraction=self.trial_plan.sample_fraction,
                sample_divisor=2,
                timeout_s=self._budget.compute_trial_timeout(request.recipes[0]),
            )
            with suppress(WorkerTimeoutError):
                _, record = worker.evaluate([request], plan, available_s)
                self._records.save_record(record)

    def _create_plan(
        self, finalists: list[Record], requests: list[RecipeRequest], available_s: float
    ) -> EvaluationPlan:
        # Each finalist's memory is measured after timing, with one more call.
        after_timing_s = sum(1 + compute_metrics(finalist)["latency_s"].value for finalist in finalists)
        if self._plan.scores_after_timing:
            final_cost = self._budget.final_cost
            after_timing_s += final_cost.original_scoring_s + after_timing_s * final_cost.sample_ratio
        trial_timeout_s = max(
            (self._budget.compute_trial_timeout(request.recipes[0]) for request in requests), default=math.inf
        )
        timeout_s = trial_timeout_s * self._budget.final_cost.sample_ratio + self._config.max_timing
        return replace(self._plan, budget_s=available_s - after_timing_s, timeout_s=timeout_s)

    def _save_finalists(self, finalists: list[Record], final_records: list[Record]) -> None:
        """Save `final_records`, and revert the finalists of an earlier measurement to their trial records."""
        trial_records = {finalist.name: finalist for finalist in finalists}
        for record in list(self._records.by_name.values()):
            if record.status == "ok" and record.trial_record and record.name not in trial_records:
                self._records.save_record(record.trial_record)
        for record in final_records:
            trial_record = trial_records[record.name]
            record.provenance.source = trial_record.provenance.source
            record.provenance.seconds = trial_record.provenance.seconds
            self._records.save_record(record.model_copy(update={"trial_record": trial_record}))

    def _save_original(self, original: Record, trial_count: int) -> None:
        """Save `original` with the totals of the search, which include the commands before a resume."""
        earlier_original = self._records.by_name.get(ORIGINAL)
        earlier_s = earlier_original.provenance.seconds if earlier_original else None
        original.provenance.trials = trial_count
        original.provenance.unmapped_families = self._context.describe_unmapped_families()
        original.provenance.seconds = (earlier_s or 0) + self._budget.elapsed_s
        self._records.save_record(original)


def _count_scores(record: Record) -> int:
    return sum(len(scores.values) for scores in record.scores.values())
