import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
from helpers import INT8, TOKEN_IDS, build, compute_output, create_recipe, edit_json, get_workload

import parefront
from parefront import InputError
from parefront.models.config import WorkloadConfig
from parefront.models.loading import open_workload
from parefront.recipes.build import build_variant
from parefront.recipes.checkpoint.saving import save_variant
from parefront.recipes.recipe import resolve_recipe

UNEVEN_PRUNING = [
    {"method": "narrow_mlp", "ratio": 0.5, "within": "*.0"},
    {"method": "drop_blocks", "target": "*.1", "within": "*.1"},
]
ATTENTION_PRUNING = [
    {"method": "drop_blocks", "part": "attention", "ratio": 0.34},
    {"method": "drop_heads", "ratio": 0.25},
]
FITTED_CACHED_INT8 = [
    {"method": "sampler", "solver": "fitted", "steps": 4},
    {"method": "cache", "interval": 2},
    INT8,
]
EXPLICIT_TIMESTEPS = {"method": "sampler", "solver": "euler", "timesteps": [900, 500, 300, 100]}
UNET_PRUNING = [{"method": name, "ratio": 0.3} for name in ("drop_blocks", "narrow_resnets", "merge_tokens")]
CASES = [
    ("llama", "onnx", [*UNEVEN_PRUNING, INT8]),
    ("llama", "eager", [*UNEVEN_PRUNING, INT8 | {"backend": "quanto"}]),
    ("gpt2", "eager", [*UNEVEN_PRUNING, INT8 | {"weights": "int4"}]),
    ("gpt2", "eager", []),
    ("gpt2", "eager", [{"method": "smooth"}, UNEVEN_PRUNING[1], {"method": "speculate"}]),
    ("sd3", "eager", [{"method": "sparsify"}, {"method": "sampler", "solver": "unipc", "steps": 3}]),
    ("gpt2", "eager", [*ATTENTION_PRUNING, {"method": "smooth"}, INT8 | {"target": "@embedding"}]),
    ("phi3", "eager", [*ATTENTION_PRUNING, {"method": "quantize_kv"}]),
    (
        "llama",
        "onnx",
        [{"method": "smooth"}, *ATTENTION_PRUNING, INT8, {"method": "quantize_kv"}, {"method": "speculate"}],
    ),
    ("unconditional", "onnx", FITTED_CACHED_INT8),
    ("stable_diffusion", "eager", [*FITTED_CACHED_INT8, INT8 | {"target": "@text_encoder"}]),
    ("flux", "onnx", FITTED_CACHED_INT8),
    (
        "sdxl",
        "eager",
        [*UNET_PRUNING, {"method": "guidance", "window": [0, 0.5], "scale": 3}, EXPLICIT_TIMESTEPS],
    ),
    (
        "wan",
        "eager",
        [
            {"method": "guidance", "window": [0, 0.5]},
            {"method": "merge_tokens", "ratio": 0.3},
            EXPLICIT_TIMESTEPS,
        ],
    ),
    ("dit", "eager", FITTED_CACHED_INT8),
]


def test_saved_variants_give_the_same_outputs_in_a_new_process(tmp_path):
    expected = []
    for index, (name, runtime, methods) in enumerate(CASES):
        variant = build(name, *methods, runtime=runtime)
        save_variant(get_workload(name), variant, tmp_path / str(index))
        expected.append(compute_output(name, variant.model))
    code = f"""
import parefront, torch, helpers
names = {[name for name, *_ in CASES]}
outputs = [helpers.compute_output(name, parefront.load(str(index))) for index, name in enumerate(names)]
torch.save(outputs, "outputs.pt")
"""
    tests_directory = str(Path(__file__).parents[1])
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.append({tests_directory!r})" + code],
        cwd=tmp_path,
        check=True,
    )
    for case, actual, expected_output in zip(
        CASES, torch.load(tmp_path / "outputs.pt"), expected, strict=True
    ):
        assert actual.equal(expected_output), case


