"""Partitioning samples into three disjoint splits."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from parefront.core.hashing import compute_digest
from parefront.data.rows import Row

Split = Literal["calibration", "search", "held-out"]

BUILT_IN_DIRECTORY = Path(__file__).parent
# Groups of samples are assigned round-robin in this order.
_SPLIT_CYCLE: list[Split] = ["held-out", "search", "calibration", "held-out", "search", "held-out"]
MIN_SAMPLES_TO_SPLIT = len(_SPLIT_CYCLE)


@dataclass(frozen=True)
class Sample:
    """One model input, and the row that it came from."""

    content: Any  # Token ids, a prompt or a class label.
    row: Row
    seed: int = 0
    is_window: bool = False  # A window of running text, which includes its continuation.


def split_samples(
    user_samples: list[Sample],
    load_built_in_samples: Callable[[], list[Sample]],
    hold_out_all: bool,
    seed: int,
) -> dict[Split, list[Sample]]:
    """Partition `user_samples`, independent of their order.

    Texts that differ only in case or whitespace share a split. If `hold_out_all` is set or there are too few
    texts, all of them are held out, and the built-in samples fill the calibration and search splits.
    """
    user_groups = _group_and_shuffle(user_samples, seed)
    if not hold_out_all and len(user_groups) >= MIN_SAMPLES_TO_SPLIT:
        return _assign_groups(list(user_groups.values()))
    built_in_groups = _group_and_shuffle(load_built_in_samples(), seed)
    splits = _assign_groups([group for text, group in built_in_groups.items() if text not in user_groups])
    if user_samples:
        splits["held-out"] = [sample for group in user_groups.values() for sample in group]
    return splits


def assign_seeds(samples: list[Sample], split: Split, seed: int) -> list[Sample]:
    """Return copies of `samples`, each with a seed derived from `seed`, `split` and its index."""
    return [
        replace(sample, seed=int(compute_digest([seed, split, index])[:12], 16))
        for index, sample in enumerate(samples)
    ]


def normalize_text(text: str) -> str:
    return " ".join(text.casefold().split())


def _assign_groups(groups: list[list[Sample]]) -> dict[Split, list[Sample]]:
    splits: dict[Split, list[Sample]] = {split: [] for split in _SPLIT_CYCLE}
    for index, group in enumerate(groups):
        splits[_SPLIT_CYCLE[index % len(_SPLIT_CYCLE)]].extend(group)
    return splits


def _group_and_shuffle(samples: list[Sample], seed: int) -> dict[str, list[Sample]]:
    """Return the distinct samples by normalized text, in an order that depends only on content and `seed`."""
    groups: dict[str, dict[str, Sample]] = defaultdict(dict)
    for sample in samples:
        row = sample.row
        digest = compute_digest([sample.content, row.choices, row.references, row.category])
        groups[normalize_text(row.text)][digest] = sample
    shuffled_texts = sorted(groups, key=lambda text: compute_digest([seed, text]))
    return {text: [groups[text][digest] for digest in sorted(groups[text])] for text in shuffled_texts}
