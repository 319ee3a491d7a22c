"""The workers of one search, which may join and leave while it runs."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from parefront.core.errors import InputError
from parefront.measure.job import Job
from parefront.measure.worker.session import WorkerSession
from parefront.results.conditions import Conditions
from parefront.search.executors.client import WorkerClient, WorkerLostError

logger = logging.getLogger(__name__)

type WorkerDiscoverer = Callable[[], dict[str, WorkerClient]]  # those new since the last call, by name

_WORKER_TIMEOUT_S = 1800  # A batch system may keep a worker queued.
_IDLE_POLL_INTERVAL_S = 0.5
_BUSY_POLL_INTERVAL_S = 2


class WorkerPool:
    """Runs tasks on workers of equal conditions, and repeats the task of a worker that is lost."""

    def __init__(self, discover_workers: WorkerDiscoverer) -> None:
        self._discover_workers = discover_workers
        self._workers: dict[str, WorkerClient] = {}
        self._conditions: Conditions | None = None
        self.notes: list[str] = []

    def close(self) -> None:
        for worker in list(self._workers.values()):
            worker.close()

    def run_on_one[T](self, task: Callable[[WorkerClient], T]) -> T:
        """Run `task` on the first worker, or on the next if that one is lost."""
        while True:
            self._wait_for_worker()
            name, worker = next(iter(self._workers.items()))
            try:
                self._check_conditions(worker)
                return task(worker)
            except WorkerLostError as error:
                self._remove_worker(name, error)

    def run_on_all(self, task: Callable[[WorkerClient], None]) -> None:
        """Run `task` on every worker in parallel, until all return. If one is lost, the others rerun it."""
        results: queue.Queue[tuple[str, BaseException | None]] = queue.Queue()
        running_names: set[str] = set()
        finished_names: set[str] = set()

        def run_task(name: str, worker: WorkerClient) -> None:
            try:
                self._check_conditions(worker)
                task(worker)
                results.put((name, None))
            except BaseException as error:
                results.put((name, error))

        while True:
            if running_names:
                self._workers |= self._discover_workers()
            elif not finished_names:
                self._wait_for_worker()
            for name in self._workers.keys() - running_names - finished_names:
                running_names.add(name)
                threading.Thread(target=run_task, args=(name, self._workers[name]), daemon=True).start()
            if not running_names:
                return
            try:
                name, error = results.get(timeout=_BUSY_POLL_INTERVAL_S)
            except queue.Empty:
                continue
            running_names.remove(name)
            finished_names.add(name)
            if isinstance(error, WorkerLostError):
                self._remove_worker(name, error)
                finished_names.clear()
            elif error:
                raise error

    def _wait_for_worker(self) -> None:
        """Add the new workers, and wait until the pool has at least one."""
        self._workers |= self._discover_workers()
        if not self._workers:
            logger.info("Waiting for a worker")
        deadline = time.monotonic() + _WORKER_TIMEOUT_S
        while not self._workers:
            if time.monotonic() > deadline:
                raise InputError(
                    f"The cluster has had no usable worker for {_WORKER_TIMEOUT_S // 60} minutes. "
                    "Start a worker, and repeat the command to resume."
                )
            time.sleep(_IDLE_POLL_INTERVAL_S)
            self._workers |= self._discover_workers()

    def _check_conditions(self, worker: WorkerClient) -> None:
        """The first worker sets the conditions, so that different hardware never shares a front."""
        conditions = worker.info.conditions
        if self._conditions is None:
            self._conditions = conditions
        expected_values = self._conditions.to_dict()
        changed_keys = [
            key for key, value in conditions.to_dict().items() if value != expected_values.get(key)
        ]
        if changed_keys:
            raise WorkerLostError(
                f"its conditions differ from those of the first worker in {', '.join(changed_keys)}"
            )

    def _remove_worker(self, name: str, error: WorkerLostError) -> None:
        note = f"The worker {name} was removed from the search: {error}."
        self.notes.append(note)
        logger.warning(note)
        self._workers.pop(name).close()


def discover_local_workers(job: Job, first_session: WorkerSession) -> WorkerDiscoverer:
    """Return a function that discovers `first_session`, and then a session on each other GPU.

    With an explicit --device, it discovers only `first_session`.
    """

    def iterate_batches() -> Iterator[dict[str, WorkerClient]]:
        yield {"local": first_session}
        if not job.config.device:
            yield {device: _start_session(job, device) for device in first_session.info.other_devices}

    batches = iterate_batches()
    return lambda: next(batches, {})


def _start_session(job: Job, device: str) -> WorkerSession:
    return WorkerSession(replace(job, config=job.config.model_copy(update={"device": device})))
