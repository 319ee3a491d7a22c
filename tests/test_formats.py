"""What earlier releases stored must open in this one. Each format version has a sample in fixtures/."""

import json
import shutil
from pathlib import Path

import optuna
import pytest
import tiny
import torch
from helpers import SHORT_OPTIONS, TOKEN_IDS, edit_json, save_language_model

import parefront
from parefront.measure import machine
from parefront.measure.provenance import get_container_conditions
from parefront.results.conditions import drop_patch_versions
from parefront.search.storage import TrialStore

SAMPLE_DIRECTORIES = sorted(Path(__file__).with_name("fixtures").glob("format-*"))


@pytest.fixture(params=SAMPLE_DIRECTORIES, ids=lambda path: path.name)
def sample_directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture
def local_study(sample_directory):
    """The stored study, as if this machine had measured it with the stored version of transformers."""
    output_directory = sample_directory / "out"
    study = load_optuna_study(output_directory)
    attributes = study.user_attrs["parefront"]
    versions = machine.get_library_versions()
    if attributes["format_version"] == 1:
        versions = versions | {"transformers": attributes["of"]["versions"]["transformers"]}
    else:
        versions = drop_patch_versions(versions)
    local_conditions = {"hardware": machine.get_processor_name(), "versions": versions}
    local_conditions |= get_container_conditions()
    study.set_user_attr("parefront", attributes | {"of": attributes["of"] | local_conditions})
    for path in output_directory.glob("records/*/*.json"):
        edit_json(path, conditions=json.loads(path.read_text())["conditions"] | local_conditions)
    return output_directory, {"recipe": attributes["of"]["recipe"]}


def load_optuna_study(output_directory):
    return optuna.load_study(study_name="parefront", storage=f"sqlite:///{output_directory}/study.db")


def test_records_open(sample_directory):
    comparison = parefront.compare(sample_directory / "out")
    comparison.write(sample_directory / "report.html")
    assert len(comparison.variants) == 5
    assert comparison.pick
    assert comparison.sensitivity_record


def test_study_opens(sample_directory):
    output_directory = sample_directory / "out"
    identity = load_optuna_study(output_directory).user_attrs["parefront"]["of"]
    store = TrialStore(output_directory, None, identity, {"latency_s": False, "kl": False})
    expected_names = [f"trial-00{number}" for number in range(4)]
    assert [record.name for record in store.load_records().values()] == expected_names


@pytest.mark.parametrize("sample", SAMPLE_DIRECTORIES[:2], ids=lambda path: path.name)
@torch.no_grad()
def test_saved_model_opens(sample):
    actual = parefront.load(sample / "saved")(TOKEN_IDS).logits
    reference = tiny.create_language_model()(TOKEN_IDS).logits
    assert 0 < (actual - reference).norm() / reference.norm() < 0.05


def test_study_resumes(local_study, llama_directory):
    output_directory, study = local_study
    expected_recipes = [entry.record.recipe for entry in parefront.compare(output_directory).variants]
    parefront.run_study(llama_directory, study, trials=5, threads=1, out=output_directory, **SHORT_OPTIONS)
    comparison = parefront.compare(output_directory)
    assert [entry.record.recipe for entry in comparison.variants[:-1]] == expected_recipes
    assert (comparison.variants[-1].name, comparison.pick.status) == ("trial-004", "ok")


def test_stored_variant_is_saved_only_from_its_original_model(sample_directory, llama_directory, tmp_path):
    output_directory = sample_directory / "out"
    entries = parefront.compare(output_directory).variants[1:]
    name = next(entry.name for entry in entries if entry.status == "ok")
    assert parefront.save(output_directory, tmp_path / "saved", variant=name, model=llama_directory) == name
    different_model = save_language_model(tmp_path / "mistral", tiny.create_language_model("mistral"))
    with pytest.raises(parefront.InputError, match="model is not the one"):
        parefront.save(output_directory, tmp_path / "saved", variant=name, model=different_model)


def test_records_of_whole_prompts_open():
    original, variant = parefront.compare(SAMPLE_DIRECTORIES[2] / "requests").variants
    assert variant.record.conditions.max_answer_tokens == 64
    expected = original.metrics["throughput"].value * variant.metrics["speedup"].value
    assert variant.metrics["throughput"].value == pytest.approx(expected)


def test_a_stored_search_keeps_its_prompt_length(local_study, llama_directory):
    output_directory, study = local_study
    options = SHORT_OPTIONS | {"prompt_tokens": None}
    comparison = parefront.run_study(
        llama_directory, study, trials=4, threads=1, out=output_directory, **options
    )
    assert [record.conditions.prompt_tokens for record in comparison.records] == [12] * 5
