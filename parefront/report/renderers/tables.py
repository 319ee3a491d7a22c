"""A comparison as rows, as CSV and as Markdown."""

import csv
import io
import re
from collections.abc import Iterable

from parefront.report import layout
from parefront.report.comparison_data import ComparisonData
from parefront.report.entries import Entry
from parefront.report.recommendation import format_recommendation, format_save_command
from parefront.results.model_card import escape_markdown

_RESERVED_COLUMNS = ("name", "status", "on_front", "date")
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r]")
_BYTE_ORDER_MARK = "\ufeff"


def to_rows(comparison: ComparisonData) -> list[dict[str, object]]:
    """Return one row for each variant. Confidence bounds are in the columns METRIC_low and METRIC_high."""
    return list(map(_to_row, comparison.variants))


def render_csv(comparison: ComparisonData) -> str:
    """Return the rows as CSV, with a byte order mark, without which Excel does not decode UTF-8."""
    rows = to_rows(comparison)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(_escape_formula, columns))
    writer.writerows([_escape_formula(row.get(column)) for column in columns] for row in rows)
    return _BYTE_ORDER_MARK + buffer.getvalue()


def render_markdown(comparison: ComparisonData) -> str:
    """Return the recommendation, the table and the notes as Markdown."""
    blocks = [escape_markdown(format_recommendation(comparison))]
    if command := " ".join(format_save_command(comparison.pick).splitlines()):
        blocks.append(f"    {command}")
    blocks.append(_render_markdown_table(comparison))
    notes = layout.describe_conditions(comparison)
    if comparison.attribution:
        notes.append(str(comparison.attribution))
    blocks += map(escape_markdown, notes + comparison.notes)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _to_row(entry: Entry) -> dict[str, object]:
    row: dict[str, object] = {"name": entry.name, "status": entry.status, "on_front": entry.on_front}
    for metric, estimate in entry.comparable_metrics.items():
        column = f"{metric}_value" if metric in _RESERVED_COLUMNS else metric
        row[column] = estimate.value
        if estimate.low is not None:
            row[f"{column}_low"] = estimate.low
            row[f"{column}_high"] = estimate.high
    row["date"] = entry.date
    return row


def _escape_formula(cell: object) -> object:
    """Quote text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PREFIX.match(cell) else cell


def _render_markdown_table(comparison: ComparisonData) -> str:
    columns = comparison.columns
    lines = [
        _join_cells(["variant", "status", *map(escape_markdown, columns), "date"]),
        _join_cells(["---", "---", *("--:" for _ in columns), "---"]),
    ]
    for entry in layout.sort_entries(comparison):
        cells = [layout.format_metric_cell(entry, column) for column in columns]
        values = [f"{value} ({interval})" if interval else value for value, interval in cells]
        label = layout.get_status_label(entry)
        lines.append(_join_cells([escape_markdown(entry.name), label, *values, escape_markdown(entry.date)]))
    return "\n".join(lines)


def _join_cells(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
