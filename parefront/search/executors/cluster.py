"""Sessions on the workers of a Dask cluster, which share no disk with this process."""

import contextlib
import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from parefront.core.code_digest import find_imported_siblings
from parefront.core.errors import InputError
from parefront.core.redaction import redact_credentials
from parefront.measure.config import MetricSource
from parefront.measure.job import Job
from parefront.measure.plan import EvaluationPlan, WorkerInfo
from parefront.measure.worker.requests import GetWorkerInfo, WorkerRequest
from parefront.measure.worker.session import WorkerSession
from parefront.models.detection import get_model_name
from parefront.recipes.recipe import RecipeRequest
from parefront.results.records import Record
from parefront.search.executors.client import WorkerClient, WorkerLostError
from parefront.search.executors.remote_host import RemoteHost

if TYPE_CHECKING:
    from distributed import Client, Future

_CHUNK_BYTES = 8 * 2**20
_CONNECT_TIMEOUT_S = 15
_POLL_INTERVAL_S = 1


class DaskCluster:
    def __init__(self, address: str, job: Job) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError("--cluster needs an extra: pip install 'parefront[cluster]'.") from None
        try:
            self._client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except OSError, ValueError:
            raise InputError(
                f"No Dask scheduler responds at {redact_credentials(address)}. "
                "Start one with `dask scheduler`."
            ) from None
        self._job = job
        self._known_addresses: set[str] = set()

    def close(self) -> None:
        self._client.close()

    def discover_workers(self) -> dict[str, WorkerClient]:
        """Return the workers that have joined since the last call, by address."""
        new_addresses = _list_worker_addresses(self._client) - self._known_addresses
        self._known_addresses |= new_addresses
        return {
            address: _DaskWorkerClient(_DaskWorker(self._client, address), self._job)
            for address in sorted(new_addresses)
        }


class _DaskWorker:
    """Runs functions on the Dask worker at `address`."""

    def __init__(self, client: Client, address: str) -> None:
        self._client = client
        self.address = address

    def scatter_chunk(self, chunk: bytes) -> Future:
        return self._client.scatter(chunk, workers=[self.address], hash=False, direct=False)

    def submit_function(self, function: Callable[..., object], *arguments: object) -> Future:
        return self._client.submit(function, *arguments, workers=[self.address], pure=False)

    def call_function[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Return the result of `function`. Dask replaces each future in `arguments` with its value.

        This polls, because a task that is pinned to a worker never ends once that worker has left.
        """
        future = self.submit_function(function, *arguments)
        while self._is_connected():
            with contextlib.suppress(TimeoutError):
                try:
                    result: T = future.result(timeout=_POLL_INTERVAL_S)
                    return result
                except Exception:
                    if self._is_connected():
                        raise
        future.cancel()
        raise WorkerLostError("its connection to the cluster ended")

    def _is_connected(self) -> bool:
        return self.address in _list_worker_addresses(self._client)


class _JobUploader:
    """Copies the local files of a job to a `RemoteHost`."""

    def __init__(self, worker: _DaskWorker, host: Future) -> None:
        self._worker = worker
        self._host = host

    def upload_job(self, job: Job) -> Job:
        """Upload the data, the metric scripts and the model of `job`, and return it with the remote paths."""
        data = self._upload_if_local(job.config.data, "data")
        metrics = tuple(
            self._upload_metric(metric, f"metric-{index}") for index, metric in enumerate(job.config.metric)
        )
        model = self._upload_if_local(job.model, "model")
        return replace(
            job, model=model, config=job.config.model_copy(update={"data": data, "metric": metrics})
        )

    def _upload_metric(self, metric: MetricSource, remote_directory: str) -> MetricSource:
        """Upload the script of a metric written as FILE.py:FUNCTION, with the siblings that it imports."""
        if not isinstance(metric, str):
            return metric
        script_name, _, function_name = metric.rpartition(":")
        script = Path(script_name)
        if not (script_name.endswith(".py") and script.is_file()):
            return metric
        for sibling in find_imported_siblings(script):
            self._upload_file(script.resolve().parent / sibling, Path(remote_directory, sibling))
        return f"{self._upload_path(script, remote_directory)}:{function_name}"

    def _upload_if_local(self, source: object, remote_directory: str) -> object:
        """Return the remote path of a local file or directory. The worker downloads a hub name itself."""
        if isinstance(source, str | os.PathLike) and Path(source).exists():
            return self._upload_path(Path(source), remote_directory)
        return source

    def _upload_path(self, source: Path, remote_directory: str) -> str:
        """Upload a file, or a directory without its top-level hidden entries. Return the remote path."""
        destination = Path(remote_directory, source.name)
        if source.is_dir():
            for path in source.rglob("*"):
                relative_path = path.relative_to(source)
                if path.is_file() and not str(relative_path).startswith("."):
                    self._upload_file(path, destination / relative_path)
        else:
            self._upload_file(source, destination)
        return self._worker.call_function(RemoteHost.resolve_path, self._host, destination)

    def _upload_file(self, source: Path, destination: Path) -> None:
        append_chunk = partial(self._worker.call_function, RemoteHost.append_chunk, self._host, destination)
        append_chunk(b"")  # This creates the file even if it is empty, as __init__.py often is.
        with source.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                append_chunk(self._worker.scatter_chunk(chunk))


class _DaskWorkerClient:
    """The `WorkerClient` of a session on a Dask worker."""

    def __init__(self, worker: _DaskWorker, job: Job) -> None:
        self._worker = worker
        self._job = job
        # A future, so that Dask releases the RemoteHost however this process ends.
        self._host: Future | None = None

    @cached_property
    def info(self) -> WorkerInfo:
        return self.send_request(GetWorkerInfo())

    def send_request[T](self, request: WorkerRequest[T], timeout_s: float | None = None) -> T:
        result: T = self._run_task(partial(WorkerSession.send_request, request=request, timeout_s=timeout_s))
        return result

    def evaluate(
        self, requests: list[RecipeRequest], plan: EvaluationPlan, timeout_s: float = math.inf
    ) -> list[Record]:
        records = self._run_task(
            partial(WorkerSession.evaluate, requests=requests, plan=plan, timeout_s=timeout_s)
        )
        for record in records:  # The worker reported the paths of its copies.
            record.provenance.model = get_model_name(self._job.model)
            record.provenance.data = self._job.config.data
            record.provenance.worker = self._worker.address
        return records

    def close(self) -> None:
        self._host = None

    def _run_task[T](self, task: Callable[[WorkerSession], T]) -> T:
        if self._host is None:
            self._host = self._create_host()
        result: T = self._worker.call_function(RemoteHost.run_task, self._host, task)
        return result

    def _create_host(self) -> Future:
        host = self._worker.submit_function(RemoteHost)
        remote_job = _JobUploader(self._worker, host).upload_job(self._job)
        self._worker.call_function(RemoteHost.open_session, host, partial(replace, remote_job))
        return host


def _list_worker_addresses(client: Client) -> set[str]:
    try:
        return set(client.nthreads())
    except OSError, AttributeError, RuntimeError:
        raise InputError("The Dask scheduler no longer responds. Repeat the command to resume.") from None
