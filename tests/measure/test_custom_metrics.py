"""Metrics from the user's functions and from plug-ins."""

import sys
from pathlib import Path

import pytest
import tiny
from helpers import INT8, SHORT_FLAGS, create_recipe, get_values, measure

from parefront import InputError
from parefront.api.jobs import create_job
from parefront.core import plugins
from parefront.core.code_digest import find_imported_siblings
from parefront.measure.metrics.registry import SCORERS

INT4 = create_recipe(INT8 | {"weights": "int4"})
PLUGIN_SOURCE = """
from parefront.measure.metrics.scorer import Scorer
from parefront.models.diffusion.denoiser import Denoiser
from parefront.results.metrics import Metric

def count_characters(prompt):
    return len(prompt)

def score_lengths(outputs):
    return {"answer_length": [float(len(answer)) for answer in outputs.answers]}

length_scorer = Scorer({"answer_length": Metric("characters per answer", is_quality=True)}, score_lengths)
image_scorer = Scorer({"sharpness": Metric("")}, score_lengths, requires=Denoiser)
reserved_scorer = Scorer({"reserved": Metric(""), "kl": Metric("")}, score_lengths)
"""
PLUGIN_ENTRY_POINTS = """
[parefront.metrics]
promptLength = metric_plugin:count_characters
answer_length = metric_plugin:length_scorer
sharpness = metric_plugin:image_scorer
misnamed = metric_plugin:length_scorer
reserved = metric_plugin:reserved_scorer
not_callable = metric_plugin:__name__
"""


