"""What is scored of a language model's output, and which models are rejected."""

import copy
import itertools
import random
from datetime import date

import pytest
import tiny
import torch
import transformers
from helpers import INT8, create_recipe, edit_json, get_values, measure, save_language_model
from safetensors.torch import load_file, save_file

import parefront
from parefront import InputError
from parefront.data.rows import Row
from parefront.data.splits import Sample
from parefront.measure.metrics.references import compare_texts
from parefront.models.config import WorkloadConfig
from parefront.models.language import tokens
from parefront.models.language.generator import TextGenerator
from parefront.models.language.reasoning import split_reasoning
from parefront.models.loading import open_workload

EOS_TOKEN_ID = 256


def force_tokens(model, next_tokens):
    """Make the model emit `next_tokens[previous token]`, and the end token after any other."""
    table = torch.full((model.config.vocab_size,), EOS_TOKEN_ID)
    table[list(next_tokens)] = torch.tensor(list(next_tokens.values()))

    def add_bias(_, args, kwargs, output):
        ids = kwargs.get("input_ids", args[0] if args else None)[:, -output.logits.shape[1] :]
        output.logits += 100 * torch.nn.functional.one_hot(table[ids], len(table))

    model.register_forward_hook(add_bias, with_kwargs=True)
    return model


@pytest.mark.parametrize("runtime", ["eager", "onnx"])
def test_positions_after_the_end_of_the_answer_are_not_scored(create_evaluator, runtime):
    model = tiny.create_language_model()
    model.generation_config.eos_token_id = list(range(1, model.config.vocab_size))
    short, long = (
        measure(
            create_evaluator(model, new_tokens=count), create_recipe(INT8, runtime=runtime), timing="none"
        )[1]
        for count in (1, 9)
    )
    assert long.scalar_metrics["tokens_per_sample"] == 1
    for metric in ("kl", "perplexity"):
        assert long.scores[metric].values == pytest.approx(short.scores[metric].values, rel=0.02)


def test_a_model_that_always_stops_immediately_has_perplexity_one(create_evaluator):
    (original,) = measure(create_evaluator(force_tokens(tiny.create_language_model(), {1: 1})), timing="none")
    assert get_values(original)["perplexity"] == pytest.approx(1)


def test_generation_config_penalties_are_disabled_in_greedy_decoding(create_evaluator):
    penalized = tiny.create_language_model()
    penalized.generation_config.update(
        repetition_penalty=5.0, no_repeat_ngram_size=1, do_sample=True, top_k=3
    )
    expected, actual = (
        create_evaluator(model, new_tokens=30).workload for model in (tiny.create_language_model(), penalized)
    )
    samples = expected.get_samples("held-out", 4)
    expected_generator = expected.require(TextGenerator)
    actual_generator = actual.require(TextGenerator)
    expected_answers = expected_generator.generate_answers(expected.model, samples)
    assert actual_generator.generate_answers(actual.model, samples) == expected_answers
    assert actual_generator.complete_samples(samples) == expected_generator.complete_samples(samples)
    assert penalized.generation_config.repetition_penalty == 5


def test_a_chat_template_sees_a_fixed_date(tmp_path):
    tokenizer = copy.deepcopy(tiny.get_tokenizer())
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y') }}: {{ messages[0].content }}"
    (tmp_path / "prompts.csv").write_text("prompt\nHello\n")
    for settings, expected in [
        ({}, "01 Jan 2026: Hello"),
        ({"template_date": date(2020, 5, 6)}, "06 May 2020: Hello"),
    ]:
        workload = open_workload(
            tiny.create_language_model(), WorkloadConfig(data=tmp_path / "prompts.csv", **settings), tokenizer
        )
        assert tokenizer.decode(workload.splits["held-out"][0].content) == expected


@pytest.mark.parametrize("is_special", [False, True])
def test_the_answer_follows_reasoning_that_is_longer_than_new_tokens(is_special):
    tokenizer = copy.deepcopy(tiny.get_tokenizer())
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=is_special)
    ids = tokenizer.encode("?<think>abcdefgh</think>42")
    model = force_tokens(tiny.create_language_model(), dict(itertools.pairwise(ids)))
    workload = open_workload(model, WorkloadConfig(prompt_tokens=4, new_tokens=4), tokenizer)
    assert workload.require(TextGenerator).generate_answers(model, [Sample(ids[:1], Row("?"))]) == ["42"]


