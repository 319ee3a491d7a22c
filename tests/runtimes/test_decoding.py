"""The decode loop: speculation, prefix reuse and KV cache quantization, on each runtime."""

import pytest
import tiny
import torch
from helpers import INT8, TOKEN_IDS, build, create_recipe, get_values, get_workload, measure

from parefront import InputError
from parefront.models.loading import open_workload
from parefront.recipes.build import build_variant
from parefront.recipes.recipe import resolve_recipe
from parefront.runtimes.decoding.speculation import propose_from_prompt

RUNTIME_NAMES = ["eager", "onnx"]
REPETITIVE_IDS = TOKEN_IDS[:1, :5].repeat(1, 4)
SPECULATE = {"method": "speculate"}
REUSE_PREFIX = {"method": "reuse_prefix"}
QUANTIZE_KV = {"method": "quantize_kv"}


def generate_tokens(model, input_ids=REPETITIVE_IDS, **options):
    torch.manual_seed(0)
    return model.generate(input_ids, max_new_tokens=40, min_new_tokens=40, **options)


def test_prompt_lookup_proposes_more_tokens_for_a_longer_match():
    assert propose_from_prompt([1, 2, 3, 4, 5, 9], max_tokens=4) == []
    assert propose_from_prompt([1, 2, 3, 4, 5, 9, 2], max_tokens=4) == [3, 4]
    assert propose_from_prompt([1, 2, 3, 4, 5, 2, 3, 7, 1, 2, 3], max_tokens=3) == [4, 5, 2]


@pytest.mark.parametrize("runtime", RUNTIME_NAMES)
@pytest.mark.parametrize("name", ["llama", "mistral", "gpt2", "gemma3_text"])
@pytest.mark.parametrize("options", [{}, {"do_sample": True, "top_k": 2}], ids=["greedy", "sampled"])
def test_speculation_preserves_the_output(name, runtime, options):
    model = build(name, SPECULATE, runtime=runtime).model
    assert generate_tokens(model, **options).equal(generate_tokens(get_workload(name).model, **options))
    assert model.decode_counters["guessed"] > 0 or name == "mistral"


@pytest.mark.parametrize("runtime", RUNTIME_NAMES)
def test_every_draft_token_from_the_target_model_itself_is_accepted(runtime, llama_directory):
    model = build("llama", SPECULATE | {"draft": str(llama_directory)}, runtime=runtime).model
    expected_ids = generate_tokens(get_workload("llama").model, TOKEN_IDS[:1])
    assert generate_tokens(model, TOKEN_IDS[:1]).equal(expected_ids)
    assert model.decode_counters["accepted"] == model.decode_counters["guessed"] >= 19


@pytest.mark.parametrize("runtime", RUNTIME_NAMES)
def test_the_size_includes_the_draft_model(runtime, llama_directory):
    lookup_engine = build("llama", SPECULATE, runtime=runtime).engine
    draft_engine = build("llama", SPECULATE | {"draft": str(llama_directory)}, runtime=runtime).engine
    assert draft_engine.get_resources().stored_bytes - lookup_engine.get_resources().stored_bytes > 400_000


def test_a_draft_model_with_another_tokenizer_is_rejected():
    with pytest.raises(InputError, match="another tokenizer"):
        build("llama", SPECULATE | {"draft": "distilbert/distilgpt2"})


@pytest.mark.parametrize("runtime", RUNTIME_NAMES)
def test_speculation_and_prefix_reuse_preserve_the_output_of_padded_batches(runtime):
    model = build("llama", SPECULATE, REUSE_PREFIX, runtime=runtime).model
    mask = torch.tensor([[1] * 11, [0] * 4 + [1] * 7])
    for rows in (slice(2), slice(1, 2)):
        expected_ids = generate_tokens(
            get_workload("llama").model, TOKEN_IDS[rows], attention_mask=mask[rows]
        )
        assert generate_tokens(model, TOKEN_IDS[rows], attention_mask=mask[rows]).equal(expected_ids)


@pytest.mark.parametrize("runtime", RUNTIME_NAMES)
@pytest.mark.parametrize("name", ["llama", "mistral", "gpt2"])
def test_a_shared_prefix_is_reused_and_preserves_the_output(name, runtime):
    model = build(name, REUSE_PREFIX, runtime=runtime).model
    overlapping_ids = torch.cat([TOKEN_IDS[:1, :7], TOKEN_IDS[1:]], dim=1)
    for input_ids, expected_reused_count in [
        (TOKEN_IDS[:1], 0),
        (overlapping_ids, 7),
        (overlapping_ids, 7),
        (overlapping_ids[:, :9], 8),
        (TOKEN_IDS[1:], 0),
    ]:
        previous_count = model.decode_counters["reused_tokens"]
        assert generate_tokens(model, input_ids).equal(generate_tokens(get_workload(name).model, input_ids))
        assert model.decode_counters["reused_tokens"] - previous_count == expected_reused_count


def test_measuring_prefix_reuse_requires_a_shared_prefix(create_evaluator):
    evaluator = create_evaluator(tiny.create_language_model())
    with pytest.raises(InputError, match="--shared-prefix"):
        evaluator.select_supported_recipe(resolve_recipe(create_recipe(REUSE_PREFIX)))


def test_prefix_reuse_is_measured_on_prompts_with_a_shared_prefix(create_evaluator):
    evaluator = create_evaluator(tiny.create_language_model(), shared_prefix=8)
    _, record = measure(evaluator, create_recipe(REUSE_PREFIX, runtime="onnx"))
    assert get_values(record)["reused_tokens"] == pytest.approx(8, abs=0.9)
    assert get_values(record)["kl"] < 1e-9


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_a_quantized_kv_cache_is_scored_by_decoding_and_matches_across_runtimes(create_evaluator, name):
    recipes = [
        create_recipe(QUANTIZE_KV | {"format": kv_format}, runtime=runtime)
        for runtime in RUNTIME_NAMES
        for kv_format in ("int8", "int4")
    ]
    records = measure(create_evaluator(tiny.create_language_model(name), samples=8), *recipes, timing="none")
    eager_int8, eager_int4, onnx_int8, onnx_int4 = (get_values(record)["kl"] for record in records[1:])
    assert 1e-7 < eager_int8 < eager_int4 / 10
    assert (onnx_int8, onnx_int4) == pytest.approx((eager_int8, eager_int4), rel=0.3)


@pytest.mark.parametrize("methods", [(SPECULATE, QUANTIZE_KV), (QUANTIZE_KV, SPECULATE)])
def test_a_recipe_on_a_variant_keeps_its_decode_features_and_adds_its_own(methods):
    def generate_logits(model):
        return torch.stack(generate_tokens(model, output_logits=True, return_dict_in_generate=True).logits)

    first_method, second_method = methods
    first_model = build("llama", first_method).model
    workload = open_workload(first_model, get_workload("llama").config, tiny.get_tokenizer())
    model = build_variant(workload, resolve_recipe(create_recipe(second_method))).model
    assert generate_logits(model).equal(generate_logits(build("llama", *methods).model))
    assert model.decode_counters["guessed"] > 0


@pytest.mark.parametrize("method", [SPECULATE, REUSE_PREFIX, QUANTIZE_KV])
def test_compile_rejects_features_that_need_a_dynamic_kv_cache(method):
    with pytest.raises(InputError, match="Use runtime onnx or eager"):
        build("llama", INT8, method, runtime="compile")