def test_the_card_shows_how_a_standard_format_loads_without_parefront(tmp_path):
    prompt, code = torch.tensor([[1, 2, 3]]), "import os, sys, torch\nsys.modules['parefront'] = None\n"
    cases = [
        (
            "gpt2",
            "eager",
            [{"method": "smooth"}, UNEVEN_PRUNING[1]],
            "model(torch.tensor([[1, 2, 3]])).logits[0]",
        ),
        ("llama", "onnx", [INT8], "torch.tensor(output)"),
        ("sd3", "eager", [{"method": "sparsify"}], "model.transformer.proj_out.weight"),
        ("unconditional", "onnx", FITTED_CACHED_INT8, "torch.tensor(output)"),
    ]
    expected = []
    for name, runtime, methods, result in cases:
        save_variant(get_workload(name), variant := build(name, *methods, runtime=runtime), tmp_path / name)
        usage = (tmp_path / name / "README.md").read_text().split("Without Parefront")[1].split("```")[1]
        code += (
            f"os.chdir({str(tmp_path / name)!r})\n{usage.removeprefix('python')}\n"
            f"torch.save({result}, '../{name}.pt')\n"
        )
        if name == "unconditional":
            expected.append(variant.model.unet(torch.ones(2, 3, 8, 8), 1).sample)
        else:
            expected.append(
                variant.model.transformer.proj_out.weight
                if name == "sd3"
                else variant.model(prompt).logits[0]
            )
    subprocess.run([sys.executable, "-c", code], check=True)
    for (name, *_), expected_output in zip(cases, expected, strict=True):
        assert torch.allclose(torch.load(tmp_path / f"{name}.pt"), expected_output, atol=1e-4), name


def test_remote_code_runs_only_when_trusted(tmp_path, llama_directory):
    directory = shutil.copytree(llama_directory, tmp_path / "custom")
    (directory / "mine.py").write_text(
        "import transformers\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'mine'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    remote_code_config = {
        "model_type": "mine",
        "auto_map": {"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.Model"},
    }
    (directory / "config.json").write_text(
        json.dumps(json.loads((directory / "config.json").read_text()) | remote_code_config)
    )
    with pytest.raises(InputError, match="--trust-remote-code"):
        parefront.apply_recipe(directory, "identity")
    workload = open_workload(directory, WorkloadConfig(trust_remote_code=True))
    save_variant(
        workload, variant := build_variant(workload, resolve_recipe(create_recipe(INT8))), tmp_path / "saved"
    )
    with pytest.raises(InputError, match="trust_remote_code"):
        parefront.load(tmp_path / "saved")
    assert parefront.load(tmp_path / "saved", trust_remote_code=True)(TOKEN_IDS).logits.equal(
        variant.model(TOKEN_IDS).logits
    )


def test_the_weights_on_disk_are_the_compressed_ones(tmp_path):
    def get_saved_size(directory, *methods):
        save_variant(get_workload("mistral"), build("mistral", *methods, runtime="onnx"), directory)
        return (directory / "decoder.onnx.data").stat().st_size

    assert get_saved_size(tmp_path / "int8", INT8) < 0.45 * get_saved_size(tmp_path / "float")


def test_saving_never_replaces_a_users_file(tmp_path):
    save_variant(get_workload("llama"), build("llama"), tmp_path / "saved")
    save_variant(get_workload("llama"), build("llama", INT8), tmp_path / "saved")
    (tmp_path / "saved" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        save_variant(get_workload("llama"), build("llama"), tmp_path / "saved")
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


def test_damaged_weights_are_reported(tmp_path):
    save_variant(get_workload("llama"), build("llama", INT8), tmp_path)
    (tmp_path / "weights.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="is damaged"):
        parefront.load(tmp_path)


def test_a_damaged_manifest_is_reported_with_its_key(tmp_path):
    save_variant(get_workload("llama"), build("llama", INT8), tmp_path)
    edit_json(tmp_path / "parefront.json", layout={})
    with pytest.raises(InputError, match=r"is damaged: layout\.dropped"):
        parefront.load(tmp_path)


def test_a_component_keeps_its_dtype(tmp_path):
    pipeline = tiny.create_wan()
    pipeline.transformer.to(torch.bfloat16)
    workload = open_workload(pipeline, WorkloadConfig())
    save_variant(workload, build_variant(workload, resolve_recipe("identity")), tmp_path)
    assert next(parefront.load(tmp_path).vae.parameters()).equal(next(pipeline.vae.parameters()))


def test_a_patched_original_is_rejected(tmp_path):
    pipeline = tiny.create_sdxl()
    pipeline.enable_freeu(0.9, 0.2, 1.2, 1.4)
    workload = open_workload(pipeline, WorkloadConfig())
    with pytest.raises(InputError, match="saving would lose"):
        save_variant(workload, build_variant(workload, resolve_recipe("identity")), tmp_path)
