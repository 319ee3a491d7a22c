"""Kernels, methods and measurement on a CUDA GPU."""

import json

import onnxruntime
import pytest
import tiny
import torch
from helpers import INT8, PIPELINES, TOKEN_IDS, create_recipe, get_values, measure

import parefront
from parefront.compress import METHODS
from parefront.compress.draft import Draft
from parefront.compress.quantize.quantize import Quantize
from parefront.models.config import WorkloadConfig
from parefront.models.loading import open_workload
from parefront.recipes.recipe import resolve_recipe
from parefront.results.summary import has_energy_counter
from parefront.runtimes.registry import RUNTIMES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
QUANTIZE_SPECS = {
    "int8": INT8,
    "int4": INT8 | {"weights": "int4"},
    "float8": INT8 | {"weights": "float8", "activations": "float8"},
}


def create_cuda_model(name="llama"):
    """Return a tiny language model or pipeline on the GPU, in bfloat16."""
    model = tiny.create_pipeline(name) if name in PIPELINES else tiny.create_language_model(name)
    return model.to("cuda", torch.bfloat16)


def is_supported(evaluator, request):
    try:
        evaluator.select_supported_recipe(request)
    except parefront.InputError:
        return False
    return True


def measure_without_errors(evaluator, *recipes, **options):
    """Return the metric values of the original and of each recipe."""
    records = measure(evaluator, *recipes, **options)
    assert [record.error for record in records] == [None] * len(records)
    return [get_values(record) for record in records]


def compute_logits(model):
    return model(TOKEN_IDS.cuda()).logits


@pytest.mark.parametrize("weights", QUANTIZE_SPECS)
def test_a_quantization_scheme_runs_and_reloads(create_evaluator, tmp_path, weights):
    recipe = create_recipe(QUANTIZE_SPECS[weights])
    evaluator = create_evaluator(create_cuda_model(), device="cuda")
    _, metrics = measure_without_errors(
        evaluator, recipe, save={resolve_recipe(recipe).name: tmp_path / "saved"}
    )
    assert 0 < metrics["kl"] < 0.1
    model = parefront.apply_recipe(create_cuda_model(), recipe)
    assert compute_logits(parefront.load(tmp_path / "saved")).equal(compute_logits(model))


def test_the_preset_compiles_and_device_memory_and_energy_are_measured(create_evaluator):
    records = measure(create_evaluator(create_cuda_model(), device="cuda"), "identity", "int8")
    assert [record.error for record in records] == [None] * 3
    _, identity, int8 = map(get_values, records)
    assert records[2].recipe["runtime"] == "compile"
    assert identity["kl"] == 0 < int8["kl"] < 0.01
    assert identity["size_mb"] <= identity["memory_mb"] < identity["host_memory_mb"]
    assert has_energy_counter(records[1].timing)


def test_inactive_models_are_offloaded_from_the_device(create_evaluator):
    evaluator = create_evaluator(create_cuda_model(), device="cuda", alternate=True)
    _, identity, int8 = measure_without_errors(evaluator, "identity", "int8")
    assert identity["kl"] == 0 < int8["kl"] < 0.01


@pytest.mark.parametrize("name", ["stable_diffusion", "flux"])
def test_a_pipeline_with_a_fitted_solver_a_cache_and_int8_compiles(create_evaluator, name):
    # More tries may keep both of PNDM's calls at one timestep, which the cache counts as one step.
    sampler = {"method": "sampler", "solver": "fitted", "steps": 4, "tries": 1}
    recipe = create_recipe(sampler, {"method": "cache", "interval": 2}, INT8, runtime="compile")
    evaluator = create_evaluator(create_cuda_model(name), device="cuda", steps=8, resolution=16)
    _, identity, compiled = measure_without_errors(evaluator, "identity", recipe)
    assert identity["psnr"] == 100 > compiled["psnr"] > 15
    assert compiled["cache_hits"] == 2


def test_semi_structured_sparsity_runs_on_sparse_kernels_and_reloads(create_evaluator, tmp_path):
    recipe = create_recipe({"method": "sparsify", "target": "@attention", "pattern": "2:4"})
    evaluator = create_evaluator(create_cuda_model("phi3"), device="cuda")
    original, sparse = measure_without_errors(
        evaluator, recipe, save={resolve_recipe(recipe).name: tmp_path / "saved"}
    )
    assert sparse["size_mb"] < original["size_mb"]
    model = parefront.apply_recipe(create_cuda_model("phi3"), recipe)
    assert compute_logits(parefront.load(tmp_path / "saved")).equal(compute_logits(model))


