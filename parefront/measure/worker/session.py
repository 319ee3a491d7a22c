"""One model on one device: its worker, and recovery from crashes."""

import logging
import math
import tempfile
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from parefront.core.errors import InputError
from parefront.measure.job import Job
from parefront.measure.output_directory import get_scratch_directory
from parefront.measure.plan import EvaluationPlan, WorkerInfo
from parefront.measure.worker.errors import MetricTimeoutError, WorkerError, WorkerTimeoutError
from parefront.measure.worker.process import WorkerProcess
from parefront.measure.worker.requests import (
    GetWorkerInfo,
    LoadJob,
    MeasureAndReleaseVariants,
    MeasureVariants,
    WorkerRequest,
)
from parefront.results.records import Record

if TYPE_CHECKING:
    from parefront.recipes.recipe import RecipeRequest

logger = logging.getLogger(__name__)


class WorkerSession:
    """Starts a worker at once, so that its imports overlap the caller's. The first request loads the model.

    Args:
        job: The model and its options.
        unset_variables: The environment variables that the worker does not inherit.
    """

    def __init__(self, job: Job, unset_variables: tuple[str, ...] = ()) -> None:
        self.job = job
        self._unset_variables = unset_variables
        self._worker = WorkerProcess(unset_variables)
        self._is_loaded = False
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        self._worker.stop()

    @cached_property
    def info(self) -> WorkerInfo:
        return self.send_request(GetWorkerInfo())

    def send_request[T](self, request: WorkerRequest[T], timeout_s: float | None = None) -> T:
        """Return the result of `request`. A dead worker is restarted first, outside `timeout_s`."""
        if self._is_closed:
            raise InputError(f"{type(request).__name__} was sent to a closed worker session.")
        if not self._worker.is_alive:
            self._worker.stop()
            self._worker = WorkerProcess(self._unset_variables)
            self._is_loaded = False
        if not self._is_loaded:
            self._load_job()
        deadline = math.inf if timeout_s is None else time.monotonic() + timeout_s
        return self._worker.send_request(request, deadline, self.job.metric_timeout_s)

    def evaluate(
        self,
        requests: list[RecipeRequest],
        plan: EvaluationPlan,
        timeout_s: float = math.inf,
        on_measured: Callable[[list[Record]], None] | None = None,
    ) -> list[Record]:
        """Return the original's record, and then one for each request.

        After a crash, or after `plan.timeout_s` for each request, every request is retried alone. One that
        fails again gets a record with the error.

        Args:
            requests: The variants to build.
            plan: What to measure.
            timeout_s: The limit of each attempt, after which WorkerTimeoutError is raised.
            on_measured: Receives the records while their variants are still loaded, so that it can save
                them. It must ask for `ReleaseVariants`.
        """
        plan_timeout_s = plan.timeout_s * len(requests) if requests else math.inf
        worker_request = (
            MeasureVariants(requests, plan) if on_measured else MeasureAndReleaseVariants(requests, plan)
        )
        try:
            records = self.send_request(worker_request, min(plan_timeout_s, timeout_s))
        except (WorkerError, MetricTimeoutError, WorkerTimeoutError) as error:
            if isinstance(error, WorkerTimeoutError) and timeout_s < plan_timeout_s:
                raise
            if not requests:
                error_type = InputError if isinstance(error, MetricTimeoutError) else WorkerError
                raise error_type(f"The original could not be measured. {error}") from None
            self._worker.stop()  # A failed kernel can leave the device unusable.
            if len(requests) > 1:
                results = [self.evaluate([request], plan, timeout_s, on_measured) for request in requests]
                return [results[-1][0], *(variant_record for _, variant_record in results)]
            cause = str(error) or (
                f"The evaluation was stopped after {plan_timeout_s:.0f} s. Raise `timeout` in the study."
            )
            (original,) = self.evaluate([], plan, on_measured=on_measured)
            return [original, create_failure_record(original, requests[0], cause)]
        if on_measured:
            on_measured(records)
        return records

    def _load_job(self) -> None:
        logger.info("Loading the model")
        scratch_directory = get_scratch_directory(self.job.output_directory)
        scratch_directory.mkdir(parents=True, exist_ok=True)
        try:
            self._worker.send_request(LoadJob(self.job, Path(tempfile.mkdtemp(dir=scratch_directory))))
        except WorkerError as error:
            raise WorkerError(f"The model or its data did not load. {error}") from None
        self._is_loaded = True


def create_failure_record(original: Record, request: RecipeRequest, cause: str) -> Record:
    """Return the record of `request`, which failed with `cause` under the conditions of `original`."""
    return Record(
        name=request.name,
        recipe=request.recipes[0].to_spec(),
        status="failed",
        error=cause,
        conditions=original.conditions,
        provenance=original.provenance.model_copy(deep=True),
        split=original.split,
        scalar_metrics={"failure_rate": 1},
    )
