"""Typed records keep the keys, values and digests of the stored format."""

import json
import pickle
from pathlib import Path

import pytest

from parefront.core.hashing import compute_digest
from parefront.results.conditions import Conditions
from parefront.results.record_files import get_record_path, parse_record, read_records
from parefront.results.records import StudyCriteria

FIXTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures"
OUTPUT_DIRECTORY = FIXTURES_DIRECTORY / "format-2" / "out"
RECORD_PATHS = sorted(OUTPUT_DIRECTORY.glob("records/*/*.json"))


@pytest.fixture
def record_data():
    """The JSON of a finalist's record, which contains the record of its trial."""
    return json.loads(next(OUTPUT_DIRECTORY.glob("records/*/trial-003-*.json")).read_text())


def to_canonical_json(data):
    """Unlike equality of the data, equality of this text distinguishes 1 from 1.0."""
    return json.dumps(data, sort_keys=True)


@pytest.mark.parametrize("path", RECORD_PATHS, ids=lambda path: path.stem)
def test_a_stored_record_round_trips_to_equal_json_and_the_same_path(path):
    data = json.loads(path.read_text())
    record = pickle.loads(pickle.dumps(parse_record(data)))
    assert to_canonical_json(json.loads(record.model_dump_json())) == to_canonical_json(data)
    assert to_canonical_json(record.model_dump()) == to_canonical_json(data)
    assert get_record_path(OUTPUT_DIRECTORY, record) == path


@pytest.mark.parametrize(("fixture_name", "record_count"), [("format-1", 6), ("format-2", 7)])
def test_every_record_of_a_released_format_is_read(fixture_name, record_count):
    stored = read_records(FIXTURES_DIRECTORY / fixture_name / "out")
    assert (len(stored.records), stored.damaged_paths) == (record_count, [])


@pytest.mark.parametrize("section", ["conditions", "provenance", "changes", "recipe", "goals"])
def test_unknown_keys_are_preserved(record_data, section):
    record_data[section] |= {"unknown": [1, 2.0, None], "unknown_null": None}
    dumped_data = json.loads(parse_record(record_data).model_dump_json())
    assert to_canonical_json(dumped_data[section]) == to_canonical_json(record_data[section])


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"guidance_scale": 7},
        {"guidance_scale": 7.0},
        {"cpu_quota": 2},
        {"cpu_quota": 2.0},
        {"steps": 4, "frames": None, "negative_prompt": "flou, é"},
        {"unknown": {"nested": 1.0}},
    ],
)
def test_the_digest_of_conditions_equals_that_of_their_stored_values(values):
    assert Conditions.model_validate(values).digest == compute_digest(values)


def test_an_absent_condition_differs_from_a_null_one():
    assert Conditions(steps=4) == Conditions().model_copy(update={"steps": 4})
    assert Conditions(steps=4) != Conditions(steps=4, frames=None)


def test_the_reference_digest_depends_only_on_the_original():
    digest = Conditions(model="a", threads=1).reference_digest
    assert Conditions(model="a", threads=2).reference_digest == digest
    assert Conditions(model="b", threads=1).reference_digest != digest


def test_assigned_values_are_stored_under_their_released_keys(record_data):
    record = parse_record(record_data)
    record.provenance.trials = 3
    record.criteria = StudyCriteria(requirements=["kl<=0.01"])
    record.scalar_metrics = {"size_mb": 1.5}
    dumped_data = json.loads(record.model_dump_json())
    assert dumped_data["provenance"] == record_data["provenance"] | {"trials": 3}
    assert dumped_data["goals"] == {"require": ["kl<=0.01"]}
    assert dumped_data["facts"] == {"size_mb": 1.5}


def test_with_conditions_removes_the_format_1_marker_from_the_trial_too(record_data):
    expected_provenance = dict(record_data["provenance"])
    record_data["provenance"]["has_format_1_conditions"] = True
    record_data["in_search"]["provenance"]["has_format_1_conditions"] = True
    record = parse_record(record_data).with_conditions(Conditions(model="migrated"))
    assert record.provenance.to_dict() == expected_provenance
    assert "has_format_1_conditions" not in record.trial_record.provenance.to_dict()
    assert record.conditions == record.trial_record.conditions == Conditions(model="migrated")


@pytest.mark.parametrize("key", ["job", "date", "model", "original"])
def test_a_record_without_a_required_provenance_key_is_damaged(tmp_path, record_data, key):
    del record_data["provenance"][key]
    path = tmp_path / "records" / "conditions" / "record.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(record_data))
    stored = read_records(tmp_path)
    assert (stored.records, stored.damaged_paths) == ([], [path])
