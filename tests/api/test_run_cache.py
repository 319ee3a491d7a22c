"""A repeated run returns its stored results, unless any of its inputs may have changed."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import EntryPoint

import pytest
from helpers import SHORT_FLAGS, create_recipe

from parefront import Recipe
from parefront.api import run_cache
from parefront.api.jobs import create_job
from parefront.api.run_cache import RunCache, RunOutcome
from parefront.compress import METHODS, Method, Phase, Quantize
from parefront.models.detection import MODEL_KEYS
from parefront.results.conditions import Conditions
from parefront.results.provenance import Provenance
from parefront.results.records import Record


class UnregisteredMethod(Method):
    phase = Phase.WEIGHTS
    family = "pruning"

    def apply(self, draft):
        pass


@pytest.fixture
def create_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("model/config.json", "model/unet/weights", "data.txt", "lora.safetensors", "saved/weights"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("content")
    (tmp_path / "recipe.yaml").write_text("apply: [{method: lora, source: lora.safetensors}]")

    def create(recipe="recipe.yaml", output_directory="out", export_format=None, **options):
        job = create_job("model", {"data": "data.txt"} | options, None, output_directory, export_format)
        return RunCache(job, [recipe], "saved", ablate=False)

    return create


def create_outcome(**record_fields):
    provenance = Provenance(model="model", original="a model", job="run", date="2026-01-01")
    record = Record(name="original", conditions=Conditions(), provenance=provenance, **record_fields)
    return RunOutcome(records=[record], saved_directories={"recipe": "saved"})


def append_newline(path):
    with path.open("a") as file:
        file.write("\n")


def test_repeated_run_does_not_import_torch_and_fresh_measures_again(cli, tmp_path, llama_directory):
    flags = ["--recipe", "int8", "--save", "int8", "--threads", 1, "--json", *SHORT_FLAGS]
    arguments = ["run", llama_directory, *flags]
    for _ in range(5):  # A run is not cached if another test contended its timing.
        first_run = cli(*arguments)
        if (tmp_path / "runs/llama/cache/runs").exists():
            break
    shutil.rmtree(tmp_path / "runs/llama/records")
    code = "import sys; sys.modules['torch'] = None; from parefront.cli.main import main; main()"
    output = subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], cwd=tmp_path)
    repeated_run = json.loads(output)
    assert repeated_run["variants"] == list(first_run.variants.values())
    assert "--fresh" in repeated_run["notes"][1]
    assert len(list(tmp_path.glob("runs/llama/records/*/*.json"))) == 2
    fresh_run = cli(*arguments, "--fresh")
    assert fresh_run.variants["int8"]["provenance"] != first_run.variants["int8"]["provenance"]


@pytest.mark.parametrize(
    "file_name", ["model/unet/weights", "data.txt", "lora.safetensors", "recipe.yaml", "saved/weights"]
)
def test_change_to_any_referenced_file_invalidates_the_entry(create_cache, tmp_path, file_name):
    create_cache().write_outcome(create_outcome())
    assert create_cache().read_outcome() == create_outcome()
    append_newline(tmp_path / file_name)
    assert create_cache().read_outcome() is None


def test_options_export_format_and_thread_count_are_in_the_key(create_cache, monkeypatch):
    create_cache().write_outcome(create_outcome())
    assert create_cache(verbose=True).read_outcome()
    assert create_cache(seed=1).read_outcome() is None
    assert create_cache(export_format="huggingface").read_outcome() is None
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert create_cache().read_outcome() is None


@pytest.mark.parametrize(
    ("module_name", "file_name"),
    [("example_plugin.methods", "example_plugin/kernels.py"), ("example_module", "example_module.py")],
)
def test_change_to_plugin_code_invalidates_the_entry_without_importing_it(
    create_cache, tmp_path, monkeypatch, module_name, file_name
):
    site_directory = tmp_path / "site"
    (site_directory / "example_plugin").mkdir(parents=True)
    for name in ("example_plugin/__init__.py", file_name):
        (site_directory / name).write_text("raise AssertionError('the plug-in was imported')")
    monkeypatch.syspath_prepend(site_directory)
    entry_points = [
        EntryPoint("example", f"{module_name}:Example", "parefront.methods"),
        EntryPoint("broken", "missing_package:Example", "parefront.methods"),
    ]
    monkeypatch.setattr(run_cache, "list_entry_points", lambda: entry_points)
    create_cache().write_outcome(create_outcome())
    assert create_cache().read_outcome()
    append_newline(site_directory / file_name)
    assert create_cache().read_outcome() is None


def test_output_directory_inside_the_model_directory_is_not_an_input(create_cache):
    create_cache("int8", output_directory="model/out").write_outcome(create_outcome())
    assert create_cache("int8", output_directory="model/out").read_outcome()


def test_run_with_an_additional_hub_model_is_not_cached(create_cache, tmp_path):
    (tmp_path / "recipe.yaml").write_text("apply: [{method: speculate, draft: me/draft}]")
    create_cache().write_outcome(create_outcome())
    assert create_cache().read_outcome() is None


def test_model_keys_list_every_parameter_that_can_name_weights():
    fields = [item for method in METHODS.values() for item in method.model_fields.items()]
    string_names = {name for name, field in fields if field.annotation in (str, str | None)}
    assert string_names - {"method", "file"} == set(MODEL_KEYS)  # `file` is relative to `source`.


def test_failed_run_deletes_the_entry(create_cache):
    create_cache().write_outcome(create_outcome())
    create_cache().write_outcome(create_outcome(status="failed"))
    assert create_cache().read_outcome() is None


def test_run_with_a_custom_metric_is_not_cached(create_cache):
    create_cache(metric="custom:score").write_outcome(create_outcome())
    assert create_cache(metric="custom:score").read_outcome() is None


@pytest.mark.parametrize(
    "wrap_method", [lambda method: method, lambda method: Recipe(apply=[method]), create_recipe]
)
@pytest.mark.parametrize(("method_class", "is_cached"), [(Quantize, True), (UnregisteredMethod, False)])
def test_run_with_a_method_object_is_cached_only_if_it_is_built_in(
    create_cache, wrap_method, method_class, is_cached
):
    recipe = wrap_method(method_class())
    create_cache(recipe).write_outcome(create_outcome())
    assert (create_cache(recipe).read_outcome() is not None) == is_cached
