"""The evaluated data of a comparison, from which every output is rendered."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from parefront.report.attribution import Attribution, compute_attribution
from parefront.report.comparability import CHANGE_SUFFIX
from parefront.report.criteria import Criteria
from parefront.report.entries import Entry, collect_metric_names, get_records
from parefront.report.weights import WEIGHTED_METRIC
from parefront.results.metrics import METRICS, get_metric, list_metric_names
from parefront.results.objectives import Requirement
from parefront.results.records import Record
from parefront.results.selection import Selection, get_default_tolerances, select_best

DEFAULT_REQUEST_COUNT = 1_000_000


@dataclass(frozen=True, eq=False)
class ComparisonData:
    """Ranked entries and their criteria. `Comparison` computes the fields, and documents them."""

    variants: list[Entry]
    criteria: Criteria
    auxiliary_records: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    damage_notes: list[str] = field(default_factory=list)
    report: Path | None = None
    request_count: int = DEFAULT_REQUEST_COUNT
    source_paths: frozenset[Path] = frozenset()

    @property
    def objectives(self) -> dict[str, bool]:
        """The metrics that define the Pareto front, each with True if it is maximized."""
        return self.criteria.objectives

    @property
    def requirements(self) -> list[Requirement]:
        """The limits that a variant's confidence bound must meet."""
        return self.criteria.requirements

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each metric in the metric "weighted", normalized to a sum of 1. It may be empty."""
        return self.criteria.weights

    @cached_property
    def records(self) -> list[Record]:
        """The raw measurements of the variants."""
        return get_records(self.variants)

    @cached_property
    def metric_names(self) -> list[str]:
        """The name of every metric that some variant has."""
        return collect_metric_names(self.variants)

    @property
    def front(self) -> list[Entry]:
        """The variants that meet the requirements, and that no other such variant dominates."""
        return [entry for entry in self.variants if entry.on_front]

    @property
    def feasible_variants(self) -> list[Entry]:
        """The variants that have a final measurement and meet every requirement."""
        return [entry for entry in self.variants if entry.is_feasible]

    @cached_property
    def pick(self) -> Entry | None:
        """The recommended variant, among those that meet the requirements.

        With weights, it has the best weighted score. Otherwise it is the fastest within the tolerance: a
        requirement on a quality metric, or by default kl<=0.01 or dino>=0.9. With no tolerance, as for a
        score table, it is the knee of the front. It is None if no variant meets the requirements, or if the
        variants have different originals and no common quality metric.
        """
        candidates = self.feasible_variants
        if self.weights:
            weighted_entries = [entry for entry in candidates if WEIGHTED_METRIC in entry.metrics]
            return max(weighted_entries, key=lambda entry: entry.metrics[WEIGHTED_METRIC].value, default=None)
        return candidates[self.selection.index] if self.selection else None

    @cached_property
    def selection(self) -> Selection | None:
        """The rule by which `pick` was selected from `feasible_variants`, unless that was by weights."""
        if self.weights or not self.criteria.is_ranked:
            return None
        points = [entry.metrics for entry in self.feasible_variants]
        # A metric that only some variants have would exclude the others.
        common_metrics = {name for record in self.records for name in record.scores}
        common_metrics = common_metrics.intersection(*points) - self.criteria.relative_metrics
        tolerances = get_default_tolerances(common_metrics, self.objectives, self.requirements)
        return select_best(points, self.objectives, self.requirements, tolerances)

    @cached_property
    def columns(self) -> list[str]:
        """The metrics that the tables show, in their order."""
        if not self.records:
            return self.metric_names
        quality_columns = [
            name + suffix
            for name in self._scored_metrics
            if not get_metric(name).is_secondary
            for suffix in ("", CHANGE_SUFFIX)
        ]
        criteria_columns = [
            *self.objectives,
            *(requirement.metric for requirement in self.requirements),
            *self.weights,
        ]
        custom_columns = [
            name
            for name in self.metric_names
            if name not in METRICS and not get_metric(name.removesuffix(CHANGE_SUFFIX)).is_secondary
        ]
        resource_columns = list_metric_names(lambda metric: metric.is_resource)
        resource_columns.sort(key=lambda name: not METRICS[name].is_footprint)
        candidates = [
            "speedup",
            "latency_s",
            *quality_columns,
            *criteria_columns,
            *custom_columns,
            "loss_rate",
            *resource_columns,
        ]
        return [name for name in dict.fromkeys(candidates) if name in self.metric_names]

    @cached_property
    def quality_metric(self) -> str:
        """The metric by which losses are attributed and plotted, or "" if no quality was scored."""
        objectives = [name.removesuffix(CHANGE_SUFFIX) for name in self.objectives]
        return next((name for name in objectives + self._scored_metrics if name in self._scored_metrics), "")

    @cached_property
    def attribution(self) -> Attribution | None:
        """The contribution of each method to the recommended variant, if its ablations were measured."""
        return self.compute_attribution(self.pick) if self.pick else None

    @property
    def sensitivity_record(self) -> Record | None:
        """The newest record that contains a sensitivity map."""
        return next((record for record in reversed(self.auxiliary_records) if record.sensitivity), None)

    def is_maximized(self, metric: str) -> bool:
        """Return whether a higher value of `metric` is better."""
        return self.criteria.is_maximized(metric)

    def compute_attribution(self, entry: Entry) -> Attribution | None:
        """Return the contribution of each method to `entry`, if its ablations were measured."""
        if entry.record is None or not entry.record.recipe:
            return None
        return compute_attribution(entry.record, self.records + self.auxiliary_records, self.quality_metric)

    def find_original(self, entry: Entry) -> Entry | None:
        """Return the original that was measured under the same conditions as `entry`."""
        if entry.record is None:
            return None
        for candidate in self.variants:
            record = candidate.record
            if record and candidate.is_original and record.conditions == entry.record.conditions:
                return candidate
        return None

    @cached_property
    def _scored_metrics(self) -> list[str]:
        return list(dict.fromkeys(name for record in self.records for name in record.scores))
