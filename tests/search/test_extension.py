"""Extending a stored search with a wider space, new criteria or a promoted trial."""

import json
import shutil

import optuna
import pytest
from helpers import SHORT_OPTIONS

import parefront
from parefront.measure.worker.session import WorkerSession
from parefront.recipes.recipe import Recipe
from parefront.search.point_lookup import find_point
from parefront.search.space import SearchSpace

NARROW_MLP = {"method": "narrow_mlp", "ratio": {"choice": [0.25, 0.5]}, "optional": True}
STUDY = {"recipe": {"apply": [NARROW_MLP]}}


@pytest.fixture(scope="module")
def finished_search(tmp_path_factory, llama_directory):
    output_directory = tmp_path_factory.mktemp("search") / "out"
    parefront.run_study(llama_directory, STUDY, trials=3, out=output_directory, **SHORT_OPTIONS)
    return output_directory


@pytest.fixture
def resume(finished_search, llama_directory, tmp_path):
    output_directory = shutil.copytree(finished_search, tmp_path / "out")

    def run_study(study=STUDY, **options):
        return parefront.run_study(llama_directory, study, out=output_directory, **SHORT_OPTIONS | options)

    return run_study


def get_trial_records(comparison):
    return [record.trial_record or record for record in comparison.records[1:]]


def test_a_wider_space_with_new_criteria_keeps_every_trial(resume, finished_search, tmp_path):
    wider_entry = NARROW_MLP | {"ratio": {"choice": [0.25, 0.5, 0.75]}}
    study = {"recipe": {"apply": [wider_entry]}, "objectives": ["size_mb", "top1"]}
    comparison = resume(study, trials=9, require="kl<=10")
    *earlier_trials, new_trial = get_trial_records(comparison)
    expected_timings = [record.timing for record in get_trial_records(parefront.compare(finished_search))]
    assert [record.timing for record in earlier_trials] == expected_timings
    assert new_trial.recipe["apply"] == [{"method": "narrow_mlp", "ratio": 0.75}]
    stored = parefront.compare(tmp_path / "out")
    assert (list(stored.objectives), list(map(str, stored.requirements))) == (["size_mb", "top1"], ["kl<=10"])
    database = optuna.load_study(study_name="parefront", storage=f"sqlite:///{tmp_path}/out/study.db")
    assert [trial.state.name for trial in database.trials] == ["COMPLETE"] * 4


def test_a_new_metric_is_measured_on_the_earlier_trials(resume):
    def length(output):
        return len(output)

    comparison = resume(STUDY | {"objectives": ["latency_s", "length"]}, trials=3, metric=length)
    assert ["length" in record.scores for record in get_trial_records(comparison)] == [True] * 3
    examples = [example for record in comparison.records for example in record.examples]
    assert {example.metric for example in examples} == {"length"}


def test_a_promoted_trial_becomes_a_finalist_and_no_trial_is_added(resume, tmp_path):
    stopped_name = next(
        entry.name for entry in resume(trials=3, require="kl<=0").variants if entry.status == "stopped"
    )
    comparison = resume(promote=stopped_name, require="kl<=0", save_outputs=True)
    assert len(comparison.variants) == 4
    (record,) = (record for record in comparison.records if record.name == stopped_name)
    assert (record.status, record.split) == ("ok", "held-out")
    lines = (tmp_path / "out" / "outputs" / f"{stopped_name}.jsonl").read_text().split("\n")[:-1]
    assert [json.loads(line)["scores"]["kl"] for line in lines] == record.scores["kl"].values


def test_promoting_an_unknown_trial_names_the_nearest(resume):
    with pytest.raises(parefront.InputError, match=r'no trial "trial-02".*trial-002'):
        resume(promote="trial-02")


@pytest.mark.parametrize(
    "options", [{"seed": 1}, {"new_tokens": 7}, {"dtype": "bfloat16"}, {"data": "prompts.txt"}]
)
def test_a_conflict_is_rejected_before_the_model_loads(resume, options, monkeypatch, tmp_path):
    if "data" in options:
        options = {"data": tmp_path / options["data"]}
        options["data"].write_text("Another prompt\n")
    monkeypatch.setattr(WorkerSession, "send_request", lambda *_: pytest.fail("The model was loaded."))
    with pytest.raises(parefront.InputError, match=f"differs in {next(iter(options))}"):
        resume(trials=4, **options)


def test_the_point_of_a_recipe_is_found_after_entries_were_inserted_and_widened():
    entries = [
        {"method": "drop_heads", "ratio": {"range": [0.1, 0.5]}, "optional": True},
        {
            "method": "quantize",
            "target": "@mlp",
            "per": "block",
            "weights": {"choice": ["none", "int8", "int4"]},
        },
        {"method": "speculate", "tokens": {"choice": [2, 6]}, "optional": True},
    ]
    space = SearchSpace(
        {"runtime": {"choice": ["eager", "onnx"]}, "apply": entries}, lambda *_: ["h.0", "h.1"]
    )
    quantize = {"method": "quantize", "target": "@mlp", "weights": "int4", "within": ["h.1"]}
    recipe = Recipe.parse({"runtime": "onnx", "apply": [quantize, {"method": "speculate"}]}, "")
    assert space.get_active_values(find_point(space, recipe)) == {
        "runtime": "onnx",
        "0.drop_heads": False,
        "1.quantize.h.0.weights": "none",
        "1.quantize.h.1.weights": "int4",
        "2.speculate": True,
        "2.speculate.tokens": 6,
    }
    assert find_point(space, Recipe.parse({"apply": [{"method": "drop_heads", "ratio": 0.7}]}, "")) is None
