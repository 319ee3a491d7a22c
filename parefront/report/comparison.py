"""The result of `run`, `search` and `compare`, with its output methods."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from parefront.core.errors import InputError
from parefront.core.filesystem import PathLike
from parefront.core.ownership import write_owned_file
from parefront.report.caveats import describe_caveats
from parefront.report.comparability import add_paired_changes
from parefront.report.comparison_data import DEFAULT_REQUEST_COUNT, ComparisonData
from parefront.report.criteria import Names, resolve_criteria
from parefront.report.entries import Entry
from parefront.report.ranking import add_cost_ratio, rank_entries
from parefront.report.renderers.formats import REPORT_SUFFIXES, render_report
from parefront.report.renderers.json_report import create_document
from parefront.report.renderers.tables import to_rows
from parefront.report.weights import add_weighted_scores
from parefront.results.records import Record

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Comparison(ComparisonData):
    """Variants that are ranked by objectives and requirements. It is immutable.

    It prints as a table, in a terminal and in a notebook. `pick` is the recommended variant, `front` the
    Pareto front, and `frame` a DataFrame of all variants. `write` saves a report.

    Attributes:
        variants: One `Entry` for each variant or table row. The originals come first.
        criteria: The resolved objectives, requirements and weights.
        auxiliary_records: The records that are not variants: ablations and sensitivity maps.
        notes: Diagnostics on the comparison as a whole. Those on one variant are in its entry.
        damage_notes: The subset of `notes` that names damaged records.
        report: The HTML report that the run or the search wrote, or None.
        request_count: The number of prompts or images for which time, cost and energy are projected.
        source_paths: The resolved paths of the compared files, which `write` never replaces.
    """

    def __init__(
        self,
        variants: Sequence[Entry],
        auxiliary_records: Sequence[Record] = (),
        *,
        maximize: Names = (),
        minimize: Names = (),
        require: Names = (),
        weights: str | Mapping[str, float] | None = None,
        scale: str = "minmax",
        notes: Sequence[str] = (),
        damage_notes: Sequence[str] = (),
        report: Path | None = None,
        request_count: int = DEFAULT_REQUEST_COUNT,
        source_paths: Iterable[Path] = (),
    ) -> None:
        """Rank copies of `variants`. The arguments are not modified.

        Args:
            variants: The entries to rank.
            auxiliary_records: Ablations and sensitivity maps.
            maximize: Metrics to maximize. With `minimize`, they replace the default objectives.
            minimize: Metrics to minimize. Without `maximize`, they are added to the default objectives,
                unless there are several and the entries have records.
            require: Limits such as "kl<=0.01", which replace those that a search stored.
            weights: The weights of the metric "weighted", as a mapping or as "accuracy=0.6,f1=0.4".
            scale: How the weighted metrics are normalized: "minmax" or "none".
            notes: Notes to append to the computed ones.
            damage_notes: Notes on damaged records, which precede `notes`.
            report: The path of the HTML report, if one was written.
            request_count: The number of prompts or images for the projections.
            source_paths: The compared files.

        Raises:
            InputError: An option is malformed, or names a metric that is unknown or not comparable.
        """
        entries = add_paired_changes(variants)
        criteria = resolve_criteria(
            entries, maximize=maximize, minimize=minimize, require=require, weights=weights
        )
        weight_notes: list[str] = []
        if criteria.weights:
            entries, weight_notes = add_weighted_scores(
                entries, criteria.weights, scale, criteria.is_maximized
            )
        entries = rank_entries(add_cost_ratio(entries, criteria), criteria)
        caveats = describe_caveats(ComparisonData(entries, criteria))
        super().__init__(
            variants=entries,
            criteria=criteria,
            auxiliary_records=list(auxiliary_records),
            notes=[*criteria.notes, *weight_notes, *caveats, *damage_notes, *notes],
            damage_notes=list(damage_notes),
            report=report,
            request_count=request_count,
            source_paths=frozenset(path.resolve() for path in source_paths),
        )

    @property
    def frame(self) -> pandas.DataFrame:
        """A new DataFrame with one row for each variant.

        Its columns are name, status, on_front, date and the metrics. The bounds of a metric's 95% confidence
        interval are in METRIC_low and METRIC_high.
        """
        import pandas

        return pandas.DataFrame(to_rows(self))

    def with_report(self, path: Path) -> Self:
        """Return a shallow copy whose `report` is `path`. No file is written."""
        comparison = copy.copy(self)
        object.__setattr__(comparison, "report", path)  # The constructor would rank the entries again.
        return comparison

    def write(self, path: PathLike) -> None:
        """Write a report that contains no local paths.

        Args:
            path: The output file. Its suffix selects the format: .html, .csv, .md, .json, or a plot of the
                first two objectives as .png, .svg or .pdf.

        Raises:
            InputError: The suffix is not supported, a plot has fewer than two objectives, or `path` is one
                of the compared files or a file that Parefront did not write.
        """
        path = Path(path)
        suffix = path.suffix.lower()
        if suffix not in REPORT_SUFFIXES:
            raise InputError(f"--report {path} must end in one of {', '.join(REPORT_SUFFIXES)}.")
        if path.resolve() in self.source_paths:
            raise InputError(
                f"--report {path} would replace a file that is being compared. Use another path."
            )
        write_owned_file(path, render_report(self, suffix))

    def to_json(self) -> dict[str, Any]:
        """Return the document that `--json` prints.

        Its keys are variants, pick, tolerance, alternatives, answer, objectives, require, weights, requests,
        ablations, shares, sensitivity, notes and report, and for a search also families.
        """
        return create_document(self)

    def __repr__(self) -> str:
        from parefront.report.renderers.terminal import render_text

        return render_text(self)

    def _repr_html_(self) -> str:
        from parefront.report.renderers.html_report import render_notebook_html

        return render_notebook_html(self)
