"""Printing results to stdout, as tables or JSON. The renderers are imported lazily, to keep --help fast."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich.console import Console

if TYPE_CHECKING:
    from pandas import DataFrame

    from parefront.report.comparison import Comparison

_MAX_LAYER_ROWS = 10


def print_result(comparison: Comparison, as_json: bool) -> None:
    """Print the variants of `comparison`, with its recommendation and notes."""
    if as_json:
        from parefront.report.renderers.json_report import render_json

        print(render_json(comparison))
    else:
        from parefront.report.renderers.terminal import print_comparison

        print_comparison(comparison, Console())


def print_frames(frames: Mapping[str, DataFrame], as_json: bool) -> None:
    """Print each data frame under its name."""
    rows_by_name = {name: _to_rows(frame) for name, frame in frames.items()}
    if as_json:
        print(json.dumps(rows_by_name, indent=1))
        return
    from parefront.report.renderers.terminal import print_rows

    for name, rows in rows_by_name.items():
        print_rows(name, rows, Console())


def print_inspection(frames: dict[str, DataFrame], as_json: bool) -> None:
    """Print the result of `parefront.inspect`. A table lists only the slowest layers, and JSON lists all."""
    if not as_json:
        frames = frames | {"layers": frames["layers"].nlargest(_MAX_LAYER_ROWS, "time_share")}
    print_frames(frames, as_json)


def print_dry_runs(frames: dict[str, DataFrame], as_json: bool) -> None:
    """Print the result of `parefront.dry_run` for each recipe."""
    if not as_json:
        frames = {recipe: _group_by_module_pattern(frame) for recipe, frame in frames.items()}
    print_frames(frames, as_json)


def _to_rows(frame: DataFrame) -> list[dict[str, object]]:
    return [{str(column): value for column, value in row.items()} for row in frame.to_dict("records")]


def _group_by_module_pattern(frame: DataFrame) -> DataFrame:
    """Merge and count the rows whose module names differ only in their indices."""
    if frame.empty:
        return frame
    patterns = frame.module.str.replace(r"\b\d+\b", "*", regex=True)
    columns = ["runtime", "method", "module", "effect"]
    return frame.assign(module=patterns).value_counts(columns, sort=False).reset_index()
