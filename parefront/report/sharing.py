"""Removal of local paths from a comparison, for reports that are sent to others."""

from dataclasses import replace
from pathlib import Path

from parefront.core.redaction import shorten_path, shorten_paths_in_mapping, shorten_paths_in_text
from parefront.report.comparison_data import ComparisonData
from parefront.report.entries import Entry
from parefront.results.provenance import Provenance
from parefront.results.records import Record


def remove_local_paths(comparison: ComparisonData) -> ComparisonData:
    """Return the data that the renderers read, with every local path reduced to its last component."""
    return ComparisonData(
        variants=list(map(_redact_entry, comparison.variants)),
        criteria=comparison.criteria,
        auxiliary_records=list(map(_redact_record, comparison.auxiliary_records)),
        notes=list(map(shorten_paths_in_text, comparison.notes)),
        report=comparison.report and Path(shorten_path(comparison.report)),
        request_count=comparison.request_count,
    )


def _redact_entry(entry: Entry) -> Entry:
    if entry.record is None:
        return entry
    return replace(
        entry,
        record=_redact_record(entry.record),
        notes=list(map(shorten_paths_in_text, entry.notes)),
        directory=entry.directory and _shorten_directory(entry.directory),
    )


def _shorten_directory(directory: Path) -> Path:
    """Return OUTPUT or OUTPUT/records/DIGEST, if `directory` is not relative to the working directory."""
    if shorten_path(directory) == str(directory):
        return directory
    part_count = 3 if directory.parent.name == "records" else 1
    return Path(*directory.parts[-part_count:])


def _redact_record(record: Record) -> Record:
    recipe = record.model_dump(include={"recipe"})["recipe"]
    return record.model_copy(
        update={
            "recipe": shorten_paths_in_mapping(recipe),
            "provenance": Provenance.model_validate(shorten_paths_in_mapping(record.provenance.to_dict())),
            "error": record.error and shorten_paths_in_text(record.error),
            "trial_record": record.trial_record and _redact_record(record.trial_record),
            "sensitivity": [
                effect.model_copy(update={"option": shorten_paths_in_mapping(effect.option)})
                for effect in record.sensitivity
            ],
        }
    )
