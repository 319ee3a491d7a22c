"""Partitioning samples into splits."""

import pytest

from parefront.data.rows import Row
from parefront.data.splits import Sample, normalize_text, split_samples


def create_samples(texts):
    return [Sample(text, Row(text)) for text in texts]


def test_duplicates_share_a_split_and_the_input_order_is_ignored():
    templates = ("Text {}", "Text {}", "text  {}")
    texts = [template.format(index) for index in range(30) for template in templates]
    splits = split_samples(create_samples(texts), list, hold_out_all=False, seed=0)
    texts_by_split = [{normalize_text(sample.row.text) for sample in split} for split in splits.values()]
    assert sorted(map(len, texts_by_split)) == [5, 10, 15]
    assert len(set.union(*texts_by_split)) == 30
    assert splits == split_samples(create_samples(texts[::-1]), list, hold_out_all=False, seed=0)
    assert splits != split_samples(create_samples(texts), list, hold_out_all=False, seed=1)


@pytest.mark.parametrize(("sample_count", "hold_out_all"), [(2, False), (20, True)])
def test_fully_held_out_data_is_never_used_for_calibration_or_search(sample_count, hold_out_all):
    user_samples = create_samples(f"user {index}" for index in range(sample_count))
    built_in_samples = create_samples(["user 0", *(f"built-in {index}" for index in range(12))])
    splits = split_samples(user_samples, lambda: built_in_samples, hold_out_all, seed=0)
    assert len(splits["held-out"]) == sample_count
    assert {sample.content.split()[0] for sample in splits["calibration"] + splits["search"]} == {"built-in"}
