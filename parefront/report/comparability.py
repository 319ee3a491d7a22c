"""Rules for which metrics may be in the same column, axis or ranking."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from parefront.core.hashing import compute_digest
from parefront.report.entries import Entry
from parefront.report.preference import OUTCOME_SIGNS
from parefront.results import summary
from parefront.results.metrics import list_metric_names
from parefront.results.records import ORIGINAL, Record
from parefront.results.statistics import Estimate

CHANGE_SUFFIX = "_change"
DEFINITION_SEPARATOR = "#"


def find_relative_metrics(records: Sequence[Record]) -> frozenset[str]:
    """Return the metrics that are relative to one original, if `records` have more than one original."""
    if len({record.conditions.reference_digest for record in records}) < 2:
        return frozenset()
    names = {*OUTCOME_SIGNS, *list_metric_names(lambda metric: metric.is_relative)}
    for record in records:
        names.update(name for name, scores in record.scores.items() if scores.is_relative)
        names.update(name + CHANGE_SUFFIX for name in record.scores)
    # Perplexity is per token, and for prompts it is scored on each original's own continuation.
    has_same_tokens = len({record.conditions.inputs for record in records}) == 1
    if not (has_same_tokens and all(record.provenance.is_running_text for record in records)):
        names.update(list_metric_names(lambda metric: metric.depends_on_tokens))
    return frozenset(names)


def add_paired_changes(entries: Sequence[Entry]) -> list[Entry]:
    """Return copies of `entries` with `off_sample_metrics`, and with METRIC_change for those metrics."""
    off_sample_metrics = _find_off_sample_metrics(entries)
    changed_names = sorted({name for names in off_sample_metrics for name in names})
    return [
        replace(
            entry,
            metrics=entry.metrics | _estimate_changes(entry, changed_names),
            off_sample_metrics=frozenset(names),
        )
        for entry, names in zip(entries, off_sample_metrics, strict=True)
    ]


def separate_definitions(records: Sequence[Record]) -> list[Record]:
    """Rename scores to NAME#HASH where a later record redefines NAME. `records` are oldest first."""
    newest_definitions = {
        name: scores.definition for record in records for name, scores in record.scores.items()
    }

    def rename_scores(record: Record) -> Record:
        renamed_scores = {}
        for name, scores in record.scores.items():
            if scores.definition and scores.definition != newest_definitions[name]:
                name += DEFINITION_SEPARATOR + compute_digest(scores.definition)[:4]
            renamed_scores[name] = scores
        if renamed_scores.keys() == record.scores.keys():
            return record
        return record.model_copy(update={"scores": renamed_scores})

    return list(map(rename_scores, records))


def _find_off_sample_metrics(entries: Sequence[Entry]) -> list[set[str]]:
    """Return, for each entry, the task metrics that were scored on other samples than the original's."""
    groups: dict[tuple[str, str], dict[int, Record]] = defaultdict(dict)
    for index, entry in enumerate(entries):
        if record := entry.record:
            conditions_digest = record.conditions.digest
            for name, scores in record.scores.items():
                if scores.original:
                    groups[name, conditions_digest][index] = record
    off_sample_metrics: list[set[str]] = [set() for _ in entries]
    for (name, _), records_by_index in groups.items():
        reference = max(records_by_index.values(), key=lambda record: _get_reference_priority(record, name))
        for index, record in records_by_index.items():
            if _get_sample_key(record, name) != _get_sample_key(reference, name):
                off_sample_metrics[index].add(name)
    return off_sample_metrics


def _estimate_changes(entry: Entry, metric_names: Sequence[str]) -> dict[str, Estimate]:
    changes = {}
    for name in metric_names:
        scores = entry.record.scores.get(name) if entry.record else None
        if scores and scores.original:
            change = Estimate(0) if entry.is_original else summary.estimate_change(name, scores)
            changes[name + CHANGE_SUFFIX] = change
    return changes


def _get_sample_key(record: Record, metric: str) -> tuple[str, int]:
    """Return the split and the sample count, which identify the samples under equal conditions."""
    return record.split, len(record.scores[metric].values)


def _get_reference_priority(record: Record, metric: str) -> tuple[bool, bool, int]:
    return record.name == ORIGINAL, record.split == "held-out", len(record.scores[metric].values)
