"""The output directory of a job. It may contain the user's files too, so the job's have reserved names."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from parefront.core.errors import InputError
from parefront.core.filesystem import PARTIAL_SUFFIX
from parefront.core.logs import log_to_file

LOCK_FILE_NAME = ".parefront.lock"
_WRITTEN_DIRECTORIES = (".", "recipes", "outputs", "records/*", "cache/*")


def get_cache_directory(output_directory: Path) -> Path:
    return output_directory / "cache"


def get_scratch_directory(output_directory: Path) -> Path:
    return get_cache_directory(output_directory) / "parefront-scratch"


@contextmanager
def open_output_directory(output_directory: Path) -> Iterator[None]:
    """Lock the directory for one job, start its log, and remove the partial files of a killed job."""
    scratch_directory = get_scratch_directory(output_directory)
    with ExitStack() as cleanup:
        try:
            output_directory.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(filelock.FileLock(output_directory / LOCK_FILE_NAME, timeout=0))
            cleanup.enter_context(log_to_file(output_directory))
            shutil.rmtree(scratch_directory, ignore_errors=True)
            scratch_directory.mkdir(parents=True, exist_ok=True)
        except filelock.Timeout:
            raise InputError(
                f"Another job is using {output_directory}. Wait for it to finish, or pass another --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"{output_directory} cannot be the output directory: {error.strerror}. Pass another --out."
            ) from None
        cleanup.callback(shutil.rmtree, scratch_directory, ignore_errors=True)
        for pattern in _WRITTEN_DIRECTORIES:
            for partial_path in output_directory.glob(f"{pattern}/.*{PARTIAL_SUFFIX}"):
                partial_path.unlink()
        yield
