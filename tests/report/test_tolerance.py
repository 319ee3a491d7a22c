"""The steps of the report's tolerance control."""

import pytest
from studies import HOSTILE, create_record, write_image_study

import parefront
from parefront.report import tolerance
from parefront.report.decision import create_decision
from parefront.report.tolerance import compute_tolerance_steps
from parefront.results.record_files import write_record


def get_recommended_names(steps):
    return [step.comparison.pick and step.comparison.pick.name for step in steps]


@pytest.mark.parametrize("other_limits", [[], ["speedup>=3"]])
def test_each_step_agrees_with_its_requirement(study_directory, other_limits):
    steps = compute_tolerance_steps(parefront.compare(study_directory, require=["kl<=0.02", *other_limits]))
    assert get_recommended_names(steps)[-2:] == [HOSTILE, "both"]
    for step in steps:
        expected = parefront.compare(study_directory, require=[str(step.tolerance), *other_limits])
        assert step.comparison.pick.name == expected.pick.name
        assert create_decision(step.comparison) == create_decision(expected)


def test_steps_of_a_maximized_metric_descend(tmp_path):
    steps = compute_tolerance_steps(parefront.compare(write_image_study(tmp_path)))
    assert get_recommended_names(steps) == ["original", "trial-001", HOSTILE]
    assert [str(step.tolerance) for step in steps] == ["dino>=1", "dino>=0.996", "dino>=0.9"]


def test_unmet_requirement_can_be_loosened(study_directory):
    steps = compute_tolerance_steps(parefront.compare(study_directory, require=["kl<=1e-4", "speedup>=3"]))
    assert get_recommended_names(steps) == [None, HOSTILE, "both"]


def test_step_count_is_limited_and_both_ends_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(tolerance, "_MAX_EVALUATIONS", 1)
    write_record(tmp_path, create_record("original", 1, 0))
    for index in range(1, 21):
        write_record(tmp_path, create_record(f"v{index}", 1 + index, index / 500))
    names = get_recommended_names(compute_tolerance_steps(parefront.compare(tmp_path)))
    assert len(names) <= 9
    assert (names[0], names[-1]) == ("original", "v20")


def test_weights_and_score_tables_have_no_steps(study_directory, compare_table):
    assert compute_tolerance_steps(parefront.compare(study_directory, weights="kl=1,speedup=1")) == []
    assert compute_tolerance_steps(compare_table("name,speedup,kl\na,2,0.001\nb,4,0.1\n")) == []
