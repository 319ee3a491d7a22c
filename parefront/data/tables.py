"""Reading tables of prompts, scores or votes."""

import csv
import io
import json
from pathlib import Path

from parefront.core.errors import InputError
from parefront.core.filesystem import read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet")


def read_rows(path: Path) -> list[dict[str, object]]:
    """Return the rows of the table in `path`, with lower-case column names."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        from parefront.data.parquet import read_parquet_rows

        rows = read_parquet_rows(path)
    elif suffix.startswith(".json"):
        rows = _parse_json_rows(read_text(path), path)
    else:
        rows = _parse_delimited_rows(read_text(path), path)
    if not rows:
        raise InputError(f"{path} has no rows.")
    return [{name.strip().lower(): cell for name, cell in row.items()} for row in rows]


def _parse_json_rows(text: str, path: Path) -> list[dict[str, object]]:
    documents = text.split("\n") if path.suffix.lower() == ".jsonl" else [text]
    rows = []
    for line_offset, document in enumerate(documents):
        try:
            value = json.loads(document.strip() or "[]")
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {line_offset + error.lineno}: {error.msg}.") from None
        except RecursionError:
            raise InputError(f"{path} is nested too deeply to be a table.") from None
        if isinstance(value, list):
            rows.extend(value)
        else:
            rows.append(value)
    if not all(isinstance(row, dict) for row in rows):
        raise InputError(f'{path}: each row must be an object, as in {{"column": "value"}}.')
    return rows


def _parse_delimited_rows(text: str, path: Path) -> list[dict[str, object]]:
    lines = _split_delimited_lines(text, path)
    if not lines:
        return []
    (_, header_cells), *data_lines = lines
    header = [name.strip().lower() for name in header_cells]
    duplicate_names = [name for name in header if name and header.count(name) > 1]
    if duplicate_names:
        raise InputError(f'{path}: the column "{duplicate_names[0]}" is duplicated. Rename or delete one.')
    column_names = {index: name for index, name in enumerate(header) if name}
    rows: list[dict[str, object]] = []
    for line_number, cells in data_lines:
        unnamed_indices = {index for index, cell in enumerate(cells) if cell.strip()} - column_names.keys()
        if cells[0].isdigit():  # pandas writes its index in a first column with no name.
            unnamed_indices.discard(0)
        if unnamed_indices:
            raise InputError(
                f"{path}, line {line_number}: a cell has no column name. The first line must name every "
                "column, with no title above it, and a cell that contains the delimiter needs quotes."
            )
        rows.append({name: cells[index] for index, name in column_names.items() if index < len(cells)})
    return rows


def _split_delimited_lines(text: str, path: Path) -> list[tuple[int, list[str]]]:
    """Return the line number and the cells of each non-blank row."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # A cell may be a whole document.
    if path.suffix.lower() == ".tsv":
        # TSV has no quoting, and a prompt may start with a quotation mark.
        reader = csv.reader(io.StringIO(text), delimiter="\t", quoting=csv.QUOTE_NONE)
    else:
        header_line = text.lstrip().partition("\n")[0]
        reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=header_line.count))
    try:
        return [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from None
