"""Only comparable values are in the same column, axis or ranking."""

import pytest
from studies import CONDITIONS, create_record

import parefront
from parefront import InputError
from parefront.report.attribution import compute_family_curves
from parefront.results.record_files import write_record
from parefront.results.records import Scores


def write_kl_only(directory, name, speedup, kl, **conditions):
    record = create_record(name, speedup, kl, conditions=CONDITIONS.model_copy(update=conditions))
    del record.scores["f1"]
    write_record(directory, record)


def write_accuracy(directory, name, speedup, values, original_values, **fields):
    record = create_record(name, speedup, 0, ["quantize"], **fields)
    record.scores = {"accuracy": Scores(values=values, original=original_values, maximize=True)}
    write_record(directory, record)


@pytest.fixture(params=[("model", "large", "small"), ("steps", 50, 4)], ids=["model", "steps"])
def compare_two_originals(request, tmp_path):
    key, first_value, second_value = request.param
    write_kl_only(tmp_path, "original", 1, 0, **{key: first_value})
    write_kl_only(tmp_path, "int8", 4, 0.0005, **{key: first_value})
    write_kl_only(tmp_path, "original", 9, 0, **{key: second_value})
    return lambda **options: parefront.compare(tmp_path, across=key, **options)


@pytest.mark.parametrize(
    "options", [{"require": "kl<=0.001"}, {"minimize": "kl"}, {"weights": "kl=1"}, {"maximize": "speedup"}]
)
def test_relative_metric_cannot_rank_across_originals(compare_two_originals, options):
    with pytest.raises(InputError, match="relative to each variant's own original"):
        compare_two_originals(**options)


def test_originals_without_a_common_score_have_no_recommendation(compare_two_originals):
    result = compare_two_originals()
    assert (result.pick, result.front) == (None, [])
    assert "no variant is recommended" in result.to_json()["answer"]
    assert compare_two_originals(maximize="throughput").pick.metrics["speedup"].value == pytest.approx(9)


def test_trial_on_other_samples_shows_its_change_and_not_its_score(tmp_path):
    write_accuracy(tmp_path, "original", 1, [0, 0, 0, 1], [0, 0, 0, 1])
    write_accuracy(tmp_path, "trial", 2, [1, 1, 1, 0], [1, 1, 1, 1], split="search", status="stopped")
    result = parefront.compare(tmp_path)
    frame = result.frame.set_index("name")
    assert frame.accuracy.isna().to_dict() == {"original": False, "trial": True}
    assert frame.accuracy_change.to_dict() == {"original": 0, "trial": -0.25}
    assert result.to_json()["variants"][1]["metrics"]["accuracy"]["value"] == 0.75
    (curve,) = compute_family_curves(result.records, "accuracy")
    assert curve.points[-1].quality == -0.25


def test_variants_with_different_sample_counts_are_ranked_by_their_change(tmp_path):
    original_values = [1, 1, 1, 1, 0, 0, 0, 0]
    write_accuracy(tmp_path, "original", 1, original_values, original_values)
    write_accuracy(tmp_path, "lossless", 2, original_values, original_values)
    write_accuracy(tmp_path, "lossy", 1.5, [1, 1, 1, 0], original_values[:4])
    result = parefront.compare(tmp_path)
    assert list(result.objectives) == ["speedup", "accuracy_change"]
    assert [entry.name for entry in result.front] == ["lossless"]


def test_scores_of_an_edited_metric_get_a_separate_column(tmp_path):
    for day, name in enumerate(["older", "newer"], start=1):
        record = create_record(name, 2, 0)
        record.provenance.date = f"2027-01-0{day}"
        record.scores = {"rating": Scores(values=[day, day + 1], maximize=True, definition=name)}
        write_record(tmp_path, record)
    assert parefront.compare(tmp_path).frame.set_index("name").rating.dropna().to_dict() == {"newer": 2.5}
