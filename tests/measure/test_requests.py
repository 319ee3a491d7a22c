"""Timing a language model on whole prompts, for the lengths of the original's answers."""

import copy
import json
import time
from dataclasses import replace

import pytest
import tiny
import torch
from helpers import get_values, get_workload, measure

from parefront.models.config import WorkloadConfig
from parefront.models.language.generator import TextGenerator
from parefront.models.loading import open_workload
from parefront.report.loading import create_entries

PROMPTS = [f"{'Tell me more. ' * (index % 4)}Question {index}?" for index in range(12)]
OWN_LENGTHS = {"prompt_tokens": None, "new_tokens": None}


@pytest.fixture
def data_path(tmp_path):
    path = tmp_path / "prompts.jsonl"
    path.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in PROMPTS))
    return path


def create_model_that_stops():
    model = tiny.create_language_model()
    model.generation_config.eos_token_id = list(range(0, 256, 3))
    return model


def create_chat_tokenizer():
    tokenizer = copy.deepcopy(tiny.get_tokenizer())
    tokenizer.chat_template = "Q: {{ messages[0].content }} A:"
    return tokenizer


def test_each_prompt_is_timed_whole_for_the_length_of_the_originals_answer(data_path):
    model, tokenizer = create_model_that_stops(), create_chat_tokenizer()
    workload = open_workload(model, WorkloadConfig(data=data_path), tokenizer)
    max_length = workload.get_call_settings()["max_answer_tokens"]
    lengths = set()
    for iteration, sample in enumerate(workload.splits["held-out"]):
        batch = workload.get_timed_batch("held-out", iteration)
        prompt = batch.samples[0].content
        assert tokenizer.decode(prompt) == f"Q: {sample.row.text} A:"
        input_ids = torch.tensor([prompt])
        output_ids = model.generate(
            input_ids, attention_mask=torch.ones_like(input_ids), max_new_tokens=max_length
        )
        assert batch.new_tokens == max(output_ids.shape[1] - len(prompt), 2)
        lengths.add(batch.new_tokens)
    assert len(lengths) > 1


@pytest.mark.parametrize(("option", "value"), [("prompt_tokens", 20), ("new_tokens", 5)])
def test_an_explicit_length_applies_to_every_timed_call(data_path, option, value):
    config = WorkloadConfig(data=data_path, **{option: value})
    workload = open_workload(create_model_that_stops(), config, create_chat_tokenizer())
    batches = [workload.get_timed_batch("held-out", iteration) for iteration in range(6)]
    lengths = {
        "prompt_tokens": {len(batch.samples[0].content) for batch in batches},
        "new_tokens": {batch.new_tokens for batch in batches},
    }
    assert lengths[option] == {value}


def test_a_chat_models_built_in_prompts_are_in_its_template():
    tokenizer = create_chat_tokenizer()
    workload = open_workload(tiny.create_language_model(), WorkloadConfig(), tokenizer)
    prompts = workload.require(TextGenerator).get_timed_prompts("held-out")
    assert len(prompts) == 16
    assert all(tokenizer.decode(prompt).endswith(" A:") for prompt in prompts)


def test_every_variant_generates_the_same_tokens_and_throughput_counts_them(create_evaluator, data_path):
    evaluator = create_evaluator(create_model_that_stops(), data=data_path, **OWN_LENGTHS)
    records = measure(evaluator, "identity", "int8")
    (counts,) = {tuple(calls[0]["new_tokens"] for calls in record.timing.rounds) for record in records}
    assert len(set(counts)) > 1
    values = get_values(records[-1])
    mean_count = float(torch.tensor(counts).log().mean().exp())
    assert values["throughput"] * values["latency_s"] == pytest.approx(mean_count, rel=1e-4)


def test_variants_that_were_timed_on_different_requests_have_comparable_latencies(
    create_evaluator, data_path, tmp_path
):
    evaluator = create_evaluator(create_model_that_stops(), data=data_path, **OWN_LENGTHS)
    original, variant = measure(evaluator, "identity")
    variant.timing.rounds, variant.timing.original_s = (
        variant.timing.rounds[:1],
        variant.timing.original_s[:1],
    )
    reference, actual = (entry.metrics for entry in create_entries([original, variant], lambda _: tmp_path))
    assert actual["latency_s"].value * actual["speedup"].value == pytest.approx(reference["latency_s"].value)


def test_a_compiled_model_has_one_cache_size_for_prompts_of_all_lengths(data_path):
    workload = open_workload(create_model_that_stops(), WorkloadConfig(data=data_path), tiny.get_tokenizer())
    model = workload.copy_model()
    model.generation_config.cache_implementation = "static"
    cache_sizes = set()
    model.register_forward_pre_hook(
        lambda _, args, kwargs: cache_sizes.add(kwargs["cache"].layers[0].max_cache_len),
        with_kwargs=True,
    )
    for iteration in range(6):
        workload.run_batch(model, workload.get_timed_batch("held-out", iteration))
    assert len(cache_sizes) == 1


@pytest.mark.parametrize("name", ["llama", "unconditional"])
def test_a_call_that_exits_early_estimates_the_latency_of_the_complete_call(name, monkeypatch):
    workload = get_workload(name)
    batch = replace(workload.get_timed_batch("held-out", 0), keep_outputs=False)
    step_count = 12
    if batch.new_tokens:
        batch = replace(batch, new_tokens=step_count)
    forward_calls = []
    monkeypatch.setattr(time, "perf_counter", lambda: float(len(forward_calls)))  # A step takes one second.
    first_layer = next(
        module for module in workload.module_index.modules.values() if hasattr(module, "weight")
    )
    with first_layer.register_forward_pre_hook(lambda *_: forward_calls.append(None)):
        assert "skipped_s" not in workload.run_batch(workload.model, batch)
        assert len(forward_calls) == step_count
        forward_calls.clear()
        measurement = workload.run_batch(workload.model, replace(batch, allows_early_exit=True))
    assert len(forward_calls) <= step_count / 2
    assert len(forward_calls) + measurement["skipped_s"] == pytest.approx(step_count)
