"""Preference rates by a metric, and ratings from votes."""

import json

import pytest

import parefront
from parefront import InputError


def test_win_tie_and_loss_rates_are_against_the_original(study_directory):
    row = parefront.compare(study_directory, prefer="f1").frame.set_index("name").loc["both"]
    assert (row.win_rate, row.tie_rate, row.loss_rate) == (0.25, 0.25, 0.5)


def test_votes_give_ratings_and_inter_rater_agreement(study_directory, tmp_path):
    paths = [tmp_path / "first.json", tmp_path / "second.json"]
    # Each rater prefers the variant on every fourth sample, but not the same ones among the first 200.
    for offset, path in enumerate(paths):
        votes = []
        for index in range(400):
            shifted_index = index + offset if index < 200 else index
            winner = "b" if shifted_index % 4 == 0 else "a"
            votes.append({"sample": index, "a": "original", "b": "both", "winner": winner})
        path.write_text(json.dumps(votes))
    result = parefront.compare(study_directory, votes=paths)
    frame = result.frame.set_index("name")
    assert frame.elo["original"] - frame.elo["both"] == pytest.approx(190.8, abs=1)  # odds of 3 to 1
    assert 10 < frame.elo["both"] - frame.elo_low["both"] < 20
    assert "agree 75% of the time (Krippendorff's alpha 0.33)" in result.notes[-1]


@pytest.mark.parametrize(
    ("vote", "message"),
    [
        ({"a": "original", "b": "bth", "winner": "a"}, 'Nearest: "both"'),
        ({"a": "original", "b": "both"}, '"winner" is missing'),
        ({"a": "original", "b": "both", "winner": "left"}, 'winner "left"'),
        ({"a": "both", "b": "both", "winner": "a"}, 'are both "both"'),
    ],
)
def test_invalid_vote_is_rejected(study_directory, tmp_path, vote, message):
    path = tmp_path / "votes.json"
    path.write_text(json.dumps([vote]))
    with pytest.raises(InputError, match=message):
        parefront.compare(study_directory, votes=path)


@pytest.mark.parametrize("has_vote_ids", [True, False])
def test_votes_in_two_downloads_count_once(study_directory, tmp_path, has_vote_ids):
    votes = [{"sample": index, "a": "original", "b": "both", "winner": "a"} for index in range(5)]
    for index, vote in enumerate(votes):
        vote.update({"vote_id": f"id-{index}"} if has_vote_ids else {"rater": "Ann"})
    paths = [tmp_path / "first.json", tmp_path / "second.json"]
    for path, count in zip(paths, (3, 5), strict=True):
        path.write_text(json.dumps(votes[:count]))
    assert parefront.compare(study_directory, votes=paths).variants[0].metrics["elo"].n == 5
