"""A damaged file does not block a study, and a study modifies none of the user's databases."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import optuna
import pytest
from helpers import SHORT_OPTIONS, read_files

import parefront
from parefront import InputError
from parefront.search.storage import TrialStore

OBJECTIVES = {"latency_s": False, "kl": False}
STUDY = {"recipe": {"apply": [{"method": "narrow_mlp", "ratio": {"range": [0.1, 0.6]}}]}}


def execute_sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def test_a_search_resumes_from_whichever_copy_of_a_trial_is_intact(tmp_path, llama_directory):
    first_result = parefront.run_study(llama_directory, STUDY, trials=4, out=tmp_path, **SHORT_OPTIONS)
    (records_directory,) = (tmp_path / "records").iterdir()
    (records_directory / "._trial-000.json").write_bytes(b"\0\5\26\7")
    for name in ("trial-000", "trial-003"):
        next(records_directory.glob(f"{name}-*")).write_text('{"format_version": 2, "na')
    update_statement = (
        "UPDATE trial_system_attributes SET value_json = {} WHERE key = 'parefront:record' AND trial_id = {}"
    )
    damaged_values = {2: "'\"garbage\"'", 3: "substr(value_json, 1, 50)", 4: "'null'"}
    for trial_id, value in damaged_values.items():
        execute_sql(tmp_path / "study.db", update_statement.format(value, trial_id))

    resumed_result = parefront.run_study(llama_directory, STUDY, trials=5, out=tmp_path, **SHORT_OPTIONS)
    expected_recipes = {entry.name: entry.record.recipe for entry in first_result.variants[:4]}
    actual_recipes = {entry.name: entry.record.recipe for entry in resumed_result.variants}
    assert expected_recipes.items() <= actual_recipes.items()
    assert resumed_result.variants[-1].name == "trial-004"
    assert any(note.startswith("trial-003 is damaged") for note in resumed_result.notes)


def test_compare_skips_and_names_a_damaged_record(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/out", tmp_path, dirs_exist_ok=True)
    path = next(tmp_path.glob("records/*/trial-001*"))
    path.write_bytes(path.read_bytes()[:100])
    path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    result = parefront.compare(tmp_path)
    assert len(result.variants) == 4
    assert result.damage_notes == [f"The record {path.name} is damaged, and was skipped."]


@pytest.mark.parametrize("is_optuna_database", [True, False])
def test_a_users_study_db_is_not_modified(tmp_path, is_optuna_database):
    if is_optuna_database:
        optuna.create_study(study_name="mine", storage=f"sqlite:///{tmp_path}/study.db")
    else:
        execute_sql(tmp_path / "study.db", "CREATE TABLE patients (name)")
    expected_files = read_files(tmp_path)
    with pytest.raises(InputError, match="not from Parefront"):
        TrialStore(tmp_path, None, {}, OBJECTIVES)
    assert read_files(tmp_path) == expected_files


def test_a_users_empty_study_of_the_same_name_is_not_deleted(tmp_path):
    storage = f"sqlite:///{tmp_path}/shared.db"
    optuna.create_study(study_name="out", storage=storage).set_user_attr("owner", "Ann")
    with pytest.raises(InputError, match="not from Parefront"):
        TrialStore(tmp_path / "out", storage, {}, OBJECTIVES)
    assert optuna.load_study(study_name="out", storage=storage).user_attrs == {"owner": "Ann"}


@pytest.mark.parametrize(
    "storage",
    [
        "no-such-dialect://ann:P@ssSECRET@127.0.0.1/db",
        "no-such-dialect://ann:P@ss/SECRET@127.0.0.1/db",
        "no-such-dialect://ann:SECRET@127.0.0.1/db",
        "no-such-dialect://ann@127.0.0.1/db?password=SECRET",
        "ann:SECRET@127.0.0.1",
    ],
)
def test_no_part_of_a_storage_password_is_in_an_error(tmp_path, storage):
    with pytest.raises(InputError) as error:
        TrialStore(tmp_path, storage, {}, OBJECTIVES)
    assert "SECRET" not in str(error.value)


def test_an_unescaped_at_sign_in_a_password_is_not_parsed_as_the_host(tmp_path):
    with pytest.raises(InputError, match="as %40"):
        TrialStore(tmp_path, "no-such-dialect://ann:P@ssword@127.0.0.1/db", {}, OBJECTIVES)
