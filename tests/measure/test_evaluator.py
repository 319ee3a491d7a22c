"""Evaluating variants beside the original."""

import shutil

import pytest
import tiny
import torch
from helpers import INT8, create_recipe, get_values, measure

from parefront.measure.offload import WeightOffloader
from parefront.report.entries import Entry

INT8_ON_ONNX = create_recipe(INT8, runtime="onnx")
INT4 = create_recipe(INT8 | {"weights": "int4"})
NON_FINITE_ERROR = "NonFiniteError: 4 of 4 samples gave NaN or infinity"


@pytest.mark.parametrize(
    ("create_model", "options", "expected"),
    [
        (tiny.create_language_model, {}, {"kl": 0, "kl_tail": 0, "top1": 1}),
        (tiny.create_unconditional, {"steps": 4}, {"psnr": 100, "ssim": 1}),
    ],
)
def test_identity_has_exactly_the_scores_of_the_original(create_evaluator, create_model, options, expected):
    original, identity = measure(create_evaluator(create_model(), **options), "identity")
    assert {name: get_values(identity)[name] for name in expected} == expected
    assert identity.scores == original.scores


def test_full_timing_records_every_system_metric(create_evaluator):
    evaluator = create_evaluator(tiny.create_language_model(), batch_size=2, price=3.6, watts=50)
    _, record = measure(evaluator, INT8_ON_ONNX)
    values = get_values(record)
    assert values["throughput"] == pytest.approx(2 * 6 / values["latency_s"])
    assert values["cost_per_1k"] == pytest.approx(values["latency_s"] / 2)
    assert 0 < values["first_token_s"] < values["latency_s"]
    assert 0 < 5 * values["token_s"] < values["latency_s"]
    assert values["memory_mb"] >= values["size_mb"] > 0
    assert {"energy_j", "build_s", "warmup_s", "build_memory_mb", "latency_p50_s"} <= values.keys()
    assert "latency_p99_s" not in values
    assert evaluator.get_info().metrics.keys() <= values.keys()
    assert {"model", "data", "seed", "versions", "hardware", "threads"} <= record.conditions.to_dict().keys()


def test_size_counts_zeros_and_a_tied_embedding_once(create_evaluator):
    model = tiny.create_language_model("gpt2")
    assert model.lm_head.weight is model.transformer.wte.weight
    recipes = [create_recipe({"method": "sparsify", "exclude": "@head"}), create_recipe(runtime="onnx")]
    records = measure(create_evaluator(model), *recipes, timing="none")
    original_mb, sparse_mb, onnx_mb = (record.scalar_metrics["size_mb"] for record in records)
    assert original_mb == sparse_mb == 4 * model.num_parameters() / 1e6
    assert onnx_mb < original_mb + model.lm_head.weight.nbytes / 2e6


def test_scores_do_not_depend_on_batch_size_padding_or_order(create_evaluator):
    unbatched = create_evaluator(tiny.create_language_model(), samples=11, prompt_tokens=200)
    batched = create_evaluator(tiny.create_language_model(), samples=11, prompt_tokens=230, batch_size=4)
    _, *records = measure(unbatched, INT8_ON_ONNX, INT4, timing="none")
    _, *reversed_records = measure(batched, INT4, INT8_ON_ONNX, timing="none")
    for record, batched_record in zip(records, reversed(reversed_records), strict=True):
        assert record.scores["kl"].values == pytest.approx(batched_record.scores["kl"].values, rel=1e-3)


def test_image_scores_do_not_depend_on_batch_size(create_evaluator):
    def compute_psnrs(batch_size):
        evaluator = create_evaluator(tiny.create_stable_diffusion(), steps=4, batch_size=batch_size)
        _, record = measure(evaluator, create_recipe({"method": "sampler", "steps": 2}), timing="none")
        return record.scores["psnr"].values

    assert compute_psnrs(1) == pytest.approx(compute_psnrs(3), abs=0.01)


def test_a_stop_token_does_not_shorten_a_timed_call(create_evaluator):
    model = tiny.create_language_model()
    model.generation_config.eos_token_id = list(range(1, model.config.vocab_size))
    records = measure(create_evaluator(model), "identity", INT8_ON_ONNX)
    assert [record.status for record in records] == ["ok"] * 3


def test_non_finite_logits_fail_only_their_variant(create_evaluator):
    def overflow_if_pruned(norm, _, output):
        return output * (1 if len(norm.stack) == 3 else torch.nan)

    model = tiny.create_language_model()
    model.model.norm.register_forward_hook(overflow_if_pruned)
    vars(model.model.norm)["stack"] = model.model.layers
    pruning = create_recipe({"method": "drop_blocks", "ratio": 0.3})
    _, pruned, identity = measure(create_evaluator(model), pruning, "identity")
    assert (pruned.status, pruned.error, get_values(pruned)["failure_rate"]) == (
        "failed",
        NON_FINITE_ERROR,
        1,
    )
    assert (identity.status, get_values(identity)["failure_rate"]) == ("ok", 0)


def get_max_brightness(output):
    return output.convert("L").getextrema()[1]


