"""One row of a comparison."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from parefront.core.redaction import shorten_paths_in_mapping
from parefront.report.diagnostics import diagnose_record
from parefront.results import summary
from parefront.results.records import ORIGINAL, Record
from parefront.results.statistics import Estimate


@dataclass(frozen=True)
class Entry:
    """A variant, or a row of a score table, with its metrics and its position in a comparison.

    Attributes:
        name: The name, which is unique within a comparison.
        metrics: The estimate of each metric: its `value`, the bounds `low` and `high` of its 95%
            confidence interval, and its sample count `n`. All but `value` may be None.
        record: The raw measurements, or None for a row of a score table.
        notes: Diagnostics, such as degraded quality or a speed-up within noise.
        on_front: Whether the entry is on the Pareto front of those that meet the requirements.
        is_tied: Whether it is off the front by less than the confidence intervals.
        date: The date of the measurement, or "" if that is unknown.
        directory: The directory that contains its record.
        misses: The requirements that it violates, such as "kl<=0.01".
        categories: The estimates of the quality metrics within each category of samples.
        category_fronts: The categories in which it is on the Pareto front.
        off_sample_metrics: The metrics that were scored on other samples than the original's.
    """

    name: str
    metrics: dict[str, Estimate]
    record: Record | None = None
    notes: list[str] = field(default_factory=list)
    on_front: bool = False
    is_tied: bool = False
    date: str = ""
    directory: Path | None = None
    misses: list[str] = field(default_factory=list)
    categories: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    category_fronts: list[str] = field(default_factory=list)
    off_sample_metrics: frozenset[str] = frozenset()

    @classmethod
    def from_record(cls, record: Record, directory: Path | None = None) -> Entry:
        """Compute the metrics and diagnostics of `record`, which is stored in `directory`."""
        metrics = summary.compute_metrics(record)
        return cls(
            name=record.name,
            metrics=metrics,
            record=record,
            notes=diagnose_record(record, metrics) + record.notes,
            date=record.provenance.date[:10],
            directory=directory,
            categories=summary.compute_metrics_by_category(record),
        )

    @property
    def status(self) -> str:
        """One of "ok", "failed" and "stopped" (a trial that had no final measurement)."""
        return self.record.status if self.record else "ok"

    @property
    def is_original(self) -> bool:
        """Whether this is the uncompressed model, against which the variants were measured."""
        return self.record is not None and self.record.name == ORIGINAL

    @property
    def is_feasible(self) -> bool:
        """Whether the measurement is complete and meets every requirement."""
        return self.status == "ok" and not self.misses

    @property
    def comparable_metrics(self) -> dict[str, Estimate]:
        """The metrics that may be in one column or on one axis with the original's."""
        return {
            name: estimate for name, estimate in self.metrics.items() if name not in self.off_sample_metrics
        }

    def with_metrics(self, metrics: Mapping[str, Estimate]) -> Entry:
        """Return a copy that also has `metrics`."""
        return replace(self, metrics={**self.metrics, **metrics})

    def to_json(self) -> dict[str, Any]:
        """Return the entry as JSON data, as `--json` lists it under "variants" but without "projection"."""
        data: dict[str, object] = {
            "name": self.name,
            "status": self.status,
            "on_front": self.on_front,
            "recipe": {},
            "changed_modules": [],
            "metrics": self._serialize_metrics(),
            "tied": self.is_tied,
            "date": self.date,
            "misses": self.misses,
            "notes": self.notes,
        }
        if self.record:
            data.update(self.record.changes.to_dict())
            data.update(self.record.model_dump(include={"recipe", "error", "split", "conditions"}))
            data["provenance"] = shorten_paths_in_mapping(self.record.provenance.to_dict())
        data["categories"] = {
            category: {"on_front": category in self.category_fronts, "metrics": _serialize_estimates(metrics)}
            for category, metrics in self.categories.items()
        }
        return data

    def _serialize_metrics(self) -> dict[str, dict[str, object]]:
        metrics = _serialize_estimates(self.metrics)
        record = self.record
        if record is None:
            return metrics
        for name, scores in record.scores.items():
            if scores.original and not self.is_original:
                metrics[name]["change"] = _serialize_estimate(summary.estimate_change(name, scores))
        if "kl" in metrics and "kl_sketch_error" in record.scalar_metrics:
            metrics["kl"]["sketch_error"] = record.scalar_metrics["kl_sketch_error"]
        if record.timing and "energy_j" in metrics:
            metrics["energy_j"]["estimated"] = not summary.has_energy_counter(record.timing)
        return metrics


def get_records(entries: Iterable[Entry]) -> list[Record]:
    """Return the records of `entries`. A row of a score table has none."""
    return [entry.record for entry in entries if entry.record]


def collect_metric_names(entries: Iterable[Entry]) -> list[str]:
    """Return the name of every metric in `entries`, in the order of first occurrence."""
    return list(dict.fromkeys(name for entry in entries for name in entry.metrics))


def collect_categories(entries: Iterable[Entry]) -> list[str]:
    """Return the sorted names of the sample categories in `entries`."""
    return sorted({category for entry in entries for category in entry.categories})


def _serialize_estimates(metrics: Mapping[str, Estimate]) -> dict[str, dict[str, object]]:
    return {name: _serialize_estimate(estimate) for name, estimate in metrics.items()}


def _serialize_estimate(estimate: Estimate) -> dict[str, object]:
    return {key: value for key, value in vars(estimate).items() if value is not None}
