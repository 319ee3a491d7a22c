"""The cache of finished runs. A lookup does not import torch, which takes seconds."""

import contextlib
import importlib.util
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE
from pydantic import BaseModel, ValidationError

import parefront
from parefront.api.jobs import list_recipe_files
from parefront.core.errors import InputError
from parefront.core.filesystem import PathLike, write_text
from parefront.core.hashing import compute_digest
from parefront.core.plugins import list_entry_points
from parefront.core.yaml_io import read_yaml
from parefront.data.rows import resolve_data_path
from parefront.measure.job import Job
from parefront.measure.machine import get_machine_signature
from parefront.measure.output_directory import get_cache_directory
from parefront.models.detection import find_referenced_models, is_name_or_path
from parefront.results.records import Record


class RunOutcome(BaseModel):
    """What a run measured and saved."""

    records: list[Record]  # The original's record is first.
    saved_directories: dict[str, Path] = {}  # By variant name.


class _CacheEntry(BaseModel):
    outcome: RunOutcome
    saved_files_stamp: str


class RunCache:
    """The cache entry of one run, keyed by its arguments, the files they name, the code and the machine.

    A run is never cached if an input can change undetected: a live model or tokenizer, the user's own method
    or metric, or an additional model on the hub.
    """

    def __init__(
        self, job: Job, recipes: Sequence[object], save_directory: PathLike | None, ablate: bool
    ) -> None:
        key = _compute_key(job, recipes, save_directory, ablate)
        self._path = (
            get_cache_directory(job.output_directory) / "runs" / f"{key}.parefront-run" if key else None
        )

    def read_outcome(self) -> RunOutcome | None:
        """Return the stored outcome, or None if there is none or its saved files have changed."""
        if self._path is None:
            return None
        with contextlib.suppress(OSError, ValidationError):
            entry = _CacheEntry.model_validate_json(self._path.read_bytes())
            if entry.saved_files_stamp == _compute_stamp(entry.outcome.saved_directories.values()):
                return entry.outcome
        return None

    def write_outcome(self, outcome: RunOutcome) -> None:
        """Store `outcome`. If a variant failed or was timed under contention, delete the entry instead."""
        if self._path is None:
            return
        if any(map(_needs_retry, outcome.records)):
            self._path.unlink(missing_ok=True)
            return
        stamp = _compute_stamp(outcome.saved_directories.values())
        write_text(self._path, _CacheEntry(outcome=outcome, saved_files_stamp=stamp).model_dump_json())


def _needs_retry(record: Record) -> bool:
    return record.status != "ok" or bool(record.timing and record.timing.is_contended)


def _compute_key(
    job: Job, recipes: Sequence[object], save_directory: PathLike | None, ablate: bool
) -> str | None:
    """Return the cache key of a run, or None if it must not be cached."""
    if job.config.save_outputs:  # Records do not store them.
        return None
    if not is_name_or_path(job.model) or job.tokenizer or _runs_user_code(job, recipes):
        return None
    recipe_files = list_recipe_files(recipes)
    referenced_models = list(find_referenced_models([*recipes, *map(_read_recipe_file, recipe_files)]))
    if not all(map(os.path.exists, referenced_models)):
        return None

    model_name = str(job.model)
    hub_revisions_directory = Path(HF_HUB_CACHE, f"models--{model_name.replace('/', '--')}", "refs")
    input_paths: list[PathLike] = [model_name, hub_revisions_directory, *recipe_files, *referenced_models]
    if job.config.data:
        input_paths.append(resolve_data_path(job.config.data))
    output_paths = [Path(path).resolve() for path in (job.output_directory, save_directory) if path]
    arguments = [
        str(argument) if is_name_or_path(argument) else argument
        for argument in (job.model, save_directory, *recipes)
    ]
    return compute_digest(
        [
            repr([arguments, job.config.model_dump(exclude={"verbose"})]),
            job.export_format,
            ablate,
            _compute_stamp([*input_paths, *_list_code_paths()], excluded_directories=output_paths),
            sorted(map(repr, list_entry_points())),
            get_machine_signature(),
        ]
    )


def _runs_user_code(job: Job, recipes: Sequence[object]) -> bool:
    has_custom_metric = any(not isinstance(metric, str) or ":" in metric for metric in job.config.metric)
    return has_custom_metric or bool(job.methods) or _contains_custom_method(recipes)


def _contains_custom_method(value: object) -> bool:
    """Return whether `value` holds a method object from another package, which needs no registration."""
    if isinstance(value, BaseModel):
        is_built_in = type(value).__module__.startswith("parefront.")
        return not is_built_in or _contains_custom_method(dict(value))
    if isinstance(value, Mapping):
        return _contains_custom_method(list(value.values()))
    return isinstance(value, list | tuple) and any(map(_contains_custom_method, value))


def _read_recipe_file(path: Path) -> object:
    with contextlib.suppress(InputError):  # The run itself reports an invalid file.
        return read_yaml(path)
    return None


def _list_code_paths() -> list[PathLike]:
    """Return the paths of this package and of each plug-in, whose code an editable install can change."""
    paths: list[PathLike] = [Path(parefront.__file__).parent]
    for package_name in {entry_point.module.partition(".")[0] for entry_point in list_entry_points()}:
        spec = importlib.util.find_spec(package_name)  # This imports nothing for a top-level name.
        if spec and spec.submodule_search_locations:
            paths += spec.submodule_search_locations
        elif spec and spec.origin:
            paths.append(spec.origin)
    return paths


def _compute_stamp(paths: Iterable[PathLike], excluded_directories: Sequence[Path] = ()) -> str:
    """Return a digest that changes with any file in `paths`, or under a directory in `paths`."""
    root_paths = [Path(path).resolve() for path in paths]
    file_paths = list(root_paths)
    for root_path in root_paths:
        for directory, subdirectory_names, file_names in os.walk(root_path, followlinks=True):
            subdirectory_names[:] = [
                name
                for name in subdirectory_names
                if name != "__pycache__" and Path(directory, name) not in excluded_directories
            ]
            file_paths += [Path(directory, name) for name in file_names]
    return compute_digest({str(path): _read_file_metadata(path) for path in file_paths if path.is_file()})


def _read_file_metadata(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_ino, status.st_ctime_ns, status.st_mtime_ns]
