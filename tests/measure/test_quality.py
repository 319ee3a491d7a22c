"""The built-in quality metrics, against reference implementations and known values."""

import json

import numpy as np
import pytest
import tiny
import torch
from helpers import INT8, create_recipe, get_values, get_workload, measure
from PIL import Image, ImageDraw, ImageFont
from torch.nn.functional import kl_div, normalize

from parefront.data.rows import Row
from parefront.data.splits import Sample
from parefront.measure.metrics import choices, images, perception, references
from parefront.measure.metrics.logit_sketch import create_sketch, estimate_kl
from parefront.measure.metrics.outputs import ModelOutputs
from parefront.models.language.generator import TextGenerator
from parefront.results.statistics import estimate_mean
from parefront.results.summary import compute_metrics_by_category

INT4 = create_recipe(INT8 | {"weights": "int4"})
QUESTIONS = [
    {
        "query": f"What is {number} and {number + 1}?",
        "choices": ["x", str(2 * number + 1), "no idea at all"],
        "gold": number % 3,
        "category": "odd" if number % 2 else "even",
    }
    for number in range(14)
]


def write_rows(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.parametrize("noise_scale", [0.05, 1.5])
@pytest.mark.parametrize("logit_scale", [1, 4])
def test_the_sketch_is_small_and_its_kl_is_close_to_the_exact_one(logit_scale, noise_scale):
    generator = torch.Generator().manual_seed(0)
    original_logits = torch.randn(32, 150_000, generator=generator) * logit_scale
    logits = original_logits + torch.randn(original_logits.shape, generator=generator) * noise_scale
    sketch = create_sketch(original_logits)
    exact_kl = kl_div(
        logits.log_softmax(1), original_logits.log_softmax(1), reduction="batchmean", log_target=True
    )
    assert float(estimate_kl(sketch, logits).mean()) == pytest.approx(float(exact_kl), rel=0.1)
    bytes_per_position = sum(tensor.untyped_storage().nbytes() for tensor in sketch.values()) / 32
    assert bytes_per_position < 2500


def test_perplexity_matches_transformers(create_evaluator, tmp_path):
    text = "Running text is cut into windows, and every token but the first is scored."
    (tmp_path / "text.txt").write_text(text)
    options = {"data": tmp_path / "text.txt", "data_as": "text", "prompt_tokens": 1, "new_tokens": 23}
    model = tiny.create_language_model()
    (record,) = measure(create_evaluator(model, metric="perplexity", **options), job="score", timing="none")
    token_ids = torch.tensor(tiny.get_tokenizer().encode(text)[:72]).view(3, 24)
    expected = model(token_ids, labels=token_ids).loss.exp().item()
    assert list(record.scores) == ["perplexity"]
    assert get_values(record)["perplexity"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("name", "can_pack"), [("llama", True), ("gpt2", True), ("mistral", False)])
def test_packing_the_choices_into_one_row_changes_no_likelihood(name, can_pack):
    outputs = ModelOutputs(get_workload(name), None, "held-out", 1)
    rows = [Row(question["query"], choices=tuple(question["choices"])) for question in QUESTIONS]
    outputs.samples = [Sample([], row) for row in rows]
    questions = [choices._encode_question(outputs.text_generator, row) for row in rows]
    with torch.no_grad():
        assert choices._can_pack(outputs, questions[0]) == can_pack
        expected = [choices._score_separately(outputs, question) for question in questions]
    assert np.allclose(choices.compute_likelihoods(outputs), expected, rtol=1e-5)


def test_multiple_choice_matches_lm_eval_and_has_categories(create_evaluator, tmp_path):
    data_path = write_rows(tmp_path / "questions.jsonl", QUESTIONS)
    task = {
        "task": "sums",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data_path)}, "cache_dir": str(tmp_path)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "query",
        "doc_to_choice": "choices",
        "doc_to_target": "gold",
    }
    (tmp_path / "sums.yaml").write_text(json.dumps(task))
    metrics = ["accuracy", f"lm-eval:{tmp_path / 'sums.yaml'}"]
    evaluator = create_evaluator(
        tiny.create_language_model(), data=data_path, score_all=True, samples=None, metric=metrics
    )
    records = measure(evaluator, create_recipe(INT8, runtime="onnx"), INT4, job="score", timing="none")
    for record in records:
        values = get_values(record)
        assert (values["accuracy"], values["accuracy_norm"]) == (values["sums_acc"], values["sums_acc_norm"])
        by_category = compute_metrics_by_category(record)
        sample_counts = {category: estimates["accuracy"].n for category, estimates in by_category.items()}
        assert sample_counts == {"even": 7, "odd": 7}
    accuracy, flips = records[-1].scores["accuracy"], records[-1].scores["flips"]
    for value, original_value, flip in zip(accuracy.values, accuracy.original, flips.values, strict=True):
        assert flip or value == original_value


