"""Reading the user's texts, prompts and tasks."""

import ast
import contextlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_uppercase

from parefront.core.errors import InputError, describe_error, suggest_nearest
from parefront.core.filesystem import read_text
from parefront.data.tables import TABLE_SUFFIXES, read_rows

_HUB_PREFIX = "hf://datasets/"
# In order of preference.
_TEXT_COLUMNS = ("prompt", "text", "query", "question", "caption", "instruction")
_ANSWER_COLUMNS = ("reference", "references", "answer", "answers", "gold", "target")


@dataclass(frozen=True)
class Row:
    """One text or prompt, with its optional category and expected answers."""

    text: str
    category: str | None = None
    references: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    answer: int | None = None  # The index of the correct choice.
    cells: dict[str, object] = field(default_factory=dict)  # Every column, for the user's metrics.


@dataclass(frozen=True)
class Dataset:
    """The content of the user's data file."""

    rows: list[Row]
    are_prompts: bool = False  # Inferred from the column names.
    full_text: str | None = None  # The unsplit content of a text file.


def read_data(source: str | Path, column: str | None = None) -> Dataset:
    """Read the lines of a text file, or the rows of a table whose text is in `column`."""
    path = resolve_data_path(str(source))
    if path.suffix.lower() in TABLE_SUFFIXES:
        dataset = _parse_table(read_rows(path), column, str(source))
    elif column:
        raise InputError(f"{source} is not a table ({', '.join(TABLE_SUFFIXES)}), so omit --column.")
    else:
        full_text = read_text(path)
        rows = [Row(line.strip()) for line in full_text.split("\n") if line.strip()]
        dataset = Dataset(rows, full_text=full_text)
    if not dataset.rows:
        raise InputError(f"{source} contains no text.")
    return dataset


def resolve_data_path(source: str) -> Path:
    """Return the local path of `source`. Download it first if it is a file on the hub."""
    if not source.startswith(_HUB_PREFIX):
        return Path(source)
    import huggingface_hub as hub

    try:
        owner, name_and_revision, file_name = source.removeprefix(_HUB_PREFIX).split("/", 2)
    except ValueError:
        raise InputError(f"{source} names no file. Write {_HUB_PREFIX}OWNER/NAME/FILE.") from None
    name, _, revision = name_and_revision.partition("@")
    try:
        return Path(
            hub.hf_hub_download(f"{owner}/{name}", file_name, repo_type="dataset", revision=revision or None)
        )
    except (OSError, ValueError, hub.errors.EntryNotFoundError) as error:
        raise InputError(f"The hub does not serve {source}. {describe_error(error)}") from None


def _parse_table(table: list[dict[str, object]], requested_column: str | None, source: str) -> Dataset:
    columns = list(dict.fromkeys(name for cells in table for name in cells))
    text_column = _select_text_column(columns, requested_column, source)
    answer_column = next((name for name in _ANSWER_COLUMNS if name in columns and name != text_column), "")
    rows = []
    for row_number, cells in enumerate(table, start=1):
        text = cells.get(text_column) or ""
        if not isinstance(text, str):
            raise InputError(
                f'{source}, row {row_number}: "{text_column}" must be a string, not {type(text).__name__}.'
            )
        if not text.strip():
            continue
        try:
            rows.append(_parse_row(text.strip(), cells, cells.get(answer_column)))
        except ValueError as error:
            raise InputError(f"{source}, row {row_number}: {error}") from None
    if any(row.choices and row.answer == len(row.choices) for row in rows):
        raise InputError(
            f'{source}: "{answer_column}" has an index past the last choice. Count from 0, or use letters.'
        )
    return Dataset(rows, are_prompts=text_column != "text" or bool(answer_column))


def _select_text_column(columns: list[str], requested_column: str | None, source: str) -> str:
    if requested_column:
        column = requested_column.strip().lower()
        if column not in columns:
            raise InputError(
                f'{source} has no column "{requested_column}". {suggest_nearest(column, columns)}'
            )
        return column
    for column in _TEXT_COLUMNS:
        if column in columns:
            return column
    raise InputError(
        f"{source} has the columns {', '.join(columns):.200}. "
        'Select one with --column, or name it "prompt" or "text" in the first line.'
    )


def _parse_row(text: str, cells: dict[str, object], answer: object) -> Row:
    category_cell = cells.get("category")
    category = None if category_cell is None else (str(category_cell).strip() or None)
    if not cells.get("choices"):
        return Row(text, category, references=_parse_references(answer), cells=cells)
    choices = _parse_choices(cells["choices"])
    return Row(text, category, choices=choices, answer=_parse_answer_index(answer, choices), cells=cells)


def _parse_list_literal(cell: object) -> object:
    """Parse a list in JSON or Python syntax, as a CSV file stores one. Return any other cell unchanged."""
    if isinstance(cell, str) and re.fullmatch(r"\s*\[.*\]\s*", cell, re.DOTALL):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError):
                return parse(cell.strip())
    return cell


def _parse_references(cell: object) -> tuple[str, ...]:
    if isinstance(cell, dict) and "text" in cell:  # The layout of SQuAD.
        value = _parse_list_literal(cell["text"])
    else:
        value = _parse_list_literal(cell)
    is_string_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
    if isinstance(cell, str) and not is_string_list:
        value = cell  # A literal answer, such as "[1, 2]".
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict | list) for item in items):
        raise ValueError("a reference must be a string, or a list of strings.")
    references = [str(item).strip() for item in items if item is not None]
    return tuple(reference for reference in references if reference)


def _parse_choices(cell: object) -> tuple[str, ...]:
    choices = _parse_list_literal(cell)
    if not isinstance(choices, list) or len(choices) < 2 or not all(str(item).strip() for item in choices):
        raise ValueError('"choices" must list two or more strings, as in ["yes", "no"].')
    return tuple(map(str, choices))


def _parse_answer_index(answer: object, choices: tuple[str, ...]) -> int:
    """Interpret `answer` as a zero-based index, a letter or the text of a choice.

    In a CSV file, "2" can be both an index and a text. The index `len(choices)` is accepted, so that the
    caller can report one-based answers.
    """
    indices = range(len(choices) + 1)
    if isinstance(answer, int | float) and not isinstance(answer, bool) and answer in indices:
        return int(answer)
    answer_text = str(answer).strip()
    letters = ascii_uppercase[: len(choices)]
    matches = {index for index, choice in enumerate(choices) if answer_text == choice.strip()}
    matches |= {index for index in indices if answer_text == str(index)}
    matches |= {index for index, letter in enumerate(letters) if answer_text == letter}
    if len(matches) != 1:
        cause = "matches several choices" if matches else "is not the index, letter or text of a choice"
        raise ValueError(
            f'the answer "{answer_text}" {cause}. Give its zero-based index, as a number in JSON Lines.'
        )
    return matches.pop()
