"""Quantization and pruning of language models, on each runtime."""

import pytest
import tiny
import torch
import torch._inductor.config
import transformers
from helpers import INT8, TOKEN_IDS, build, compute_error, compute_output, get_workload

import parefront
from parefront import InputError
from parefront.core.errors import UnsupportedError

ARCHITECTURES = [name for name in tiny.LANGUAGE_CONFIGS if name != "gpt_neox"]
ATTENTION_MASK = torch.tensor([[1] * 11, [0] * 4 + [1] * 7])


def generate_tokens(model, **options):
    torch.manual_seed(0)
    return model.generate(TOKEN_IDS, attention_mask=ATTENTION_MASK, **{"max_new_tokens": 12} | options)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_onnx_graph_matches_torch(name):
    model = build(name, runtime="onnx").model
    assert compute_error(name, model) < 1e-5
    assert generate_tokens(model).equal(generate_tokens(get_workload(name).model))


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "temperature": 0.7, "top_p": 0.9, "top_k": 20},
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2},
        {"eos_token_id": list(range(0, 256, 4))},
        {"eos_token_id": list(range(0, 256, 2)), "min_new_tokens": 7},
        {"do_sample": True, "num_return_sequences": 2},
        {"stop_strings": list("abcdefghijklmnop"), "tokenizer": tiny.get_tokenizer(), "do_sample": True},
    ],
    ids="-".join,
)
def test_onnx_generate_applies_options_like_transformers(options):
    actual = generate_tokens(build("llama", runtime="onnx").model, **options)
    assert actual.equal(generate_tokens(get_workload("llama").model, **options))


def test_onnx_generate_streams_every_token_once():
    def stream_text(model):
        streamer = transformers.TextIteratorStreamer(tiny.get_tokenizer(), skip_prompt=True)
        model.generate(TOKEN_IDS[:1], max_new_tokens=8, streamer=streamer)
        return "".join(streamer)

    assert stream_text(build("llama", runtime="onnx").model) == stream_text(get_workload("llama").model) != ""


def test_onnx_generate_rejects_unsupported_option_by_name():
    with pytest.raises(InputError, match="num_beams"):
        generate_tokens(build("llama", runtime="onnx").model, num_beams=2)


@pytest.mark.parametrize("name", ["llama", "gpt2"])
@pytest.mark.parametrize("runtime", ["eager", "onnx"])
def test_int4_has_larger_error_than_int8(name, runtime):
    int8 = build(name, INT8, runtime=runtime)
    int4 = build(name, INT8 | {"weights": "int4"}, runtime=runtime)
    assert 0 < compute_error(name, int8.model) < 0.05 < compute_error(name, int4.model) < 0.6
    assert "lm_head" in int8.changes.changed_modules


@pytest.mark.parametrize(
    "options",
    [{"backend": "quanto"}, {"weights": "float8"}, {"activations": "int8"}, {"group_size": 32}],
    ids=str,
)
def test_eager_schemes_have_small_error(options):
    assert 0 < compute_error("llama", build("llama", INT8 | options).model) < 0.2


def test_layers_not_divisible_by_group_size_are_listed_as_skipped():
    changes = build("llama", INT8 | {"group_size": 64}).changes
    assert list(changes.skipped) == [f"model.layers.{index}.mlp.down_proj" for index in range(3)]


@pytest.mark.parametrize("name", ["llama", "qwen2", "phi3", "gpt2"])
def test_pruned_model_matches_across_runtimes_and_without_kv_cache(name):
    first_block = "transformer.h.0" if name == "gpt2" else "model.layers.0"  # The others are renumbered.
    methods = {"method": "drop_blocks", "target": first_block}, {"method": "narrow_mlp", "ratio": 0.5}
    eager, onnx = (build(name, *methods, runtime=runtime).model for runtime in ("eager", "onnx"))
    assert eager.num_parameters() < 0.7 * get_workload(name).model.num_parameters()
    assert torch.allclose(compute_output(name, eager), compute_output(name, onnx), atol=1e-4)
    assert generate_tokens(eager).equal(generate_tokens(eager, use_cache=False))


def test_narrowed_mlp_width_is_aligned():
    mlp = build("llama", {"method": "narrow_mlp", "ratio": 0.3}).model.model.layers[0].mlp
    assert mlp.down_proj.in_features == 64  # 67 without alignment.


def test_sparsify_zeroes_smallest_weights_and_notes_that_size_is_unchanged():
    variant = build("llama", {"method": "sparsify", "ratio": 0.5})
    is_zero = variant.model.model.layers[0].mlp.up_proj.weight == 0
    magnitudes = get_workload("llama").model.model.layers[0].mlp.up_proj.weight.abs()
    assert is_zero.float().mean() == 0.5
    assert magnitudes[is_zero].mean() < magnitudes[~is_zero].mean()
    assert "still stored" in variant.notes[0]


