"""Rewriting records of format 1 with the current fingerprint, so that they are comparable with new ones."""

from pathlib import Path

from pydantic import JsonValue

from parefront.core.hashing import compute_digest
from parefront.measure.worker.requests import MigrateConditions, RequestSender
from parefront.results.conditions import Conditions
from parefront.results.metrics import get_metric
from parefront.results.record_files import StoredRecords, read_records, replace_record
from parefront.results.records import Record


def migrate_format_1_records(
    output_directory: Path, conditions: Conditions, worker: RequestSender
) -> StoredRecords:
    """Migrate the records that were measured under the `conditions` of `worker`, and return all records."""
    stored_records = read_records(output_directory)
    migrated_conditions: dict[str, dict[str, JsonValue]] = {}
    has_replaced = False
    for record in stored_records.records:
        if not record.provenance.has_format_1_conditions:
            continue
        old_conditions = record.conditions.to_dict()
        transformers_version = record.provenance.versions.get("transformers")
        key = compute_digest([old_conditions, transformers_version])
        if key not in migrated_conditions:
            migrated_conditions[key] = worker.send_request(
                MigrateConditions(old_conditions, transformers_version)
            )
        if migrated_conditions[key] == conditions.to_dict():
            migrated_record = _mark_redefined_scores(record.with_conditions(conditions))
            replace_record(output_directory, record, migrated_record)
            has_replaced = True
    # A migrated record may have overwritten another record's file.
    return read_records(output_directory) if has_replaced else stored_records


def _mark_redefined_scores(record: Record) -> Record:
    """Keep scores whose definition has changed out of the columns of new ones.

    On continuations of prompts, format 1 scored past the stop token, and scored reasoning as the answer.
    A study's records stay as they are, since a resumed search measures its finalists again.
    """
    if record.provenance.is_running_text or record.provenance.study:
        return record
    scores_by_name = dict(record.scores)
    for name, scores in record.scores.items():
        if get_metric(name).is_redefined_in_format_2:
            scores_by_name[name] = scores.model_copy(update={"definition": "format 1"})
    return record.model_copy(update={"scores": scores_by_name})
