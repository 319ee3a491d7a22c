"""Reading and writing records as versioned JSON files in an output directory."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from parefront.core.filesystem import NewerFormatError, read_versioned_json, write_text
from parefront.core.hashing import compute_digest
from parefront.results.conditions import Conditions
from parefront.results.migration import migrate_record
from parefront.results.records import FORMAT_VERSION, Record

_RECORDS_DIRECTORY_NAME = "records"


@dataclass(frozen=True)
class StoredRecords:
    """The readable records of a directory, and the paths of the damaged ones."""

    records: list[Record]  # Oldest first.
    damaged_paths: list[Path]

    @property
    def notes(self) -> list[str]:
        return [f"The record {path.name} is damaged, and was skipped." for path in self.damaged_paths]


def get_records_directory(output_directory: Path, conditions: Conditions) -> Path:
    return output_directory / _RECORDS_DIRECTORY_NAME / conditions.digest[:10]


def get_record_path(output_directory: Path, record: Record) -> Path:
    """Return a path shared only by repeats of a measurement, or by a trial and its final measurement."""
    job = record.provenance.job
    if job == "search":
        has_failed = False
        sample_counts = {}
    else:
        has_failed = record.status == "failed"
        sample_counts = {metric: len(scores.values) for metric, scores in record.scores.items()}
    digest = compute_digest([record.name, record.recipe, job, has_failed, sample_counts])
    return (
        get_records_directory(output_directory, record.conditions)
        / f"{get_file_stem(record)}-{digest[:8]}.json"
    )


def get_file_stem(record: Record) -> str:
    return re.sub(r"[^\w.-]", "_", record.name)[:60]


def write_record(output_directory: Path, record: Record) -> None:
    """Write `record` atomically, and set `record.path`."""
    path = get_record_path(output_directory, record)
    write_text(path, record.model_dump_json())
    record.path = path


def replace_record(output_directory: Path, old_record: Record, new_record: Record) -> None:
    """Write `new_record`, and then delete the file of `old_record` if that is a different file."""
    old_path = old_record.path
    write_record(output_directory, new_record)
    if old_path and new_record.path and old_path.exists() and not old_path.samefile(new_record.path):
        old_path.unlink()
        with contextlib.suppress(OSError):  # The directory contains other records.
            old_path.parent.rmdir()


def read_records(directory: Path) -> StoredRecords:
    """Read an output directory, its records directory, or the directory of one set of conditions."""
    records: list[Record] = []
    damaged_paths: list[Path] = []
    for path in _list_record_paths(directory):
        try:
            records.append(parse_record(read_versioned_json(path, FORMAT_VERSION) | {"path": path}))
        except NewerFormatError:
            raise
        except KeyError, TypeError, ValueError, AttributeError:
            damaged_paths.append(path)
    records.sort(key=lambda record: (record.provenance.date, record.name))
    return StoredRecords(records, damaged_paths)


def parse_record(data: Mapping[str, object]) -> Record:
    """Validate a record's JSON in any released format."""
    return Record.model_validate(migrate_record(dict(data)))


def _list_record_paths(directory: Path) -> list[Path]:
    if (directory / _RECORDS_DIRECTORY_NAME).is_dir():
        pattern = f"{_RECORDS_DIRECTORY_NAME}/*/*.json"
    elif directory.resolve().name == _RECORDS_DIRECTORY_NAME:
        pattern = "*/*.json"
    elif directory.resolve().parent.name == _RECORDS_DIRECTORY_NAME:
        pattern = "*.json"
    else:
        return []
    # On a non-native file system, macOS writes a metadata file ._NAME beside each file.
    return sorted(path for path in directory.glob(pattern) if not path.name.startswith("._"))
