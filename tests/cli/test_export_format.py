"""--format saves a variant through an exporter."""

import pytest
import torch
from helpers import SHORT_FLAGS, TOKEN_IDS
from transformers import AutoModelForCausalLM, AutoTokenizer

import parefront

FORMAT_FLAGS = ["--format", "huggingface"]


@torch.no_grad()
def test_run_and_save_export_a_variant_that_plain_transformers_loads(cli, tmp_path, llama_directory):
    recipe_path = tmp_path / "pruned.yaml"
    recipe_path.write_text("apply: [{method: drop_blocks, ratio: 0.34}]")
    flags = ["--recipe", recipe_path, "--out", "out", "--save", "from_run", *FORMAT_FLAGS, *SHORT_FLAGS]
    assert cli("run", llama_directory, *flags).exit_code == 0
    assert cli("save", "out", "from_save", "--variant", "pruned", *FORMAT_FLAGS).exit_code == 0

    expected_model = parefront.apply_recipe(
        llama_directory, recipe_path, prompt_tokens=12, new_tokens=6, device="cpu"
    )
    for directory in (tmp_path / "from_run", tmp_path / "from_save"):
        model = AutoModelForCausalLM.from_pretrained(directory)
        assert model.config.num_hidden_layers == 2
        torch.testing.assert_close(model(TOKEN_IDS).logits, expected_model(TOKEN_IDS).logits)
        assert len(AutoTokenizer.from_pretrained(directory)) == len(
            AutoTokenizer.from_pretrained(llama_directory)
        )
        assert not (directory / "parefront.json").exists()


def test_quantized_recipe_is_rejected_with_the_reason_before_it_is_measured(cli, tmp_path, llama_directory):
    flags = ["--recipe", "int8", "--out", "out", "--save", "saved", *FORMAT_FLAGS, *SHORT_FLAGS]
    result = cli("run", llama_directory, *flags)
    assert result.exit_code == 2
    assert "huggingface cannot hold quantized weights" in result.stderr
    assert not (tmp_path / "saved").exists()
    assert not (tmp_path / "out/records").exists()


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_format_without_save_is_rejected(cli, tmp_path, llama_directory, flags):
    result = cli("run", llama_directory, "--recipe", "identity", *FORMAT_FLAGS, *flags)
    assert result.exit_code == 2
    assert "--format huggingface requires --save" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_unknown_format_is_rejected_before_any_directory_is_created(tmp_path, llama_directory):
    output_directory = tmp_path / "out"
    save_directory = tmp_path / "saved"
    expected_message = r'"hugingface" is not supported.*huggingface'
    with pytest.raises(parefront.InputError, match=expected_message):
        parefront.run_recipe(
            llama_directory, "identity", out=output_directory, save=save_directory, format="hugingface"
        )
    with pytest.raises(parefront.InputError, match=expected_message):
        parefront.save(output_directory, save_directory, format="hugingface")
    assert list(tmp_path.iterdir()) == []