def test_compile_generates_same_tokens_as_eager():
    model = build("gpt2", INT8, runtime="compile").model
    graph_count = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert generate_tokens(model).equal(generate_tokens(build("gpt2", INT8).model))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > graph_count


def test_unsupported_architecture_is_rejected_on_onnx_and_runs_on_eager():
    with pytest.raises(InputError, match='unsupported model_type "gpt_neox"'):
        build("gpt_neox", runtime="onnx")
    assert 0 < compute_error("gpt_neox", build("gpt_neox", INT8).model) < 0.05


def test_apply_recipe_leaves_original_and_torch_settings_unchanged():
    model = tiny.create_language_model()
    thread_count = torch.get_num_threads()
    expected_logits = model(TOKEN_IDS).logits
    pruned = parefront.apply_recipe(model, {"apply": [{"method": "drop_blocks", "target": "model.layers.1"}]})
    for weight in pruned.parameters():
        weight.data.zero_()
    generate_tokens(parefront.apply_recipe(model, "int8"))
    with torch._inductor.config.patch(coordinate_descent_tuning=False):  # torchao would enable it.
        parefront.apply_recipe(model, {"apply": [INT8]})
        assert not torch._inductor.config.coordinate_descent_tuning
    assert model(TOKEN_IDS).logits.equal(expected_logits)
    assert model.config.num_hidden_layers == 3
    assert torch.get_num_threads() == thread_count


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("runtime", ["eager", "onnx"])
def test_smoothing_preserves_float_output(name, runtime):
    assert 0 < compute_error(name, build(name, {"method": "smooth"}, runtime=runtime).model) < 1e-5


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_dropped_sublayers_and_heads_match_across_runtimes(name):
    methods = [{"method": "drop_blocks", "part": part, "ratio": 0.34} for part in ("attention", "mlp")]
    methods.append({"method": "drop_heads", "ratio": 0.25})
    eager, onnx = (build(name, *methods, runtime=runtime).model for runtime in ("eager", "onnx"))
    assert eager.num_parameters() < 0.8 * get_workload(name).model.num_parameters()
    assert torch.allclose(compute_output(name, eager), compute_output(name, onnx), atol=1e-4)
    assert generate_tokens(eager).equal(generate_tokens(onnx))


@pytest.mark.parametrize(("method", "min_ratio"), [("drop_heads", 0.084), ("drop_blocks", 0.167)])
def test_ratio_that_selects_nothing_is_rejected_with_least_effective_ratio(method, min_ratio):
    assert build("llama", {"method": method, "ratio": min_ratio}).changes.changed_modules
    with pytest.raises(UnsupportedError, match=f"would change nothing. Use ratio >= {min_ratio}"):
        build("llama", {"method": method, "ratio": min_ratio - 0.001})


@pytest.mark.parametrize(
    ("quantize", "later_methods"),
    [
        (INT8 | {"weights": "int4", "rounding": "gptq"}, []),
        (INT8 | {"group_size": 16, "rounding": "gptq"}, []),
        (INT8 | {"weights": "int4"}, [{"method": "distil", "steps": 3}]),
    ],
    ids=["gptq-4", "gptq-8", "distilled"],
)
def test_calibrated_weights_reach_every_runtime_without_requantization(quantize, later_methods):
    def compute_logits(*methods, runtime="eager"):
        quantize_embedding = INT8 | {"target": "@embedding", "group_size": 32}
        return compute_output(
            "mistral", build("mistral", *methods, quantize_embedding, runtime=runtime).model
        )

    quantize = quantize | {"activations": "none"}
    eager = compute_logits(quantize, *later_methods)
    onnx = compute_logits(quantize, *later_methods, runtime="onnx")
    nearest = compute_logits(quantize | {"rounding": "nearest"})
    assert (eager - onnx).abs().max() < 1e-4 < (eager - nearest).abs().max() / 10


def test_2_4_pattern_zeroes_two_of_every_four_weights():
    method = {"method": "sparsify", "pattern": "2:4", "score": "wanda"}
    weight = build("llama", method).model.model.layers[0].mlp.up_proj.weight
    assert ((weight.view(-1, 4) == 0).sum(1) == 2).all()


def test_state_space_model_is_quantized_on_eager():
    config = transformers.MambaConfig(vocab_size=264, hidden_size=32, num_hidden_layers=2)
    model = transformers.MambaForCausalLM(config).eval()
    quantized = parefront.apply_recipe(model, {"apply": [INT8]})
    assert torch.allclose(quantized(TOKEN_IDS).logits, model(TOKEN_IDS).logits, atol=0.2)


@pytest.mark.parametrize("method", [INT8, {"method": "smooth"}], ids=["quantized", "smoothed"])
def test_tie_weights_does_not_revert_changed_head(method):
    model = build("llama", method).model
    expected_logits = compute_output("llama", model)
    model.tie_weights()
    assert compute_output("llama", model).equal(expected_logits)
    assert get_workload("llama").model.config.tie_word_embeddings
