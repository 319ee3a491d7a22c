"""The commands, run as a user runs them."""

import json
import shlex
import subprocess
import sys

import filelock
import pytest
import tiny
import torch
from helpers import SHORT_FLAGS, TOKEN_IDS, read_files

import parefront
from parefront.measure.output_directory import LOCK_FILE_NAME
from parefront.report.recommendation import format_save_command


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--help"], "sensitivity"),
        (["run", "--help"], "--max-timing"),
        (["--version"], "parefront"),
        (["compare", "scores.csv", "--report", "scores.md"], "Report: scores.md"),
    ],
)
def test_command_does_not_import_torch(tmp_path, arguments, expected_text):
    (tmp_path / "scores.csv").write_text("name,score\nA,1\n")
    code = (
        "import atexit, sys\n"
        "atexit.register(lambda: print('imported torch:', 'torch' in sys.modules))\n"
        "from parefront.cli.main import main\n"
        "main()\n"
    )
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], cwd=tmp_path, text=True)
    assert expected_text in output
    assert output.endswith("imported torch: False\n")


def test_real_language_model_is_measured_saved_and_loaded(cli, tmp_path):
    result = cli("run", "distilbert/distilgpt2", "--recipe", "int8", "--save", "fast", "--json", *SHORT_FLAGS)
    original, int8 = result.variants.values()
    assert result.exit_code == 0
    assert 0 < int8["metrics"]["kl"]["value"] < 0.02
    assert int8["metrics"]["size_mb"]["value"] < 0.35 * original["metrics"]["size_mb"]["value"]
    assert int8["metrics"]["speedup"]["low"] < int8["metrics"]["speedup"]["high"]
    assert "transformer.h.0.attn.c_attn" in int8["changed_modules"]
    assert "distilbert/distilgpt2" in (tmp_path / "runs/distilgpt2/report.html").read_text()
    prompt_ids = torch.tensor([[464, 1578, 1829, 286]])  # "The United States of"
    expected_token_id = 2253  # " America"
    assert (
        parefront.load(tmp_path / "fast").generate(prompt_ids, max_new_tokens=1)[0, -1] == expected_token_id
    )


def test_failed_variant_exits_1_and_the_other_variants_are_measured(cli, tmp_path):
    tiny.create_flux().save_pretrained(tmp_path / "flux")
    (tmp_path / "no_hits.yaml").write_text("apply: [{method: cache, threshold: 0.000000001}]")
    (tmp_path / "two_steps.yaml").write_text("apply: [{method: sampler, steps: 2}]")
    flags = ["--steps", 4, "--resolution", 16, "--samples", 2, "--max-timing", 0.1, "--json"]
    result = cli("run", "flux", "--recipe", "no_hits.yaml", "--recipe", "two_steps.yaml", *flags)
    assert result.exit_code == 1
    assert [variant["status"] for variant in result.variants.values()] == ["ok", "failed", "ok"]
    assert result.variants["two_steps"]["metrics"]["denoiser_calls"]["value"] == 2


def test_typo_exits_2_with_the_nearest_name_and_changes_no_file(cli, tmp_path, llama_directory):
    flags = ["--out", "out", *SHORT_FLAGS]
    assert cli("run", llama_directory, "--recipe", "int8", "--require", "kl<1e-12", *flags).exit_code == 1
    expected_files = read_files(tmp_path)
    (tmp_path / "target.yaml").write_text("apply: [{method: quantize, target: 'model.layer.*.mlp'}]")
    for model, recipe, nearest_name in [
        (llama_directory, "target.yaml", "model.layers.*.mlp"),
        (f"{llama_directory}a", "int8", llama_directory),
    ]:
        result = cli("run", model, "--recipe", recipe, *flags)
        assert (result.exit_code, result.stdout) == (2, "")
        assert result.stderr.splitlines()[-1].endswith(f'Nearest: "{nearest_name}".')
    assert expected_files.items() <= read_files(tmp_path).items()


def test_inspect_profiles_the_roles_and_lists_the_applicable_methods(llama_directory):
    frames = parefront.inspect(llama_directory, prompt_tokens=12, new_tokens=6)
    roles = frames["roles"].set_index("name")
    methods = frames["methods"].set_index("method")
    assert roles.parameters["@mlp"] == 3 * 3 * 64 * 96
    assert 0 < roles.time_share["@mlp"] < frames["blocks"].time_share.sum() < 1
    assert methods.runtimes["speculate"] == "eager, onnx"
    assert "sampler" not in methods.index


def test_dry_run_lists_the_effects_and_writes_no_file(cli, tmp_path, llama_directory):
    (tmp_path / "mlp.yaml").write_text(
        "apply: [{method: quantize, target: '@mlp', weights: int4, group_size: 64}]"
    )
    result = cli("run", llama_directory, "--recipe", "mlp.yaml", "--dry-run", "--json")
    rows = json.loads(result.stdout)["mlp.yaml"]
    assert [row["effect"][:7] for row in rows] == ["int4", "int4", "skipped"] * 3
    assert [path.name for path in tmp_path.iterdir()] == ["mlp.yaml"]


def test_measured_variant_is_saved_by_the_command_in_its_report(cli, tmp_path, llama_directory):
    output_directory = tmp_path / "my out"
    result = cli(
        "run", llama_directory, "--recipe", "int8", "--out", "my out", "--ablate", "--json", *SHORT_FLAGS
    )
    assert json.loads(result.stdout)["ablations"]
    command = format_save_command(parefront.compare(output_directory).variants[1])
    assert cli(*shlex.split(command)[1:]).exit_code == 0
    kl = result.variants["int8"]["metrics"]["kl"]["value"]
    assert f"| kl | {kl:.4g} |" in (tmp_path / "fast-model" / "README.md").read_text()
    assert parefront.load(tmp_path / "fast-model").generate(TOKEN_IDS, max_new_tokens=2).shape == (2, 13)

    unused_directory = tmp_path / "unused"
    assert parefront.save(output_directory, unused_directory, require="speedup>1000") is None
    with pytest.raises(parefront.InputError, match="model is not the one"):
        parefront.save(
            output_directory,
            unused_directory,
            variant="int8",
            model=tiny.create_language_model("mistral"),
            tokenizer=tiny.get_tokenizer(),
        )
    with pytest.raises(parefront.InputError, match="huggingface cannot hold quantized weights"):
        parefront.save(output_directory, unused_directory, variant="int8", format="huggingface")
    assert not unused_directory.exists()


def test_second_job_in_a_locked_output_directory_is_rejected(tmp_path, llama_directory):
    with (
        filelock.FileLock(tmp_path / LOCK_FILE_NAME),
        pytest.raises(parefront.InputError, match="Another job"),
    ):
        parefront.run_recipe(llama_directory, "int8", out=tmp_path)