@pytest.mark.parametrize("metric", ["psnr", get_max_brightness])
def test_non_finite_images_fail_only_their_variant(create_evaluator, metric):
    model = tiny.create_unconditional()
    convolution = model.unet.mid_block.resnets[0].conv1
    original_channel_count = convolution.out_channels

    def overflow_if_pruned(layer, _, output):
        return output * (1 if layer.out_channels == original_channel_count else torch.nan)

    convolution.register_forward_hook(overflow_if_pruned)
    evaluator = create_evaluator(model, steps=4, metric=metric)
    pruning = create_recipe({"method": "narrow_resnets", "ratio": 0.25})
    _, pruned, identity = measure(evaluator, pruning, "identity", job="score", timing="none")
    assert (pruned.error, identity.status) == (NON_FINITE_ERROR, "ok")


def test_offloading_changes_no_score(create_evaluator, monkeypatch, tmp_path):
    recipes = [INT8_ON_ONNX, create_recipe(INT8), "identity"]
    expected_records = measure(create_evaluator(tiny.create_language_model()), *recipes)
    shutil.rmtree(tmp_path / "cache")  # The original must now run while a variant is being scored.
    model = tiny.create_language_model()
    load_weights = WeightOffloader.load_weights
    states = set()

    def record_state(offloader, engine):
        was_offloaded = load_weights(offloader, engine)
        is_original_loaded = sum(weight.nbytes for weight in model.parameters()) > 0
        states.add((engine.model is model, is_original_loaded))
        return was_offloaded

    monkeypatch.setattr(WeightOffloader, "load_weights", record_state)
    records = measure(create_evaluator(model, alternate=True), *recipes)
    for record, expected in zip(records, expected_records, strict=True):
        assert (record.status, record.scores, record.examples) == ("ok", expected.scores, expected.examples)
    assert states == {(True, True), (False, False)}


def test_the_outputs_of_the_original_are_computed_once(create_evaluator):
    model = tiny.create_language_model()
    calls = []
    model.register_forward_hook(lambda *_: calls.append(1))
    measure(create_evaluator(model), timing="none")
    assert calls
    calls.clear()
    measure(create_evaluator(model), timing="none")
    assert not calls


def test_a_model_in_training_mode_is_measured_without_dropout(create_evaluator):
    evaluator = create_evaluator(tiny.create_language_model("gpt2").train())
    _, identity = measure(evaluator, "identity", timing="none")
    assert get_values(identity)["kl"] == 0


def test_a_variant_that_fails_in_a_later_metric_can_be_reported(create_evaluator):
    def compare_outputs(output, original):
        return 1 if output == original else float("nan")

    evaluator = create_evaluator(tiny.create_language_model(), metric=compare_outputs)
    _, record = measure(evaluator, INT4, timing="none")
    assert Entry.from_record(record).to_json()["status"] == "failed"


def test_f1_is_a_default_metric_only_if_every_row_of_the_split_has_a_reference(create_evaluator, tmp_path):
    def list_metrics(csv_text, split):
        (tmp_path / "data.csv").write_text(csv_text)
        evaluator = create_evaluator(tiny.create_language_model(), data=tmp_path / "data.csv")
        (original,) = measure(evaluator, timing="none", split=split)
        return list(original.scores)

    complete_rows = "question,answer\nWho?,Ann\nWhere?,Here\n"
    assert "f1" in list_metrics(complete_rows, "held-out")
    assert "f1" not in list_metrics(complete_rows, "search")  # With so few rows, it has built-in samples.
    assert "f1" not in list_metrics("question,answer\nWho?,Ann\nWhere?,\n", "held-out")


def test_a_degraded_trial_is_scored_on_the_first_samples_only(create_evaluator):
    model = tiny.create_language_model()
    # Larger logits make the KL of a degraded variant exceed the threshold.
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    evaluator = create_evaluator(model, samples=32)
    degrading_recipe = create_recipe({"method": "sparsify", "ratio": 0.9})
    trial = {"job": "search", "split": "search", "timing": "quick"}
    _, complete = measure(evaluator, degrading_recipe, **trial)
    _, stopped, identity = measure(evaluator, degrading_recipe, "identity", stops_when_degraded=True, **trial)
    assert stopped.scores["kl"].values == complete.scores["kl"].values[:4]
    assert len(identity.scores["kl"].values) == len(complete.scores["kl"].values) > 4


def test_the_default_search_space_has_a_template_and_start_points(create_evaluator):
    space = create_evaluator(tiny.create_language_model()).get_default_search_space()
    assert "quantize" in [entry["method"] for entry in space.template["apply"]]
    assert len(space.start_points) > 1
    assert "no prefix to reuse" in space.unsupported_families["caching"]


def test_scoring_after_timing_gives_the_same_scores_and_reuses_the_timed_images(create_evaluator):
    pipeline = tiny.create_unconditional()
    evaluator = create_evaluator(pipeline, steps=4, samples=12, max_timing=0.01)
    call_counts = []
    with evaluator.workload.model.unet.register_forward_pre_hook(lambda *_: call_counts.append(1)):
        measure(evaluator, job="search", timing="quick", split="search")  # The warm-up.
        call_counts.clear()
        (original,) = measure(evaluator, job="search", scores_after_timing=True)
        assert len(call_counts) == 4 * len(original.timing.rounds)
    _, actual = measure(evaluator, "int8", scores_after_timing=True)
    _, expected = measure(evaluator, "int8")
    assert actual.scores == expected.scores
    assert len(actual.scores["psnr"].values) == 12
