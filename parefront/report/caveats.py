"""Notes on the limits of a comparison as a whole."""

from collections.abc import Iterator

from parefront.report.comparability import DEFINITION_SEPARATOR
from parefront.report.comparison_data import ComparisonData
from parefront.report.diagnostics import describe_insensitive_metrics
from parefront.results.records import Record
from parefront.results.summary import has_energy_counter


def describe_caveats(comparison: ComparisonData) -> Iterator[str]:
    """Yield notes on the metrics that are estimated, not comparable, outdated or insensitive."""
    if not comparison.records:
        return
    if any(map(_has_estimated_energy, comparison.records)):
        yield "energy_j is an estimate from --watts: no energy counter is available."
    for name in comparison.objectives:
        sample_counts = {
            entry.metrics[name].n or 0
            for entry in comparison.feasible_variants
            if entry.record and name in entry.record.scores
        }
        if len(sample_counts) > 1:
            counts_text = ", ".join(map(str, sorted(sample_counts)))
            yield f"{name} was scored on different numbers of samples: {counts_text}."
    if relative := [name for name in comparison.columns if name in comparison.criteria.relative_metrics]:
        yield f"{', '.join(relative)}: relative to each variant's own original, so not ranked."
    if outdated := [name for name in comparison.columns if DEFINITION_SEPARATOR in name]:
        yield f"{', '.join(outdated)}: scored under an earlier definition. Measure again to rank them."
    yield from describe_insensitive_metrics(comparison.records)


def _has_estimated_energy(record: Record) -> bool:
    if record.rates.watts is None or record.timing is None:
        return False
    return not has_energy_counter(record.timing)
