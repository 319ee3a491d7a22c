"""Writing the records, the sample outputs and the report.html of an output directory."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from parefront.core.ownership import write_without_conflict
from parefront.report.comparison import Comparison
from parefront.report.criteria import Names
from parefront.report.loading import create_entries
from parefront.report.renderers.formats import render_report
from parefront.results.conditions import Conditions
from parefront.results.record_files import get_file_stem, read_records, write_record
from parefront.results.records import Record


def write_records(output_directory: Path, records: Iterable[Record]) -> None:
    """Write each of `records`, replacing any earlier record of the same variant."""
    for record in records:
        write_record(output_directory, record)


def write_sample_outputs(output_directory: Path, records: Iterable[Record]) -> None:
    """Write the outputs that --save-outputs collected, as one JSON Lines file for each record."""
    for record in records:
        if record.outputs:
            lines = "".join(f"{output.model_dump_json()}\n" for output in record.outputs)
            write_without_conflict(output_directory, f"outputs/{get_file_stem(record)}.jsonl", lines.encode())


def write_report(
    output_directory: Path, conditions: Conditions, requirements: Names = (), notes: Sequence[str] = ()
) -> Path:
    """Write the report on all records in `output_directory` that have `conditions`, and return its path."""
    stored = read_records(output_directory)
    records = [record for record in stored.records if record.conditions == conditions]
    has_other_conditions = len(records) < len(stored.records)

    def get_directory(record: Record) -> Path:
        return record.path.parent if has_other_conditions and record.path else output_directory

    comparison = Comparison(
        create_entries(records, get_directory),
        select_auxiliary_records(records),
        require=requirements,
        notes=[*notes, *stored.notes],
    )
    return write_without_conflict(output_directory, "report.html", render_report(comparison, ".html"))


def select_auxiliary_records(records: Iterable[Record]) -> list[Record]:
    """Return the records of ablations and sensitivity maps."""
    return [record for record in records if not record.is_variant]
