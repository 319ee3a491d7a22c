"""Loading the entries to compare, and rejecting those that are not comparable."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from parefront.core.errors import InputError, suggest_nearest
from parefront.core.hashing import compute_digest
from parefront.core.redaction import shorten_path
from parefront.data.tables import TABLE_SUFFIXES
from parefront.report.comparability import separate_definitions
from parefront.report.entries import Entry
from parefront.report.score_table import read_score_table
from parefront.results.objectives import resolve_metric_name
from parefront.results.record_files import StoredRecords, read_records
from parefront.results.records import ORIGINAL, Record
from parefront.results.summary import rescale_to_original


@dataclass(frozen=True)
class LoadedEntries:
    entries: list[Entry]
    auxiliary_records: list[Record]  # ablations and sensitivity maps
    damage_notes: list[str]  # one for each damaged record


def load_entries(sources: Sequence[Path], across: Sequence[str]) -> LoadedEntries:
    """Read output directories and score tables. `across` names the conditions that may differ."""
    damage_notes: list[str] = []
    table_entries: list[Entry] = []
    records: list[Record] = []
    directories: dict[Path | None, Path] = {}  # by the path of each record
    for source in sources:
        if not source.is_dir():
            table_entries += _read_table_source(source)
            continue
        stored = _read_directory_source(source)
        records += stored.records
        damage_notes += stored.notes
        is_mixed = len({record.conditions.digest for record in stored.records}) > 1
        for record in stored.records:
            directories[record.path] = record.path.parent if is_mixed and record.path else source
    varying_conditions = _find_varying_conditions(records)
    _check_comparable(records, varying_conditions, across, directories.values())
    label_keys = [key for key in varying_conditions if key != "inputs"]
    entries = create_entries(records, lambda record: directories[record.path], label_keys) + table_entries
    if not sources:
        raise InputError("No source was given. Pass an output directory or a table to compare.")
    if not entries:
        raise InputError(f"{sources[0]} holds no variants yet. Measure some with run or search.")
    auxiliary_records = [record for record in records if not record.is_variant]
    return LoadedEntries(_deduplicate_names(entries), auxiliary_records, damage_notes)


def create_entries(
    records: Sequence[Record], get_directory: Callable[[Record], Path], label_keys: Sequence[str] = ()
) -> list[Entry]:
    """Return one entry for each variant in `records`, with the originals first.

    A variant that was measured more than once has its newest metrics. The conditions in `label_keys` are
    appended to each name.
    """
    merged_records: dict[str, Record] = {}
    directories: dict[str, Path] = {}
    variant_records = sorted(
        (record for record in records if record.is_variant), key=lambda record: record.provenance.date
    )
    for record in separate_definitions(variant_records):
        key = compute_digest([record.name, record.recipe, record.conditions.to_dict()])
        directories[key] = get_directory(record)
        merged_records[key] = _merge_records(merged_records[key], record) if key in merged_records else record
    entries = [Entry.from_record(record, directories[key]) for key, record in merged_records.items()]
    entries = _align_latencies(entries)
    entries.sort(key=lambda entry: (entry.name != ORIGINAL, entry.name))
    return _deduplicate_names(_append_conditions(entry, label_keys) for entry in entries)


def _align_latencies(entries: list[Entry]) -> list[Entry]:
    """Where calls differ in length, express each variant's latency on the requests of its original."""
    originals = {
        entry.record.conditions.digest: entry.metrics
        for entry in entries
        if entry.record and entry.is_original and entry.record.timing
        if entry.record.conditions.has_varying_calls
    }
    aligned_entries = []
    for entry in entries:
        original = entry.record and entry.record.timing and originals.get(entry.record.conditions.digest)
        aligned_entries.append(
            entry.with_metrics(rescale_to_original(entry.metrics, original)) if original else entry
        )
    return aligned_entries


def _read_table_source(source: Path) -> list[Entry]:
    if not source.exists():
        siblings = map(str, source.parent.glob("*"))
        raise InputError(f"{source} does not exist. {suggest_nearest(source, siblings)}")
    if source.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(
            f"{source} is neither an output directory nor a table ({', '.join(TABLE_SUFFIXES)})."
        )
    return read_score_table(source)


def _read_directory_source(source: Path) -> StoredRecords:
    stored = read_records(source)
    if not stored.records:
        hint = " ".join(stored.notes) or "Pass the output directory of run or search."
        raise InputError(f"{source} holds no results. {hint}")
    return stored


def _check_comparable(
    records: Sequence[Record],
    varying_conditions: dict[str, list[str]],
    across: Sequence[str],
    directories: Iterable[Path],
) -> None:
    allowed_keys = set()
    if across:
        known_keys = {key for record in records for key in record.conditions.to_dict()}
        allowed_keys = {resolve_metric_name(key, known_keys, "--across", "condition") for key in across}
    if varying_conditions.keys() - {"inputs"}:
        # The models may differ, and each tokenizes the same text differently.
        allowed_keys |= {"model", "inputs"}
    conflicting_keys = [key for key in varying_conditions if key not in allowed_keys]
    if conflicting_keys:
        differences = "; ".join(
            f"{key} ({' and '.join(varying_conditions[key])})" for key in conflicting_keys
        )
        options = " ".join(f"--across {key}" for key in conflicting_keys)
        raise InputError(
            f"These results cannot be ranked together: they differ in {differences}. "
            f"Compare one of {', '.join(sorted(set(map(str, directories))))}, or add {options}."
        )


def _merge_records(older: Record, newer: Record) -> Record:
    """Return `newer`, with the metrics that only `older` has if both measured the same weights."""
    if not (older.status == newer.status == "ok" and older.matches_weights(newer.weights_signature)):
        return newer
    return newer.model_copy(
        update={
            "scores": older.scores | newer.scores,
            "scalar_metrics": older.scalar_metrics | newer.scalar_metrics,
            "timing": newer.timing or older.timing,
        }
    )


def _find_varying_conditions(records: Sequence[Record]) -> dict[str, list[str]]:
    """Return the formatted values of each condition that differs between `records`."""
    representatives = {record.conditions.digest: record for record in records}.values()
    distinct_conditions = [record.conditions.to_dict() for record in representatives]
    keys = dict.fromkeys(key for conditions in distinct_conditions for key in conditions)
    return {
        key: sorted({_format_condition(record, key) for record in representatives})
        for key in keys
        if len({compute_digest(conditions.get(key)) for conditions in distinct_conditions}) > 1
    }


def _format_condition(record: Record, key: str) -> str:
    value = str(record.conditions.to_dict().get(key))
    # These two conditions are digests, so they are shown with the name from the provenance.
    names = {"model": record.provenance.model, "data": record.provenance.data}
    if key in names:
        return f"{shorten_path(names[key] or 'built-in')} #{value[:4]}"
    return value


def _append_conditions(entry: Entry, keys: Sequence[str]) -> Entry:
    if not keys or entry.record is None:
        return entry
    label = ", ".join(f"{key} {_format_condition(entry.record, key)}" for key in keys)
    return replace(entry, name=f"{entry.name} ({label})")


def _deduplicate_names(entries: Iterable[Entry]) -> list[Entry]:
    """Return `entries`, with " #2", " #3" and so on appended to each repeated name."""
    name_counts: Counter[str] = Counter()
    unique_entries = []
    for entry in entries:
        name_counts[entry.name] += 1
        count = name_counts[entry.name]
        unique_entries.append(entry if count == 1 else replace(entry, name=f"{entry.name} #{count}"))
    return unique_entries
