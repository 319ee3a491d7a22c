"""The families in --json, and losses at rounding level."""

import pytest
from studies import CONDITIONS, HOSTILE, create_record

import parefront
from parefront.results.record_files import write_record


def test_search_lists_the_points_or_a_reason_for_each_family(study_directory):
    families = parefront.compare(study_directory).to_json()["families"]
    assert list(families) == ["quantization", "pruning", "steps", "caching"]
    assert [point["name"] for point in families["quantization"]["points"]] == [HOSTILE, "slow"]
    expected_point = {"name": "both: narrow", "speedup": pytest.approx(4), "kl": pytest.approx(0.01)}
    assert families["pruning"] == {"points": [expected_point], "reason": None}
    assert families["steps"] == {"points": [], "reason": "No recipe of steps alone was measured."}


def test_run_has_no_families(tmp_path):
    write_record(tmp_path, create_record("original", 1, 0, job="run"))
    assert "families" not in parefront.compare(tmp_path).to_json()


def test_reason_names_different_originals(study_directory):
    conditions = CONDITIONS.model_copy(update={"model": "other"})
    write_record(study_directory, create_record("original", 1, 0, conditions=conditions))
    families = parefront.compare(study_directory).to_json()["families"]
    assert "different originals" in families["quantization"]["reason"]


def test_rounding_level_loss_is_none_except_in_the_raw_metrics(tmp_path):
    trial = create_record("exact", 4, 3e-9, ["quantize"], split="search")
    write_record(tmp_path, create_record("original", 1, 0))
    write_record(tmp_path, create_record("exact", 4, 3e-9, ["quantize"], trial_record=trial))
    write_record(tmp_path, create_record("exact: onnx", 2, 1e-9, job="ablation", split="search"))
    comparison = parefront.compare(tmp_path)
    document = comparison.to_json()
    assert document["families"]["quantization"]["points"][0]["kl"] == 0
    assert [loss for _, loss in document["shares"]["parts"].values()] == [0, 0]
    assert document["variants"][1]["metrics"]["kl"]["value"] == pytest.approx(3e-9)
    comparison.write(tmp_path / "report.md")
    for text in (repr(comparison), comparison._repr_html_(), (tmp_path / "report.md").read_text()):
        assert "no loss" in text
        assert "e-09" not in text
