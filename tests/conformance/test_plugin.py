"""The package in examples/plugin is installed with pip, and used with no change to Parefront."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import tiny
import torch
from helpers import SHORT_FLAGS, get_workload

from parefront.compress.schemes import QuantizedWeight
from parefront.conformance.exporter import check_exporter
from parefront.conformance.method import check_method
from parefront.conformance.metric import check_metric
from parefront.conformance.runtime import check_runtime

PLUGIN_SOURCE = Path(__file__).parents[2] / "examples" / "plugin"
CLIP = {"method": "clip_weights", "target": "@mlp", "deviations": 1}


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site-packages")
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", directory]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, PLUGIN_SOURCE], check=True)
    return directory


@pytest.fixture(autouse=True)
def _install_plugin(site_directory, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site_directory), prepend=os.pathsep)
    monkeypatch.syspath_prepend(site_directory)


def write_recipe(path, *methods, runtime="eager"):
    path.write_text(json.dumps({"runtime": runtime, "apply": methods}))
    return path


def list_servers():
    processes = psutil.process_iter(["cmdline"])
    return [process for process in processes if "parefront_example.server" in (process.info["cmdline"] or ())]


def read_npz_model(directory):
    model = tiny.create_language_model()
    tensors = {name: torch.from_numpy(array) for name, array in np.load(directory / "weights.npz").items()}
    for name, weight in model.named_parameters():
        if name not in tensors:
            keys = (f"{name.removesuffix('weight')}{key}" for key in ("values", "scales", "zero_points"))
            tensors[name] = QuantizedWeight(*map(tensors.get, keys)).dequantize(weight.shape[1])
        weight.data = tensors[name]
    return model


def test_the_method_metric_and_exporter_work_in_one_run(cli, llama_directory, tmp_path):
    recipe = write_recipe(tmp_path / "clipped.yaml", CLIP, {"method": "quantize", "target": "@attention"})
    options = ["--require", "length_ratio>=0", "--save", "exported", "--format", "npz", "--json"]
    result = cli("run", llama_directory, "--recipe", recipe, *options, *SHORT_FLAGS)
    assert result.exit_code == 0, result.stderr
    assert result.variants["original"]["metrics"]["length_ratio"]["value"] == 1
    assert result.variants["clipped"]["metrics"]["length_ratio"]["n"] == 4

    arrays = np.load(tmp_path / "exported" / "weights.npz")
    original_weight = tiny.create_language_model().model.layers[0].mlp.up_proj.weight
    assert arrays["model.layers.0.mlp.up_proj.weight"].max() == pytest.approx(original_weight.std().item())
    assert arrays["model.layers.0.self_attn.q_proj.values"].dtype == np.uint8
    assert "weights.npz" in (tmp_path / "exported" / "README.md").read_text()


def test_a_runtime_in_another_process_is_measured_and_stopped(cli, llama_directory, tmp_path):
    served_recipe = write_recipe(tmp_path / "served.yaml", CLIP, runtime="server")
    local_recipe = write_recipe(tmp_path / "local.yaml", CLIP)
    recipes = ["--recipe", served_recipe, "--recipe", local_recipe]
    result = cli("run", llama_directory, *recipes, "--json", *SHORT_FLAGS)
    assert result.exit_code == 0, result.stderr
    served, local = (result.variants[name]["metrics"] for name in ("served", "local"))
    assert served["kl"]["value"] == pytest.approx(local["kl"]["value"], rel=1e-3)
    assert served["kl"]["value"] > 1e-6
    assert served["size_mb"]["value"] == local["size_mb"]["value"]
    assert served["memory_mb"]["value"] > 100 > local["memory_mb"]["value"]  # A whole interpreter.
    assert not list_servers()


def test_a_search_uses_the_method_and_metric_on_its_worker(cli, llama_directory, tmp_path):
    recipe = {"apply": [CLIP | {"deviations": {"choice": [0.5, 2]}}]}
    study = {"objectives": ["kl", "length_ratio"], "recipe": recipe}
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    result = cli("search", llama_directory, "--study", "study.yaml", "--trials", 2, "--json", *SHORT_FLAGS)
    assert result.exit_code == 0, result.stderr
    kl_by_deviations = {
        variant["recipe"]["apply"][0].get("deviations", 2): variant["metrics"]["kl"]["value"]
        for name, variant in result.variants.items()
        if name != "original"
    }
    assert kl_by_deviations[0.5] > kl_by_deviations[2] > 0


def test_a_variant_with_no_checkpoint_is_rejected_before_it_is_built(cli, llama_directory, tmp_path):
    recipe = write_recipe(tmp_path / "served.yaml", runtime="server")
    result = cli("run", llama_directory, "--recipe", recipe, "--save", "saved", *SHORT_FLAGS)
    assert result.exit_code == 2
    assert "--format" in result.stderr
    assert "Building" not in result.stderr


def test_the_plugin_passes_the_conformance_suites():
    from parefront_example.exporter import NpzExporter
    from parefront_example.method import ClipWeights
    from parefront_example.metric import compute_length_ratio
    from parefront_example.runtime import ServerRuntime

    workload = get_workload("llama")
    check_method(ClipWeights(target="@mlp"), workload)
    check_metric(compute_length_ratio, workload)
    check_runtime(ServerRuntime(), workload)
    check_exporter(NpzExporter(), workload, read_npz_model)
