"""`compare`: ranking stored results and tables of scores."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from parefront.core.filesystem import PathLike
from parefront.report.comparison import Comparison
from parefront.report.criteria import Names, to_list
from parefront.report.loading import load_entries
from parefront.report.preference import add_preference_rates
from parefront.report.votes import add_ratings, describe_agreement, read_votes


def compare(
    *sources: PathLike,
    maximize: Names = (),
    minimize: Names = (),
    require: Names = (),
    weights: str | Mapping[str, float] | None = None,
    scale: str = "minmax",
    across: Names = (),
    prefer: str | None = None,
    votes: PathLike | Sequence[PathLike] = (),
    requests: int = 1_000_000,
) -> Comparison:
    """Compute the Pareto front of stored results or of tables of scores, and recommend a variant.

    Args:
        *sources: Output directories of earlier jobs, or tables with one row for each variant.
        maximize: The metric or metrics to maximize.
        minimize: The metric or metrics to minimize.
        require: One or more requirements on metrics, such as "kl<=0.01".
        weights: Add the metric `weighted`, and recommend by it. A mapping from metric names to weights,
            or a string such as "a=0.6,b=0.4".
        scale: How `weights` normalizes each metric: "minmax" or "none".
        across: The conditions that may differ between records, such as "batch_size".
        prefer: Add win, tie and loss rates against the original, by this per-sample metric.
        votes: One or more files of votes that were exported from the report. They add the metric `elo`.
        requests: The number of requests for which time, cost and energy are projected.

    Returns:
        The variants of all sources, with their front and the recommendation.

    Raises:
        InputError: A source is missing or invalid, a metric is unknown, or the records differ in a
            condition that is not in `across`.
    """
    source_paths = [Path(source) for source in sources]
    loaded = load_entries(source_paths, to_list(across))
    entries = add_preference_rates(loaded.entries, prefer) if prefer else loaded.entries
    vote_paths = _list_unique_paths(votes)
    parsed_votes = read_votes(vote_paths, [entry.name for entry in entries])
    return Comparison(
        add_ratings(entries, parsed_votes),
        loaded.auxiliary_records,
        maximize=maximize,
        minimize=minimize,
        require=require,
        weights=weights,
        scale=scale,
        notes=[describe_agreement(parsed_votes)] if parsed_votes else [],
        damage_notes=loaded.damage_notes,
        request_count=requests,
        source_paths=[*source_paths, *vote_paths],
    )


def _list_unique_paths(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    if isinstance(paths, str | os.PathLike):
        return [Path(paths)]
    return list(dict.fromkeys(map(Path, paths)))
