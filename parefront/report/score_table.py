"""Reading a user's table of scores."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from parefront.core.errors import InputError
from parefront.data.tables import read_rows
from parefront.report.entries import Entry
from parefront.results.statistics import Estimate

type Cell = str | float

_MISSING_VALUES = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "none", "null"}
_SUMMARY_ROW_NAMES = {"total", "sum", "average", "mean"}
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d{1,2}[./]\d{1,2}[./]\d{4}")
_IGNORED_SYMBOLS = re.compile(r"[\s$€£¥%'’]")
_GROUP_SEPARATORS = {".": ",", ",": "."}  # by decimal separator


@dataclass(frozen=True)
class _ColumnTypes:
    numeric: list[str]
    text: list[str]
    date: list[str]


def read_score_table(path: Path) -> list[Entry]:
    """Return one entry for each row.

    The first text column names the rows, each numeric column is a metric, and other text becomes a note.
    """
    raw_rows = read_rows(path)
    rows = list(map(_normalize_row, raw_rows))
    header = dict.fromkeys(column for raw_row in raw_rows for column in raw_row)
    cells_by_column = {column: [row[column] for row in rows if column in row] for column in header}
    columns = _classify_columns(cells_by_column)
    if not columns.text or not columns.numeric:
        raise InputError(
            f"{path} needs a column of names and a column of numbers, under a header in its first line."
        )
    name_column = columns.text[0]
    note_columns = columns.text[1:] + columns.date[1:]
    separators = _infer_decimal_separators(
        [cell for column in columns.numeric for cell in cells_by_column[column]]
    )
    entries = []
    for row_number, (raw_row, row) in enumerate(zip(raw_rows, rows, strict=True), start=1):
        # The name comes from the raw row, because "none" is a valid name.
        name = str(raw_row.get(name_column) or "").strip()
        if not name:
            raise InputError(
                f'{path}, row {row_number}: "{name_column}" is empty, and each row needs a name.'
            )
        if row_number == len(rows) and name.lower() in _SUMMARY_ROW_NAMES:
            raise InputError(f'{path}: the last row, "{name}", would be ranked with the others. Remove it.')
        metrics = {
            column: Estimate(_parse_number(row[column], separators, f'{path}, row "{name}", {column}'))
            for column in columns.numeric
            if column in row
        }
        notes = [f"{column}: {row[column]}" for column in note_columns if column in row]
        date = str(row.get(columns.date[0]) or "") if columns.date else ""
        entries.append(Entry(name, metrics, notes=notes, date=date))
    return entries


def _normalize_row(raw_row: dict[str, object]) -> dict[str, Cell]:
    """Return the cells that have a value: numbers unchanged, and all others as stripped text."""
    row: dict[str, Cell] = {}
    for column, cell in raw_row.items():
        text = str(cell).strip()
        if text.lower() in _MISSING_VALUES:
            continue
        row[column] = cell if type(cell) is int or type(cell) is float else text
    return row


def _classify_columns(cells_by_column: dict[str, list[Cell]]) -> _ColumnTypes:
    """Classify each column that is not empty. It is numeric if at least half of its cells are numbers."""
    columns = _ColumnTypes(numeric=[], text=[], date=[])
    for column, cells in cells_by_column.items():
        if not cells:
            continue
        if column == "date" or _DATE.match(str(cells[0])):
            columns.date.append(column)
        elif 2 * sum(bool(_parse_by_separator(cell)) for cell in cells) >= len(cells):
            columns.numeric.append(column)
        else:
            columns.text.append(column)
    return columns


def _parse_by_separator(cell: Cell) -> dict[str, float]:
    """Return the value of `cell` under each decimal separator with which it is a valid number."""
    if not isinstance(cell, str):
        return dict.fromkeys(_GROUP_SEPARATORS, float(cell)) if math.isfinite(cell) else {}
    text = _IGNORED_SYMBOLS.sub("", cell).replace("−", "-")
    divisor = 100 if "%" in cell else 1
    values = {}
    for decimal, group in _GROUP_SEPARATORS.items():
        mantissa = rf"(\d+|[1-9]\d{{0,2}}(\{group}\d{{3}})+)(\{decimal}\d*)?|\{decimal}\d+"
        if re.fullmatch(rf"[-+]?({mantissa})(e[-+]?\d{{1,2}})?", text, re.I):
            values[decimal] = float(text.replace(group, "").replace(decimal, ".")) / divisor
    return values


def _infer_decimal_separators(cells: list[Cell]) -> set[str]:
    """Return the separators that are consistent with `cells`. Without any comma, that is the point."""
    unambiguous_separators = {
        separator for values in map(_parse_by_separator, cells) if len(values) == 1 for separator in values
    }
    if len(unambiguous_separators) == 1:
        return unambiguous_separators
    return {".", ","} if any("," in str(cell) for cell in cells) else {"."}


def _parse_number(cell: Cell, separators: Collection[str], location: str) -> float:
    values = {value for separator, value in _parse_by_separator(cell).items() if separator in separators}
    if not values:
        raise InputError(f'{location}: "{cell}" is not a number. Correct it, or leave the cell empty.')
    if len(values) > 1:
        alternatives = " or ".join(f"{value:g}" for value in sorted(values))
        raise InputError(f'{location}: "{cell}" could be {alternatives}. Write one of those.')
    return values.pop()