def test_text_metrics_on_known_answers():
    assert references.compare_texts("The Eiffel Tower.", ["Louvre", "eiffel tower"])["exact_match"] == 1
    partial_match = references.compare_texts("red green", ["red blue"])
    assert (partial_match["exact_match"], partial_match["f1"], partial_match["rouge"]) == (0, 0.5, 0.5)
    assert set(references.compare_texts("Привет мир", ["Привет мир"]).values()) == {1}
    assert set(references.compare_texts("", ["something"]).values()) == {0}


def test_references_in_the_data_are_compared_with_generated_answers(create_evaluator, tmp_path):
    workload = get_workload("llama")
    prompts = [f"Prompt {index}" for index in range(4)]
    samples = [Sample(tiny.get_tokenizer().encode(prompt), Row("")) for prompt in prompts]
    answers = workload.require(TextGenerator).generate_answers(workload.model, samples)
    rows = [
        {"prompt": prompt, "reference": answer or "?"}
        for prompt, answer in zip(prompts, answers, strict=True)
    ]
    rows[0]["reference"] = "something else"
    evaluator = create_evaluator(tiny.create_language_model(), data=write_rows(tmp_path / "a.jsonl", rows))
    (record,) = measure(evaluator, timing="none")
    assert get_values(record)["exact_match"] == 0.75


def test_psnr_of_a_known_error():
    assert images.compute_psnr(torch.zeros(3, 8, 8), torch.full((3, 8, 8), 0.1)) == pytest.approx(20)


def test_the_kernel_distance_is_unbiased_on_small_paired_samples():
    generator = torch.Generator().manual_seed(0)

    def sample_distance(shift):
        common, noise, original_noise = torch.randn(3, 6, 8, generator=generator).double()
        features = normalize(common + noise + shift)
        original_features = normalize(common + original_noise)
        return float(perception.compute_kernel_distances(features, original_features).mean())

    unshifted = estimate_mean([sample_distance(0) for _ in range(2000)])
    assert unshifted.contains(0)
    assert unshifted.high < 0.05 < 0.3 < np.mean([sample_distance(1) for _ in range(200)])


def test_perceptual_metrics_rank_the_variants_of_a_pipeline(create_evaluator):
    evaluator = create_evaluator(
        tiny.create_stable_diffusion(), steps=6, samples=3, metric=["dino", "alignment"]
    )
    records = measure(evaluator, "identity", create_recipe({"method": "sampler", "steps": 2}), timing="none")
    original, identity, two_steps = map(get_values, records)
    assert (identity["dino"], identity["kid"], identity["alignment"]) == (1, 0, original["alignment"])
    assert two_steps["dino"] < 1


def test_alignment_is_higher_for_the_matching_prompt():
    image = Image.new("RGB", (64, 64), "red")
    matching, unrelated = perception.compute_alignments(
        [image] * 2, ["a plain red square", "a dog on a beach"]
    )
    assert matching > unrelated + 0.03


def test_ocr_recognizes_the_quoted_text_of_a_prompt():
    sign = Image.new("RGB", (320, 120), "white")
    ImageDraw.Draw(sign).text((20, 30), "OPEN LATE", "black", ImageFont.load_default(48))
    expected_text = images._get_expected_text(Row("a shop's sign that says 'Open late'"))
    assert images.compute_legibility(sign, expected_text) == 1
    assert images.compute_legibility(sign, "open door") == 0.5
    assert images.compute_legibility(Image.new("RGB", (320, 120), "white"), expected_text) == 0