@pytest.mark.parametrize(
    ("prompt", "output", "expected"),
    [
        ("assistant <think>\n", "so it is</think> Paris", (True, " Paris")),
        ("", "<think>Paris, or perhaps", (True, "")),
        ("<think></think>\n", "Paris", (False, "Paris")),
    ],
)
def test_reasoning_is_split_if_the_template_opens_it_or_it_is_unterminated(prompt, output, expected):
    assert split_reasoning(prompt, output) == expected


@pytest.mark.parametrize(
    ("answer", "reference", "f1"),
    [("北京是首都。", "首都是北京市", 10 / 11), ("東京です", "東京", 2 / 3), ("กรุงเทพ", "กรุงเทพฯ", 12 / 13)],
)
def test_text_metrics_count_characters_in_scripts_without_spaces(answer, reference, f1):
    scores = compare_texts(answer, [reference])
    assert scores["f1"] == pytest.approx(f1)
    assert min(scores["rouge"], scores["bleu"]) > 0
    assert set(compare_texts(answer, [answer]).values()) == {1}


def test_an_empty_answer_does_not_match_the_letter_a():
    assert compare_texts("", ["A"])["exact_match"] == 0


@pytest.mark.parametrize("adds_prefix_space", [False, True])
@pytest.mark.parametrize("separator", ["", "。\n", " "])
def test_text_is_tokenized_in_small_chunks_with_the_same_tokens(monkeypatch, separator, adds_prefix_space):
    rng = random.Random(0)
    text = separator.join(
        "".join(rng.choices("的一是不了人我在有他这中大来上ab", k=9)) for _ in range(12_000)
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        "distilbert/distilgpt2", add_prefix_space=adds_prefix_space
    )
    chunk_lengths = []
    encode_texts = tokens._encode_texts

    def record_lengths(tokenizer, texts):
        chunk_lengths.extend(map(len, texts))
        return encode_texts(tokenizer, texts)

    monkeypatch.setattr(tokens, "_encode_texts", record_lengths)
    assert tokens.tokenize_in_chunks(tokenizer, text) == tokenizer.encode(text, verbose=False)
    assert max(chunk_lengths) < len(text) / 2


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (transformers.WhisperConfig(), "encoder-decoder"),
        (transformers.BartConfig(), "encoder-decoder"),
        (transformers.RobertaConfig(architectures=["RobertaForMaskedLM"]), "bidirectional"),
        (transformers.Gemma3TextConfig(use_bidirectional_attention=True), "bidirectional"),
        (transformers.LlamaConfig(architectures=["LlamaForSequenceClassification"]), "another task"),
    ],
    ids=lambda value: getattr(value, "model_type", ""),
)
def test_a_model_for_another_task_is_rejected_from_its_config_alone(tmp_path, config, cause):
    config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=cause):
        parefront.apply_recipe(tmp_path, "identity")


def test_a_checkpoint_with_an_unknown_quant_method_is_rejected(tmp_path):
    edit_json(
        save_language_model(tmp_path) / "config.json", quantization_config={"quant_method": "vendor_fp8"}
    )
    with pytest.raises(InputError, match='quant_method "vendor_fp8"'):
        parefront.apply_recipe(tmp_path, "identity")


def test_a_checkpoint_with_scales_that_its_config_does_not_declare_is_rejected(tmp_path):
    path = save_language_model(tmp_path) / "model.safetensors"
    scale = {"model.layers.0.mlp.up_proj.weight_scale": torch.ones(1)}
    save_file(
        {name: tensor.clone() for name, tensor in load_file(path).items()} | scale, path, {"format": "pt"}
    )
    with pytest.raises(InputError, match="weight_scale would be ignored"):
        parefront.apply_recipe(tmp_path, "identity")


@pytest.mark.parametrize("method", [INT8, {"method": "sparsify"}], ids=lambda entry: entry["method"])
def test_fused_experts_that_a_method_skips_are_listed(create_evaluator, method):
    shape = tiny.LANGUAGE_CONFIGS["gpt_neox"] | {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
    }
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model("qwen3_moe", **shape)
    )
    _, record = measure(create_evaluator(model), create_recipe(method), timing="none")
    prefix = "model.layers.0.mlp"
    assert {
        f"{prefix}.experts.gate_up_proj",
        f"{prefix}.experts.down_proj",
        f"{prefix}.gate",
    } <= record.changes.skipped.keys()
    assert (f"{prefix}.experts" in record.changes.left_in_float) == (method is INT8)
