"""A search from start to finish: the sensitivity map, the trials, and the final measurement."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from parefront.core.errors import InputError
from parefront.core.progress import format_duration, report_progress
from parefront.measure.job import Job
from parefront.measure.record_migration import migrate_format_1_records
from parefront.measure.worker.errors import WorkerError, WorkerTimeoutError
from parefront.measure.worker.session import create_failure_record
from parefront.recipes.recipe import RecipeRequest, create_requests
from parefront.results.records import Record
from parefront.results.summary import compute_metrics
from parefront.search.budget import SearchBudget
from parefront.search.config import StudyConfig
from parefront.search.context import SearchContext
from parefront.search.executors.client import WorkerClient, check_recipe
from parefront.search.executors.pool import WorkerPool
from parefront.search.final_measurement import FinalMeasurement
from parefront.search.identity import StudyIdentity, create_identity, migrate_identity
from parefront.search.in_memory_study import InMemoryStudy, PendingTrial
from parefront.search.records import SearchRecords
from parefront.search.restored_trials import restore_trial
from parefront.search.sampler import ParetoSampler
from parefront.search.storage import SerializedIdentity, TrialStore, format_trial_name
from parefront.search.surrogate import Surrogate
from parefront.search.trial_attributes import MetricValues, TrialAttributes

logger = logging.getLogger(__name__)


class SearchRunner:
    def __init__(
        self, job: Job, pool: WorkerPool, study: StudyConfig, storage: str | None, start_time: float
    ) -> None:
        """Load the model on one worker, and restore the trials of an earlier command.

        Args:
            job: The model, its options and the output directory.
            pool: The workers that run the trials.
            study: The search space, objectives and limits.
            storage: The URL of the study's database, or None for a file in the output directory.
            start_time: The value of `time.monotonic()` from which the budget counts.
        """
        self._pool = pool
        self._context = pool.run_on_one(partial(SearchContext.create, study))
        self._trial_store = self._open_trial_store(job, storage)
        conditions = self._context.worker_info.conditions
        stored_records = pool.run_on_one(partial(migrate_format_1_records, job.output_directory, conditions))
        self._records = SearchRecords(job.output_directory, self._context, study.promote)
        self._records.restore_trials(stored_records, self._trial_store)
        self._budget = SearchBudget(study, start_time, self._trial_store, self._records)
        self._final_measurement = FinalMeasurement(self._context, self._records, self._budget, job.config)
        self._lock = threading.Lock()  # Each worker has a thread, and they share the study and the records.
        self._notes: list[str] = []

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys([*self._records.notes, *self._notes, *self._pool.notes]))

    def run(self) -> list[Record]:
        """Return the records of the original, of each trial, of the ablations and of the sensitivity map."""
        incomplete_trials = self._records.list_incomplete_trials()
        if incomplete_trials:
            self._pool.run_on_one(self._repeat_incomplete_trials)
        if len(self._trial_store.trials) < self._budget.max_trial_count:
            self._run_trials()
        trial_count = len(self._trial_store.trials)
        if not trial_count:
            raise InputError("The budget ran out before the first trial ended. Increase --budget.")
        if incomplete_trials or not self._final_measurement.is_up_to_date(trial_count):
            self._pool.run_on_one(partial(self._final_measurement.measure_finalists, trial_count=trial_count))
        self._pool.run_on_one(self._final_measurement.measure_ablations)
        return list(self._records.by_name.values())

    def _open_trial_store(self, job: Job, storage: str | None) -> TrialStore:
        identity = create_identity(job, self._context)

        def migrate_stored_identity(stored: SerializedIdentity) -> SerializedIdentity:
            task = partial(migrate_identity, StudyIdentity.from_dict(stored), identity)
            return self._pool.run_on_one(task).to_dict()

        return TrialStore(
            job.output_directory,
            storage,
            identity.to_dict(),
            self._context.objectives,
            migrate_stored_identity,
        )

    def _repeat_incomplete_trials(self, worker: WorkerClient) -> None:
        """Measure the trials that lack a metric again: the best one, and others while the budget allows."""
        with suppress(WorkerTimeoutError):
            self._measure_original(worker)
            for earlier_record in self._records.list_incomplete_trials():
                self._repeat_trial(worker, earlier_record)
                if not self._budget.can_repeat_trial():
                    return

    def _repeat_trial(self, worker: WorkerClient, earlier_record: Record) -> None:
        logger.info("Measuring %s again, for the new metrics", earlier_record.name)
        (request,) = create_requests({earlier_record.name: earlier_record.recipe})
        timeout_s = self._budget.compute_trial_timeout(request.recipes[0])
        plan = replace(self._final_measurement.trial_plan, timeout_s=timeout_s)
        _, record = worker.evaluate([request], plan, self._budget.remaining_s / 2)
        self._set_trial_status(record)
        if record.status == "failed":  # Its earlier measurement stays valid for the earlier criteria.
            self._notes.append(f"{record.name} was not measured again. {record.error}")
            return
        record.provenance = earlier_record.provenance
        self._records.ranking.add_record(record)
        self._records.save_record(record)

    def _run_trials(self) -> None:
        try:
            self._study = self._pool.run_on_one(self._prepare_study)
        except WorkerTimeoutError:
            logger.info("The budget ran out while the original was scored")
            return
        with report_progress("Searching") as update_progress:
            self._pool.run_on_all(partial(self._run_trial_loop, update_progress))

    def _measure_original(self, worker: WorkerClient) -> None:
        # With a time limit, all of the original's outputs come first, so that the time for trials is known.
        self._final_measurement.measure_original(
            worker, include_held_out=self._budget.has_time_limit, deadline=self._budget.deadline
        )

    def _prepare_study(self, worker: WorkerClient) -> InMemoryStudy:
        self._measure_original(worker)
        context = self._context
        knapsack = context.create_knapsack(self._get_or_measure_sensitivity(worker))
        surrogate = Surrogate(
            context.space, knapsack, context.objectives, self._records.ranking.get_requirements
        )
        sampler = ParetoSampler(
            surrogate, context.start_points, context.worker_info.conditions.seed, context.leading_point_count
        )
        records = self._records
        trials = [
            restore_trial(trial, records.by_name.get(format_trial_name(index)), context, records.ranking)
            for index, trial in enumerate(self._trial_store.trials)
        ]
        return InMemoryStudy(sampler, context.objectives, trials)

    def _get_or_measure_sensitivity(self, worker: WorkerClient) -> Record | None:
        stored_record = self._records.by_name.get("sensitivity")
        is_reusable = stored_record and self._trial_store.trials and self._context.is_mapped_by(stored_record)
        if not self._context.space.per_group_names or is_reusable:
            return stored_record
        logger.info("Mapping the sensitivity of each group of modules")
        try:
            record = self._context.measure_sensitivity(worker, self._budget.sensitivity_timeout_s)
        except (WorkerTimeoutError, WorkerError) as error:
            cause = str(error) or "Measuring one needs a longer --budget."
            self._notes.append(f"The search ran without a sensitivity map. {cause}")
            return stored_record
        self._records.save_record(record)
        return record

    def _run_trial_loop(self, update_progress: Callable[[float], None], worker: WorkerClient) -> None:
        """Run trials on `worker` until a limit is reached or the space is exhausted."""
        (original,) = worker.evaluate([], self._final_measurement.trial_plan)
        while pending_trial := self._start_trial(worker):
            record = None
            try:
                record, duration_s = self._evaluate_trial(worker, pending_trial, original)
            finally:
                if record is None:
                    with self._lock:
                        self._study.cancel_trial(pending_trial)
            if record is None:
                return
            with self._lock:
                self._store_trial(pending_trial, record, duration_s)
                elapsed_s = self._budget.elapsed_s
                update_progress(elapsed_s / (elapsed_s + self._budget.estimate_time_to_completion()))

    def _start_trial(self, worker: WorkerClient) -> PendingTrial | None:
        with self._lock:
            if not self._budget.can_start_trial(self._study.pending_count):
                return None
            pending_trial = self._study.ask(partial(check_recipe, worker))
            if pending_trial is None:
                self._notes.append("The search space is exhausted: each supported recipe was measured once.")
            return pending_trial

    def _evaluate_trial(
        self, worker: WorkerClient, pending_trial: PendingTrial, original: Record
    ) -> tuple[Record | None, float]:
        """Return the trial's record and duration. The record is None if the budget cut the trial short."""
        recipe = pending_trial.proposal.recipe
        with self._lock:
            plan = replace(
                self._final_measurement.trial_plan,
                timeout_s=self._budget.compute_trial_timeout(recipe),
                sample_divisor=2 if pending_trial.proposal.source == "sweep" else 1,
            )
            available_s = self._budget.compute_time_for_trials()
        request = RecipeRequest("trial", "study", [recipe])
        start_time = time.monotonic()
        record = None
        try:
            _, record = worker.evaluate([request], plan, available_s)
        except WorkerTimeoutError:
            # After half of its timeout a trial fails, or one that hangs would use every resume's budget too.
            if available_s >= plan.timeout_s / 2:
                cause = f"The trial was stopped after {available_s:.0f} s, when the budget ran out."
                record = create_failure_record(original, request, cause)
        return record, time.monotonic() - start_time

    def _store_trial(self, pending_trial: PendingTrial, record: Record, duration_s: float) -> None:
        record.name = format_trial_name(len(self._trial_store.trials))
        record.provenance.source = pending_trial.proposal.source
        record.provenance.seconds = duration_s
        record.provenance.elapsed_s = self._budget.elapsed_s
        self._set_trial_status(record)
        metrics = self._records.ranking.add_record(record)
        attributes = TrialAttributes(name=record.name, seconds=duration_s, figures=None)
        violations = {}
        if metrics:
            attributes["figures"] = metrics | {"seconds": duration_s}
            violations = self._records.ranking.compute_violations(metrics)
        self._trial_store.add_trial(self._study.tell(pending_trial, attributes, violations), record)
        self._records.save_record(record)
        self._log_trial(record, metrics)

    def _set_trial_status(self, record: Record) -> None:
        if record.status != "ok":
            return
        record.status = "stopped"  # Only a finalist is measured in full.
        if missing_metrics := self._context.required_metrics - compute_metrics(record).keys():
            record.status = "failed"
            record.error = f"The trial has no value for the metric {min(missing_metrics)}."

    def _log_trial(self, record: Record, metrics: MetricValues | None) -> None:
        if metrics:
            names = dict.fromkeys(["speedup", *self._context.objectives])
            result = ", ".join(f"{name} {metrics[name]:.3g}" for name in names)
        else:
            result = f"failed: {record.error}"
        time_left = format_duration(self._budget.estimate_time_to_completion())
        logger.info("%s: %s (about %s left)", record.name, result, time_left)
