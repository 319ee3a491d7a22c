"""Fronts, requirements, diagnostics and immutability of a comparison."""

import copy
import dataclasses
import random

import pytest
from helpers import edit_json
from studies import CONDITIONS, create_record

import parefront
from parefront import Comparison, InputError
from parefront.report.entries import Entry
from parefront.results.conditions import Conditions
from parefront.results.objectives import get_pareto_mask
from parefront.results.provenance import Provenance
from parefront.results.record_files import write_record
from parefront.results.records import Record, Scores, StudyCriteria, Timing
from parefront.results.statistics import Estimate


def write_timed_record(directory, name, latency_s, batch_size=1, **scores):
    rounds = [[{"latency_s": latency_s * (1 + index / 100)}] for index in range(6)]
    record = Record(
        name=name,
        timing=Timing(rounds=rounds, original_s=[1] * 6),
        scores=scores,
        conditions=Conditions(batch_size=batch_size, hardware="a CPU", threads=2, dtype="float32"),
        provenance=Provenance(job="run", date="2027-01-01", model="m", original="o"),
    )
    write_record(directory, record)


def create_kl_scores(*values):
    return Scores(values=values, maximize=False, categories=["easy", "easy", "hard", "hard"])


def get_names(entries):
    return [entry.name for entry in entries]


@pytest.mark.parametrize("seed", range(20))
def test_front_equals_brute_force_with_ties_and_missing_metrics(seed):
    rng = random.Random(seed)
    objectives = {"a": True, "b": False, "c": True}
    points = [
        {name: Estimate(rng.randint(0, 3)) for name in objectives if rng.random() > 0.1} for _ in range(25)
    ]

    def get_gains(point):
        if len(point) < len(objectives):
            return None
        return [point[name].value * (1 if maximize else -1) for name, maximize in objectives.items()]

    all_gains = list(map(get_gains, points))

    def is_dominated(gains):
        return any(
            rival and rival != gains and all(map(int.__ge__, rival, gains, strict=True))
            for rival in all_gains
        )

    expected = [bool(gains) and not is_dominated(gains) for gains in all_gains]
    assert get_pareto_mask(points, objectives) == expected


def test_variant_within_noise_of_the_front_is_tied(study_directory):
    variants = parefront.compare(study_directory).variants
    assert [entry.name for entry in variants if entry.is_tied] == ["close"]


def test_slowdown_degradation_saturation_and_noise_are_diagnosed(tmp_path):
    original_accuracy = [1.0, 0.0] * 20
    saturated = Scores(values=[1] * 4, original=[1] * 4, maximize=True)
    unchanged = Scores(values=original_accuracy, original=original_accuracy, maximize=True)
    changed = Scores(values=[0, *original_accuracy[1:]], original=original_accuracy, maximize=True)
    write_timed_record(tmp_path, "original", 1, kl=create_kl_scores(0, 0, 0, 0), exact_match=saturated)
    write_timed_record(tmp_path, "slow", 2, kl=create_kl_scores(0.1, 0.1, 0.1, 0.1), accuracy=unchanged)
    write_timed_record(tmp_path, "degraded", 0.5, kl=create_kl_scores(1, 1, 1, 1), accuracy=changed)
    result = parefront.compare(tmp_path)
    assert get_names(result.front) == ["original", "degraded"]
    text = repr(result)
    assert "Slower than the original" in text
    assert "Quality is degraded" in text
    assert "exact_match is saturated" in text
    assert "cannot distinguish any" in text
    assert "accuracy is within noise on 40 samples; about 314 samples would resolve it" in text


@pytest.fixture
def categorized_directory(tmp_path):
    write_timed_record(tmp_path, "even", 0.5, kl=create_kl_scores(0.008, 0.008, 0.008, 0.008))
    write_timed_record(tmp_path, "uneven", 0.4, kl=create_kl_scores(0.001, 0.001, 0.017, 0.017))
    return tmp_path


def test_requirement_applies_to_the_confidence_bound(categorized_directory):
    result = parefront.compare(categorized_directory, require="kl<=0.01")
    assert get_names(result.feasible_variants) == ["even"]


def test_each_category_has_a_front(categorized_directory):
    variants = parefront.compare(categorized_directory).variants
    assert [entry.category_fronts for entry in variants] == [["hard"], ["easy", "hard"]]


def test_different_conditions_are_compared_only_with_across(tmp_path):
    write_timed_record(tmp_path, "int8", 0.5)
    write_timed_record(tmp_path, "int8", 2, batch_size=8)
    with pytest.raises(InputError, match=r"differ in batch_size \(1 and 8\)"):
        parefront.compare(tmp_path)
    names = set(parefront.compare(tmp_path, across="batch_size").frame.name)
    assert names == {"int8 (batch_size 1)", "int8 (batch_size 8)"}
    record_directories = (tmp_path / "records").iterdir()
    assert [len(parefront.compare(directory).variants) for directory in record_directories] == [1, 1]


def test_different_models_are_compared_by_a_task_score(study_directory, tmp_path):
    conditions = CONDITIONS.model_copy(update={"model": "n"})
    write_record(tmp_path / "second", create_record("original", 1, 0, conditions=conditions))
    assert list(parefront.compare(study_directory, tmp_path / "second").objectives) == ["throughput", "f1"]


def test_different_batch_sizes_are_compared_by_throughput_despite_stored_objectives(tmp_path):
    criteria = StudyCriteria(objectives=["latency_s", "kl"], requirements=[])
    for batch_size in (1, 8):
        conditions = CONDITIONS.model_copy(update={"batch_size": batch_size})
        write_record(tmp_path, create_record("original", 1, 0, conditions=conditions, criteria=criteria))
    assert list(parefront.compare(tmp_path, across="batch_size").objectives) == ["throughput", "kl"]


def test_record_of_a_newer_format_is_rejected(tmp_path):
    write_timed_record(tmp_path, "int8", 0.5)
    (path,) = tmp_path.rglob("*.json")
    edit_json(path, format_version=99)
    with pytest.raises(InputError, match="Upgrade"):
        parefront.compare(tmp_path)


def test_construction_does_not_modify_the_entries():
    records = [create_record("original", 1, 0), create_record("int8", 4, 0.01), create_record("int4", 8, 0.1)]
    entries = list(map(Entry.from_record, records))
    expected = copy.deepcopy(entries)
    result = Comparison(entries, require="kl<=0.05", weights="speedup=2,kl=1")
    assert result.pick.name == "int8"
    assert entries == expected


def test_ranking_does_not_depend_on_an_earlier_comparison(study_directory):
    expected = parefront.compare(study_directory).variants
    constrained_entries = parefront.compare(study_directory, require="kl<=0.041").variants
    assert Comparison(constrained_entries).variants == expected


@pytest.mark.parametrize("attribute", ["notes", "report", "pick"])
def test_attributes_cannot_be_assigned(study_directory, attribute):
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(parefront.compare(study_directory), attribute, None)


def test_with_report_returns_a_copy(study_directory, tmp_path):
    result = parefront.compare(study_directory)
    path = tmp_path / "report.html"
    assert result.with_report(path).to_json() == result.to_json() | {"report": str(path)}
    assert result.report is None
