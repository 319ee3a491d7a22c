"""Each method against its naive baseline, on pretrained weights and on held-out text."""

import functools
from dataclasses import replace

import pytest
import torch
from helpers import INT8, create_recipe

from parefront.compress.prune import blocks, heads, mlp
from parefront.compress.quantize import kv_cache
from parefront.models.config import WorkloadConfig
from parefront.models.language.generator import TextGenerator
from parefront.models.loading import open_workload
from parefront.recipes.build import build_variant
from parefront.recipes.recipe import resolve_recipe

SMALL_MODEL = "distilbert/distilgpt2"
DEEP_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
INT4 = INT8 | {"weights": "int4", "target": ["@attention", "@mlp"]}


@functools.cache
def get_workload(name):
    return open_workload(name, WorkloadConfig(device="cpu", prompt_tokens=24, new_tokens=16))


def get_generator(name):
    return get_workload(name).require(TextGenerator)


@functools.cache
def get_reference(name):
    """Return completed held-out samples, and the original's log-probabilities for them."""
    workload = get_workload(name)
    generator = get_generator(name)
    samples = generator.complete_samples(workload.get_samples("held-out", 12))
    return samples, generator.compute_decode_logits(workload.model, samples).log_softmax(-1)


def build_model(name, *methods):
    return build_variant(get_workload(name), resolve_recipe(create_recipe(*methods, runtime="onnx"))).model


def compute_kl(name, *methods):
    samples, reference = get_reference(name)
    actual = get_generator(name).compute_decode_logits(build_model(name, *methods), samples).log_softmax(-1)
    return float((reference.exp() * (reference - actual)).sum(-1).mean())


@pytest.mark.parametrize(
    ("calibrated", "naive"),
    [
        ([{"method": "smooth"}, INT8], [INT8]),
        ([INT4 | {"rounding": "gptq"}], [INT4]),
        ([{"method": "sparsify", "score": "wanda"}], [{"method": "sparsify"}]),
        (
            [{"method": "sparsify", "score": "wanda", "pattern": "2:4"}],
            [{"method": "sparsify", "pattern": "2:4"}],
        ),
        (
            [{"method": "drop_blocks", "ratio": 0.2}, {"method": "distil", "steps": 25}],
            [{"method": "drop_blocks", "ratio": 0.2}],
        ),
    ],
    ids=["smooth", "gptq", "wanda", "wanda-2:4", "distil"],
)
def test_calibration_reduces_kl(calibrated, naive):
    assert compute_kl(SMALL_MODEL, *calibrated) < 0.9 * compute_kl(SMALL_MODEL, *naive)


def test_distilling_the_scales_reduces_kl():
    distilled_kl = compute_kl(SMALL_MODEL, INT4, {"method": "distil", "steps": 25})
    assert distilled_kl < 0.95 * compute_kl(SMALL_MODEL, INT4)  # The reduction is about 10%.


def test_dropping_blocks_by_importance_has_lower_kl_than_dropping_the_last_blocks():
    last_blocks_kl = compute_kl(DEEP_MODEL, {"method": "drop_blocks", "target": "model.layers.2[789]"})
    assert compute_kl(DEEP_MODEL, {"method": "drop_blocks", "ratio": 0.1}) < last_blocks_kl / 2


def randomize_scores(scores):
    generator = torch.Generator().manual_seed(0)
    return {
        key: torch.rand(torch.as_tensor(score).shape, generator=generator) for key, score in scores.items()
    }


def standardize_statistics(statistics):
    """Give every channel the same input statistics, so that only weight magnitudes rank the channels."""
    return {name: torch.tensor([[0.0], [1.0]]).expand_as(values) for name, values in statistics.items()}


def use_one_range_per_block(ranges):
    return [channel_ranges.max().expand_as(channel_ranges) for channel_ranges in ranges]


@pytest.mark.parametrize(
    ("name", "method", "module", "function_name", "ablate"),
    [
        (
            DEEP_MODEL,
            {"method": "drop_blocks", "part": "attention", "ratio": 0.2},
            blocks,
            "measure_sublayer_influence",
            randomize_scores,
        ),
        (
            SMALL_MODEL,
            {"method": "drop_heads", "ratio": 0.2},
            heads,
            "measure_head_importance",
            randomize_scores,
        ),
        (
            SMALL_MODEL,
            {"method": "narrow_mlp", "ratio": 0.3},
            mlp,
            "get_input_statistics",
            standardize_statistics,
        ),
        (
            SMALL_MODEL,
            {"method": "quantize_kv", "format": "int4"},
            kv_cache,
            "_measure_channel_ranges",
            use_one_range_per_block,
        ),
    ],
    ids=["attention", "heads", "channels", "kv"],
)
def test_measured_statistics_give_lower_kl_than_uninformative_ones(
    monkeypatch, name, method, module, function_name, ablate
):
    measured_kl = compute_kl(name, method)
    measure_statistics = getattr(module, function_name)
    monkeypatch.setattr(get_workload(name).cache, "values", {})
    monkeypatch.setattr(module, function_name, lambda *args: ablate(measure_statistics(*args)))
    assert measured_kl < 0.9 * compute_kl(name, method)


def check_same_output(model, prompt, new_tokens):
    """Assert that `model`, a variant of the small model, generates the same tokens as the original."""
    input_ids = get_generator(SMALL_MODEL).tokenizer(prompt, return_tensors="pt").input_ids
    expected = get_workload(SMALL_MODEL).model.generate(input_ids, max_new_tokens=new_tokens)
    assert model.generate(input_ids, max_new_tokens=new_tokens).equal(expected)


@pytest.mark.parametrize("parameters", [{}, {"draft": SMALL_MODEL}], ids=["lookup", "draft"])
def test_speculation_accepts_draft_tokens_and_preserves_the_output(parameters):
    model = build_model(SMALL_MODEL, {"method": "speculate"} | parameters)
    check_same_output(model, "Monday, Tuesday, Wednesday, Thursday. Again: Monday,", new_tokens=16)
    assert model.decode_counters["accepted"] >= 4


def test_a_shared_prefix_is_reused_and_preserves_the_output():
    model = build_model(SMALL_MODEL, {"method": "reuse_prefix"})
    for country in ("France", "Japan"):
        check_same_output(model, f"The capital of {country} is", new_tokens=6)
    assert model.decode_counters["reused_tokens"] == 3


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="other kernels are unchecked")
def test_speculation_gives_bit_identical_logits_for_an_int8_model():
    generator = get_generator(DEEP_MODEL)
    sample = get_reference(DEEP_MODEL)[0][0]
    repetitive_samples = [replace(sample, content=sample.content[:8] * 5)]
    expected = generator.compute_decode_logits(build_model(DEEP_MODEL, INT8), repetitive_samples)
    speculative_model = build_model(DEEP_MODEL, INT8, {"method": "speculate"})
    assert generator.compute_decode_logits(speculative_model, repetitive_samples).equal(expected)
    assert speculative_model.decode_counters["accepted"] > 8
