"""A comparison as a table in the terminal."""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from parefront.core.errors import strip_control_characters
from parefront.report import layout, recommendation
from parefront.report.comparability import CHANGE_SUFFIX
from parefront.report.comparison_data import ComparisonData
from parefront.report.entries import Entry, collect_categories
from parefront.report.formatting import format_number
from parefront.report.weights import WEIGHTED_METRIC

_MAX_ROWS = 40
_DEFAULT_WIDTH = 120  # For output that does not go to a terminal.
_LAST_OMITTED_COLUMNS = ("latency_s", "size_mb")
_UNLIMITED_WIDTH = 10_000


def print_comparison(comparison: ComparisonData, console: Console) -> None:
    """Print the conditions, the table, the notes and the recommendation."""

    def print_line(line: str, style: str = "") -> None:
        console.print(_to_plain_text(line, style), soft_wrap=True)

    entries = layout.sort_entries(comparison)
    if any(entry.status == "ok" for entry in entries):
        entries = [entry for entry in entries if entry.status != "stopped"]
    visible_entries = _limit_rows(entries, comparison.pick)
    for line in layout.describe_conditions(comparison):
        print_line(line)
    table, omitted_columns = _fit_table(comparison, visible_entries, console)
    console.print(table, crop=False)
    if omitted_columns:
        print_line(f"Omitted for width: {', '.join(omitted_columns)}. --report and --json have every metric.")
    for line in _describe_entries(visible_entries):
        print_line(line)
    if hidden_count := len(entries) - len(visible_entries):
        print_line(f"{hidden_count} more variants are not shown. --report and --json list them.")
    if stopped_count := len(comparison.variants) - len(entries):
        print_line(
            f"{stopped_count} more trials were stopped by the search. The report and --json list them."
        )
    for line in dict.fromkeys(comparison.notes):
        print_line(line)
    if comparison.attribution:
        print_line(str(comparison.attribution))
    if any(entry.record for entry in visible_entries):
        print_line("Each value is followed by its 95% confidence interval.", "dim")
    if paragraph := recommendation.format_recommendation(comparison):
        print_line(paragraph, "bold")
    if command := recommendation.format_save_command(comparison.pick):
        print_line(f"To save it: {command}")
    if comparison.report:
        print_line(f"Report: {comparison.report}")


def print_rows(title: str, rows: Sequence[Mapping[str, object]], console: Console) -> None:
    """Print a plain table, such as a sensitivity map. The keys of the first row are its header."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    if rows:
        for column in rows[0]:
            table.add_column(_to_plain_text(column), overflow="fold")
    for row in rows:
        cells = [format_number(value) if isinstance(value, float) else str(value) for value in row.values()]
        table.add_row(*map(_to_plain_text, cells))
    console.print(_to_plain_text(title, "bold"), table)


def render_text(comparison: ComparisonData) -> str:
    """Return the output of `print_comparison` as a string."""
    buffer = io.StringIO()
    print_comparison(comparison, Console(file=buffer, width=_DEFAULT_WIDTH, force_jupyter=False))
    return buffer.getvalue()


def _limit_rows(entries: list[Entry], recommended: Entry | None) -> list[Entry]:
    """Keep the originals, the recommended variant, the front and then the others, in their present order."""
    by_priority = sorted(
        entries, key=lambda entry: (not entry.is_original, entry is not recommended, not entry.on_front)
    )
    visible_ids = set(map(id, by_priority[:_MAX_ROWS]))
    return [entry for entry in entries if id(entry) in visible_ids]


def _fit_table(
    comparison: ComparisonData, entries: Sequence[Entry], console: Console
) -> tuple[Table, list[str]]:
    """Return the table, and the columns that it omits to fit `console`.

    Intervals are stacked before any column is omitted. If the columns that decide the ranking are still too
    wide, the table overflows, because shrinking it would truncate digits.
    """
    max_width = console.width if console.is_terminal else max(console.width, _DEFAULT_WIDTH)
    # A column METRIC_change is needed only if a visible row was scored on other samples.
    redundant_columns = _collect_change_columns(comparison.variants) - _collect_change_columns(entries)
    columns = [name for name in comparison.columns if name not in redundant_columns]
    optional_columns = _list_optional_columns(comparison, columns)
    attempts = [(False, 0), *((True, count) for count in range(len(optional_columns) + 1))]
    for stack_intervals, omitted_count in attempts:
        omitted_columns = [name for name in columns if name in optional_columns[:omitted_count]]
        visible_columns = [name for name in columns if name not in omitted_columns]
        table = _create_table(comparison, entries, visible_columns, stack_intervals)
        table.width = Measurement.get(console, console.options.update_width(_UNLIMITED_WIDTH), table).maximum
        if table.width <= max_width:
            break
    return table, omitted_columns


def _list_optional_columns(comparison: ComparisonData, columns: Sequence[str]) -> list[str]:
    """Return the `columns` that do not decide the ranking, in the order in which to omit them."""
    limits = comparison.selection.limits if comparison.selection else comparison.requirements
    required_columns = {"speedup", *comparison.objectives, *(limit.metric for limit in limits)}
    if comparison.weights:
        required_columns |= {WEIGHTED_METRIC, *comparison.weights}
    optional_columns = [name for name in reversed(columns) if name not in required_columns]
    return sorted(optional_columns, key=lambda name: name in _LAST_OMITTED_COLUMNS)


def _create_table(
    comparison: ComparisonData, entries: Sequence[Entry], columns: Sequence[str], stack_intervals: bool
) -> Table:
    dates = {entry.date for entry in entries}
    has_date_column = len(dates) > 1 or (not comparison.records and any(dates))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in ("variant", ""):
        table.add_column(_to_plain_text(name), justify="left", no_wrap=True)
    for name in columns:
        table.add_column(_to_plain_text(name), justify="right", no_wrap=True)
    if has_date_column:
        table.add_column(_to_plain_text("date"), justify="right", no_wrap=True)
    for entry in entries:
        cells = []
        for name in columns:
            value, interval = layout.format_metric_cell(entry, name)
            if stack_intervals:
                interval = interval.replace("–", " to ").replace(" to ", "\nto ")
            cells.append(Text.assemble(value, (f"\n{interval}" if interval else "", "dim")))
        if has_date_column:
            cells.append(_to_plain_text(entry.date))
        name_cell = _to_plain_text(entry.name, "bold" if entry.on_front else "")
        table.add_row(name_cell, layout.get_status_label(entry), *cells)
    return table


def _collect_change_columns(entries: Sequence[Entry]) -> set[str]:
    return {name + CHANGE_SUFFIX for entry in entries for name in entry.off_sample_metrics}


def _describe_entries(entries: Sequence[Entry]) -> Iterator[str]:
    """Yield each note once, after the names of all the variants that have it."""
    names_by_note: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        for note in dict.fromkeys([*layout.describe_changes(entry), *entry.notes]):
            names_by_note[note].append(entry.name)
    notes_by_names: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for note, names in names_by_note.items():
        notes_by_names[tuple(names)].append(note)
    for group, notes in sorted(notes_by_names.items(), key=lambda item: len(item[0]) > 1):
        yield f"{', '.join(group)}: {' '.join(notes)}"
    for category in collect_categories(entries):
        names = [entry.name for entry in entries if category in entry.category_fronts]
        yield f"Front for {category}: {', '.join(names)}"


def _to_plain_text(line: str, style: str = "") -> Text:
    """Return `line` so that neither rich markup nor terminal escape sequences in it are interpreted."""
    return Text(strip_control_characters(line), style)
