"""The part of a search that lives on a Dask worker."""

import getpass
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

import filelock

from parefront.core.hashing import compute_digest
from parefront.measure.job import Job
from parefront.measure.worker.requests import GetWorkerInfo
from parefront.measure.worker.session import WorkerSession

# Dask sets these for its own tasks. They would limit a model to one thread.
_DASK_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_")


class RemoteHost:
    """Owns a directory and a session, which are removed when Dask releases this object."""

    def __init__(self) -> None:
        from distributed import get_worker

        self._directory = Path(tempfile.mkdtemp(prefix="parefront-", dir=get_worker().local_directory))
        weakref.finalize(self, shutil.rmtree, self._directory, ignore_errors=True)

    def resolve_path(self, relative_path: Path) -> str:
        return str(self._directory / relative_path)

    def append_chunk(self, relative_path: Path, chunk: bytes) -> None:
        path = self._directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(chunk)

    def open_session(self, create_job: Callable[..., Job]) -> None:
        """Start a session and load its model. `create_job` takes the keyword `output_directory`."""
        job = create_job(output_directory=self._directory / "out")
        device_key = compute_digest([job.config.device, os.environ.get("CUDA_VISIBLE_DEVICES")])
        self._device_lock_path = Path(
            tempfile.gettempdir(), f"parefront-{getpass.getuser()}-{device_key}.lock"
        )
        with filelock.FileLock(self._device_lock_path):
            self._session = WorkerSession(job, unset_variables=_DASK_VARIABLES)
            weakref.finalize(self, self._session.close)
            self._session.send_request(GetWorkerInfo())

    def run_task[T](self, task: Callable[[WorkerSession], T]) -> T:
        """Run `task` with exclusive use of the device: even a concurrent build would distort a timing."""
        with filelock.FileLock(self._device_lock_path):
            return task(self._session)