@pytest.fixture
def metric_plugin(tmp_path, monkeypatch):
    """Install a distribution with metric entry points, for this process."""
    metadata_directory = tmp_path / "site" / "metric_plugin-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: metric-plugin\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(PLUGIN_ENTRY_POINTS)
    (tmp_path / "site" / "metric_plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(plugins, "_scan_entry_points", plugins._scan_entry_points.__wrapped__)
    monkeypatch.setattr(SCORERS, "_loaded", {})
    yield
    sys.modules.pop("metric_plugin", None)


def write_metric(directory, helper_value, name="rate_output"):
    directory.mkdir(exist_ok=True)
    (directory / "metric_helper.py").write_text(f"def get_value():\n    return {helper_value}\n")
    (directory / "metric.py").write_text(
        f"from metric_helper import get_value\n\ndef {name}(output):\n    return get_value()\n"
    )
    return f"{directory / 'metric.py'}:{name}"


def test_a_function_in_a_file_is_a_metric(create_evaluator, tmp_path):
    path = tmp_path / "metric.py"
    path.write_text("def drift(output, original):\n    return output != original\ndrift.minimize = True")
    evaluator = create_evaluator(tiny.create_language_model(), metric=f"{path}:drift")
    _, identity, quantized = measure(evaluator, "identity", INT4, timing="none")
    assert get_values(identity)["drift"] == 0 < get_values(quantized)["drift"]
    assert evaluator.get_info().metrics["drift"] is False
    with pytest.raises(InputError, match='Nearest: "drift"'):
        create_evaluator(tiny.create_language_model(), metric=f"{path}:drfit")


def test_each_metric_file_imports_its_own_sibling(create_evaluator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    metrics = [write_metric(Path(), 2, "first"), write_metric(tmp_path / "b", 3, "second")]
    evaluator = create_evaluator(tiny.create_language_model(), metric=metrics)
    (record,) = measure(evaluator, job="score", timing="none")
    assert (get_values(record)["first"], get_values(record)["second"]) == (2, 3)


def test_a_cluster_gets_the_imported_siblings_and_no_other_file(tmp_path):
    write_metric(tmp_path, 2)
    (tmp_path / "secrets.py").touch()
    assert list(map(str, find_imported_siblings(tmp_path / "metric.py"))) == ["metric_helper.py"]


def test_an_edit_to_a_helper_changes_the_definition_of_the_metric(create_evaluator, tmp_path):
    def get_definitions(directory_name, helper_value):
        metric = write_metric(tmp_path / directory_name, helper_value)
        return create_evaluator(tiny.create_language_model(), metric=metric).get_info().definitions

    assert get_definitions("first", 2) == get_definitions("copy", 2) != get_definitions("edited", 3)


def test_two_different_metrics_cannot_have_one_name(create_evaluator, tmp_path):
    first = write_metric(tmp_path / "a", 2)
    second = write_metric(tmp_path / "b", 3)
    evaluator = create_evaluator(tiny.create_language_model(), metric=[first, first])
    assert "rate_output" in evaluator.get_info().metrics
    with pytest.raises(InputError, match='named "rate_output"'):
        create_evaluator(tiny.create_language_model(), metric=[first, second])


def test_a_requirement_adds_its_metric_case_insensitively(llama_directory, create_evaluator):
    job = create_job(llama_directory, {"metric": "alignment:me/clip"}, None, None)
    job = job.with_metrics((), ["DINO", "Alignment", "speedup"])
    assert job.config.metric == ("alignment:me/clip", "dino")
    assert "dino" in create_evaluator(tiny.create_unconditional(), steps=2, metric="DINO").get_info().metrics


def test_the_error_for_a_nan_names_the_metric(create_evaluator):
    def compare_outputs(output, original):
        return 1 if output == original else float("nan")

    evaluator = create_evaluator(tiny.create_language_model(), metric=compare_outputs)
    _, record = measure(evaluator, INT4, timing="none")
    assert record.error.startswith("The metric compare_outputs returned nan")


@pytest.mark.parametrize(
    ("limit", "cause"), [("timeout: 1s", "hang did not return within 1 s"), ("budget: 1s", "budget ran out")]
)
def test_a_metric_that_hangs_on_the_original_is_stopped(cli, tmp_path, llama_directory, limit, cause):
    (tmp_path / "metric.py").write_text("import time\ndef hang(output):\n    time.sleep(1000)\n")
    (tmp_path / "study.yaml").write_text(f"{limit}\nrecipe: {{runtime: eager}}")
    flags = ["--study", "study.yaml", "--metric", "metric.py:hang", *SHORT_FLAGS]
    result = cli("search", llama_directory, *flags, timeout=120)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_plugin_is_a_function_or_a_scorer(create_evaluator, metric_plugin):
    evaluator = create_evaluator(tiny.create_language_model(), metric=["promptlength", "answer_length"])
    (record,) = measure(evaluator, job="score", timing="none")
    samples = evaluator.workload.get_samples("held-out", 4)
    assert list(record.scores) == ["promptLength", "answer_length"]
    assert record.scores["promptLength"].values == [len(sample.row.text) for sample in samples]
    assert [scores.maximize for scores in record.scores.values()] == [True, False]
    assert all(scores.definition for scores in record.scores.values())


def test_a_plugin_is_not_imported_unless_it_is_requested(create_evaluator, llama_directory, metric_plugin):
    job = create_job(llama_directory, {}, None, None).with_metrics((), ["promptlength", "unknown"])
    assert job.config.metric == ("promptLength",)
    measure(create_evaluator(tiny.create_language_model()), timing="none")
    with pytest.raises(InputError, match='Nearest: "answer_length"'):
        create_evaluator(tiny.create_language_model(), metric="answer_lenght")
    assert "metric_plugin" not in sys.modules


def test_a_requirement_prefers_the_users_function_to_a_plugin(llama_directory, metric_plugin):
    job = create_job(llama_directory, {"metric": "metric.py:answer_length"}, None, None)
    assert job.with_metrics((), ["answer_length"]).config.metric == ("metric.py:answer_length",)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("psnr", "not a quality metric for language models"),
        ("sharpness", "not a quality metric for language models"),
        ("misnamed", 'its entry point is "misnamed"'),
        ("reserved", '"kl" is built in'),
        ("not_callable", "expected a function or an instance of Scorer"),
    ],
)
def test_an_unusable_metric_is_rejected(create_evaluator, metric_plugin, metric, message):
    with pytest.raises(InputError, match=message):
        create_evaluator(tiny.create_language_model(), metric=metric)