def test_a_denoiser_runs_on_onnx_runtimes_cuda_provider(create_evaluator):
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    evaluator = create_evaluator(tiny.create_stable_diffusion().to("cuda"), device="cuda", steps=4)
    recipe = create_recipe({"method": "cache", "interval": 1}, runtime="onnx")
    _, metrics = measure_without_errors(evaluator, recipe)
    assert metrics["psnr"] > 40


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_the_gpu_kernels_use_the_calibrated_values(weights):
    workload = open_workload(create_cuda_model(), WorkloadConfig(new_tokens=8), tiny.get_tokenizer())
    runtime = RUNTIMES["eager"]
    draft = Draft(workload, runtime)
    layer_name = "model.layers.0.mlp.down_proj"
    with torch.no_grad():
        Quantize(method="quantize", weights=weights, rounding="gptq").apply(draft)
        compressed = draft.freeze()
        layer = runtime.load(compressed).model.get_submodule(layer_name)
    columns = layer(torch.eye(96, device="cuda", dtype=torch.bfloat16))
    expected_weight = compressed.calibrated_weights[layer_name].dequantize(96)
    assert torch.allclose(columns.T.float(), expected_weight, atol=4e-3)


def test_the_language_methods_run_together(create_evaluator):
    recipe = create_recipe(
        {"method": "smooth"},
        {"method": "quantize_kv"},
        {"method": "speculate"},
        {"method": "reuse_prefix"},
        {"method": "drop_heads", "ratio": 0.2},
        {"method": "distil", "steps": 4},
        QUANTIZE_SPECS["int4"],
        {"method": "distil", "steps": 3},
    )
    evaluator = create_evaluator(create_cuda_model(), device="cuda", shared_prefix=6)
    _, metrics = measure_without_errors(evaluator, recipe)
    assert 0 < metrics["kl"] < 0.3
    assert metrics["reused_tokens"] >= 6


@pytest.mark.parametrize("name", ["llama", "gpt2", *PIPELINES])
def test_each_method_runs_and_reloads_or_is_rejected(create_evaluator, tmp_path, name):
    size_options = {"steps": 8, **tiny.PIPELINE_SIZES.get(name, {})} if name in PIPELINES else {}
    evaluator = create_evaluator(create_cuda_model(name), device="cuda", **size_options)
    errors = {}
    for method_name, method in METHODS.items():
        options = {"steps": 2} if "budget" in method.example else method.example
        recipe = create_recipe(*method.example_prerequisites, {"method": method_name, **options})
        request = resolve_recipe(recipe)
        if "source" not in options and is_supported(evaluator, request):
            save = {request.name: tmp_path / "saved" / method_name}
            _, record = measure(evaluator, request.recipes[0], timing="none", save=save)
            errors[method_name] = record.error
    assert len(errors) >= 7
    assert errors == dict.fromkeys(errors)


def test_multiple_choice_questions_are_scored(create_evaluator, tmp_path):
    rows = [
        {"prompt": f"Is {number} odd?", "choices": ["no", "yes"], "gold": number % 2} for number in range(4)
    ]
    data_path = tmp_path / "questions.jsonl"
    data_path.write_text("\n".join(map(json.dumps, rows)))
    evaluator = create_evaluator(
        create_cuda_model(), data=data_path, metric=["accuracy", "perplexity"], device="cuda"
    )
    original, identity = measure_without_errors(evaluator, "identity")
    assert identity["accuracy"] == original["accuracy"]
    assert identity["perplexity"] == original["perplexity"]


@pytest.mark.parametrize("name", ["llama", "dit"])
def test_the_default_search_uses_the_gpu(cli, tmp_path, llama_directory, name):
    if name == "llama":
        model_directory = llama_directory
        size_flags = ["--prompt-tokens", 12, "--new-tokens", 6]
    else:
        model_directory = tmp_path / "dit"
        tiny.create_dit().save_pretrained(model_directory)
        size_flags = ["--steps", 12]
    search_flags = ["--trials", 3, "--samples", 4, "--max-timing", 0.2, "--json"]
    result = cli("search", model_directory, *search_flags, *size_flags)
    assert [variant["error"] for variant in result.variants.values()] == [None] * 4, result.stderr
    assert torch.cuda.get_device_name() in result.stdout


def test_no_float64_tensor_is_created_on_a_device_without_float64(create_evaluator, monkeypatch):
    """CUDA simulates MPS."""

    class RejectFloat64(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            assert not (isinstance(result, torch.Tensor) and result.is_cuda and result.dtype == torch.float64)
            return result

    monkeypatch.setattr("parefront.models.tensors._DEVICES_WITHOUT_FLOAT64", ("cuda",))
    pipeline_recipe = create_recipe(
        {"method": "narrow_resnets", "ratio": 0.25},
        {"method": "distil_steps", "steps": 2},
        {"method": "sampler", "solver": "fitted", "steps": 3, "tries": 1},
    )
    with RejectFloat64():
        language_evaluator = create_evaluator(create_cuda_model(), device="cuda")
        measure_without_errors(language_evaluator, create_recipe(INT8 | {"rounding": "gptq"}), timing="none")
        pipeline_evaluator = create_evaluator(tiny.create_unconditional().to("cuda"), device="cuda", steps=8)
        measure_without_errors(pipeline_evaluator, pipeline_recipe, timing="none")
