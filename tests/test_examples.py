"""The examples run, and the generated docs match the code."""

import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import jsonschema
import pytest
import tiny
import torch
import yaml
from helpers import TOKEN_IDS, get_workload
from PIL import Image

import parefront
from parefront.compress import METHODS
from parefront.measure.metrics.custom import create_custom_scorer
from parefront.recipes.recipe import resolve_recipe
from parefront.recipes.reference import create_json_schema, format_reference
from parefront.results.metrics import METRICS
from parefront.search.config import read_study

PROJECT_DIRECTORY = Path(__file__).parents[1]
EXAMPLES_DIRECTORY = PROJECT_DIRECTORY / "examples"
RECIPE_PATHS = sorted(path for path in EXAMPLES_DIRECTORY.glob("*.yaml") if "study" not in path.name)


@pytest.fixture
def run_example(tmp_path):
    """Return a function that runs a script in `tmp_path`, and returns its stdout."""

    def run_script(script_name, model_directory):
        command = [sys.executable, EXAMPLES_DIRECTORY / script_name, model_directory]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        assert "failed" not in process.stdout.lower()
        return process.stdout

    return run_script


def load_only_variant(output_directory):
    original, variant = parefront.compare(output_directory).variants
    assert original.is_original
    assert variant.status == "ok"
    return variant


@torch.no_grad()
def compute_logit_error(saved_directory):
    """Return the error of the saved variant's logits, relative to the norm of the original's."""
    reference = tiny.create_language_model()(TOKEN_IDS).logits
    actual = parefront.load(saved_directory, "cpu")(TOKEN_IDS).logits
    return float((actual - reference).norm() / reference.norm())


@pytest.mark.parametrize("path", RECIPE_PATHS, ids=lambda path: path.name)
def test_example_recipe_parses_to_the_values_in_its_file(path):
    expected = yaml.safe_load(path.read_text())
    (recipe,) = resolve_recipe(path).recipes
    assert recipe.runtime == expected["runtime"]
    for method, method_spec in zip(recipe.apply, expected["apply"], strict=True):
        assert method == METHODS[method_spec["method"]](**method_spec)


def test_example_study_parses_to_the_values_in_its_file():
    study = read_study(EXAMPLES_DIRECTORY / "steps-study.yaml")
    assert study.objectives == ("latency_s", "psnr")
    assert study.require == ("psnr >= 28",)
    assert [method_spec["method"] for method_spec in study.recipe["apply"]] == ["sampler", "cache"]


def test_example_metric_loads_and_is_maximized():
    source = f"{EXAMPLES_DIRECTORY}/own_data_and_metric.py:same_answer"
    scorer = create_custom_scorer(source, get_workload("llama"), nullcontext)
    assert {name: metric.maximize for name, metric in scorer.metrics.items()} == {"same_answer": True}


def test_method_reference_in_the_docs_matches_the_code():
    assert (PROJECT_DIRECTORY / "docs" / "methods.md").read_text() == format_reference()


def test_docs_name_every_metric():
    documented_names = re.findall(r"`(\w+)", (PROJECT_DIRECTORY / "docs" / "measurement.md").read_text())
    assert METRICS.keys() - set(documented_names) == set()


def test_schema_accepts_the_examples_and_rejects_a_typo():
    validator = jsonschema.Draft202012Validator(create_json_schema())
    recipes = [yaml.safe_load(path.read_text()) for path in RECIPE_PATHS]
    recipes += [{"apply": [{"method": name, **method.example}]} for name, method in METHODS.items()]
    assert [error.message for recipe in recipes for error in validator.iter_errors(recipe)] == []
    assert not validator.is_valid({"apply": [{"method": "quantize", "wieghts": "int8"}]})


def test_language_example_saves_an_int8_variant(run_example, tmp_path, llama_directory):
    assert "Loaded: The tide" in run_example("language.py", llama_directory)
    assert load_only_variant(tmp_path / "runs/llama").name == "int8"
    assert 0 < compute_logit_error(tmp_path / "fast-model") < 0.05


def test_diffusion_example_measures_its_recipe_and_saves_an_image(run_example, tmp_path):
    pipeline = tiny.create_unconditional()
    pipeline.save_pretrained(tmp_path / "pipeline")
    assert "denoiser calls" in run_example("diffusion.py", tmp_path / "pipeline")
    variant = load_only_variant(tmp_path / "runs/pipeline")
    assert variant.metrics["denoiser_calls"].value == 12
    assert variant.metrics["cache_hits"].value > 0
    with Image.open(tmp_path / "sample.png") as image:
        assert image.size == (pipeline.unet.config.sample_size,) * 2


def test_study_example_saves_the_recommended_trial(run_example, tmp_path, llama_directory):
    output = run_example("study.py", llama_directory)
    comparison = parefront.compare(tmp_path / "runs/study")
    assert len(comparison.variants) == 5
    assert comparison.pick.metrics["kl"].value <= 0.02
    assert f"{comparison.pick.name} is saved" in output
    saved_recipe = resolve_recipe(tmp_path / "fast-model/recipe.yaml").recipes[0]
    assert saved_recipe == resolve_recipe(comparison.pick.record.recipe).recipes[0]


def test_metric_example_scores_its_prompts_with_its_metric(run_example, tmp_path, llama_directory):
    assert "same_answer" in run_example("own_data_and_metric.py", llama_directory)
    variant = load_only_variant(tmp_path / "runs/llama")
    assert variant.metrics["same_answer"].n == 4
    assert variant.categories.keys() == {"facts", "writing"}
    assert "speedup" not in variant.metrics


def test_method_example_saves_attention_weights_of_reduced_rank(run_example, tmp_path, llama_directory):
    assert "low_rank" in run_example("new_method.py", llama_directory)
    block = parefront.load(tmp_path / "low-rank", "cpu").model.layers[0]
    assert torch.linalg.matrix_rank(block.self_attn.q_proj.weight) == round(0.9 * 64)
    assert torch.linalg.matrix_rank(block.mlp.up_proj.weight) == 64
