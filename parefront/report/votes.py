"""Pairwise votes: reading them, Elo ratings, and inter-rater agreement."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from parefront.core.errors import InputError, suggest_nearest
from parefront.data.tables import read_rows
from parefront.report.entries import Entry
from parefront.results.statistics import Estimate

_MEAN_RATING = 1000
_ELO_SCALE = 400 / math.log(10)
_RESAMPLE_COUNT = 200
_MIN_RATERS_TO_RESAMPLE = 5
_SCORES_BY_WINNER = {"a": 1.0, "b": 0.0, "tie": 0.5}


@dataclass(frozen=True)
class Vote:
    """One rater's preference between two variants on one sample. The names are in sorted order."""

    rater: str
    sample: str
    first_name: str
    second_name: str
    first_score: float  # 1 for a win, 0.5 for a tie and 0 for a loss


def read_votes(paths: Sequence[Path], variant_names: Sequence[str]) -> list[Vote]:
    """Read the vote files. A vote that is in several of them, as after two downloads, counts once."""
    votes: dict[object, Vote] = {}
    for path in paths:
        votes |= _read_vote_file(path, variant_names)
    return list(votes.values())


def add_ratings(entries: Sequence[Entry], votes: Sequence[Vote]) -> list[Entry]:
    """Return `entries` with the metric elo for each variant that has votes."""
    ratings = _estimate_ratings(votes) if votes else {}
    return [
        entry.with_metrics({"elo": ratings[entry.name]}) if entry.name in ratings else entry
        for entry in entries
    ]


def describe_agreement(votes: Sequence[Vote]) -> str:
    """Return a note on the agreement, and Krippendorff's alpha, of raters who rated the same outputs."""
    scores_by_item: dict[tuple[str, str, str], dict[str, float]] = defaultdict(dict)
    for vote in votes:
        scores_by_item[vote.sample, vote.first_name, vote.second_name][vote.rater] = vote.first_score
    shared_items = [list(scores.values()) for scores in scores_by_item.values() if len(scores) > 1]
    count_note = f"elo is from {len(votes)} votes by {len({vote.rater for vote in votes})} raters."
    if not shared_items:
        return f"{count_note} No two of them rated the same pair, so their agreement is unknown."
    score_counts = Counter(score for scores in shared_items for score in scores)
    total = score_counts.total()
    observed_disagreement = sum(
        (left != right) / (len(scores) - 1)
        for scores in shared_items
        for left, right in itertools.permutations(scores, 2)
    )
    expected_disagreement = (total**2 - sum(count**2 for count in score_counts.values())) / (total - 1)
    note = (
        f"{count_note} On the {len(shared_items)} pairs with several raters, "
        f"they agree {1 - observed_disagreement / total:.0%} of the time"
    )
    if expected_disagreement:
        note += f" (Krippendorff's alpha {1 - observed_disagreement / expected_disagreement:.2f})"
    return f"{note}."


def _read_vote_file(path: Path, variant_names: Sequence[str]) -> dict[object, Vote]:
    """Return the votes, keyed by vote_id, or else by the rater, the sample, the pair and the repetition."""
    votes: dict[object, Vote] = {}
    repeat_counts: Counter[tuple[str, ...]] = Counter()
    for row_number, cells in enumerate(read_rows(path), start=1):
        row = {key: str(value).strip() for key, value in cells.items() if value is not None}
        _validate_row(row, variant_names, f"{path}, row {row_number}")
        first_name, second_name = sorted([row["a"], row["b"]])
        rater = row.get("rater") or str(path.resolve())
        sample = row.get("sample") or f"{path.resolve()} {row_number}"
        identity = rater, sample, first_name, second_name
        repeat_counts[identity] += 1
        key = row.get("vote_id") or (*identity, repeat_counts[identity])
        score = _SCORES_BY_WINNER[row["winner"].lower()]
        votes[key] = Vote(*identity, score if first_name == row["a"] else 1 - score)
    return votes


def _validate_row(row: Mapping[str, str], variant_names: Sequence[str], location: str) -> None:
    for key in ("a", "b", "winner"):
        if not row.get(key):
            raise InputError(f'{location}: "{key}" is missing. A vote has a, b, and a winner of a, b or tie.')
    for name in (row["a"], row["b"]):
        if name not in variant_names:
            raise InputError(
                f'{location}: there is no variant "{name}" here. {suggest_nearest(name, variant_names)}'
            )
    if row["winner"].lower() not in _SCORES_BY_WINNER:
        raise InputError(f'{location}: winner "{row["winner"]}" is not valid. Use a, b or tie.')
    if row["a"] == row["b"]:
        raise InputError(f'{location}: a and b are both "{row["a"]}". Name two different variants.')


def _estimate_ratings(votes: Sequence[Vote]) -> dict[str, Estimate]:
    """Return Bradley-Terry strengths on the Elo scale, centred at 1000. A tie is half a win for each side."""
    import choix
    from scipy.sparse.csgraph import connected_components

    names = sorted({name for vote in votes for name in (vote.first_name, vote.second_name)})
    first_indices = np.array([names.index(vote.first_name) for vote in votes])
    second_indices = np.array([names.index(vote.second_name) for vote in votes])
    first_scores = np.array([vote.first_score for vote in votes])

    def count_wins(vote_weights: np.ndarray) -> np.ndarray:
        wins = np.zeros((len(names), len(names)))
        np.add.at(wins, (first_indices, second_indices), vote_weights * first_scores)
        np.add.at(wins, (second_indices, first_indices), vote_weights * (1 - first_scores))
        return wins

    observed_wins = count_wins(np.ones(len(votes)))
    group_count, _ = connected_components(observed_wins, directed=False)
    if group_count > 1:
        raise InputError(
            f"--votes: the variants form {group_count} groups that were never compared, so their ratings "
            "have no common scale. Add votes between the groups."
        )
    pair_counts = observed_wins + observed_wins.T
    # A prior of one tie for each compared pair keeps the rating of an undefeated variant finite.
    prior = 0.5 * (pair_counts > 0)

    def fit_ratings(wins: np.ndarray) -> np.ndarray:
        strengths = choix.ilsr_pairwise_dense(wins + prior, max_iter=1000, tol=1e-5)
        return np.asarray(_MEAN_RATING + _ELO_SCALE * strengths)

    # A Bayesian bootstrap. With enough raters, the votes of one rater are resampled as a cluster.
    raters, cluster_indices = np.unique([vote.rater for vote in votes], return_inverse=True)
    if len(raters) < _MIN_RATERS_TO_RESAMPLE:
        cluster_indices = np.arange(len(votes))
    cluster_count = cluster_indices.max() + 1
    rng = np.random.default_rng(0)
    resampled_ratings = []
    for cluster_weights in rng.dirichlet(np.ones(cluster_count), _RESAMPLE_COUNT) * cluster_count:
        # The prior is resampled too, or unanimous votes would give an interval of zero width.
        prior_noise = prior * (rng.gamma(0.5, 2, prior.shape) - 0.99)
        resampled_ratings.append(fit_ratings(count_wins(cluster_weights[cluster_indices]) + prior_noise))
    lows, highs = np.quantile(resampled_ratings, [0.025, 0.975], axis=0).tolist()
    ratings = fit_ratings(observed_wins).tolist()
    vote_counts = pair_counts.sum(1).round()
    return {
        name: Estimate(rating, min(low, rating), max(high, rating), int(vote_count))
        for name, rating, low, high, vote_count in zip(names, ratings, lows, highs, vote_counts, strict=True)
    }
