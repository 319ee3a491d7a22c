"""Quantization, pruning and distillation of denoisers, alone and combined with the other families."""

import functools
import itertools

import pytest
import tiny
import torch
from helpers import (
    CACHE,
    INT8,
    PIPELINES,
    build,
    compute_error,
    compute_output,
    count_events,
    create_recipe,
    create_sampler_spec,
    get_workload,
    measure,
)

import parefront
from parefront.core.errors import UnsupportedError
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.diffusion.pipelines import wrap_pipeline

MERGE = {"method": "merge_tokens", "ratio": 0.5}
NARROW = {"method": "narrow_resnets", "ratio": 0.25}
DROP = {"method": "drop_blocks", "ratio": 0.25}
UNETS = ["unconditional", "stable_diffusion", "sdxl"]
FAMILIES = {
    "steps": [create_sampler_spec("fitted", 6, tries=1), {"method": "guidance", "window": [0, 0.7]}],
    "caching": [CACHE],
    "quantization": [INT8],
    "pruning": [DROP, NARROW, MERGE],
}


@functools.cache
@torch.no_grad()
def compute_unrelated_error(name):
    """Return the error of the original's images for other samples. A broken variant would reach it."""
    workload = get_workload(name)
    images = workload.require(Denoiser).render(workload.model, workload.get_samples("held-out", 4)[2:])
    reference = compute_output(name)
    return float((images - reference).norm() / reference.norm())


def get_backbone(name, model=None):
    workload = get_workload(name)
    return workload.architecture.get_backbone(model or workload.model)


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("runtime", ["eager", "onnx"])
def test_int8_quantizes_every_linear_layer_with_small_error(name, runtime):
    variant = build(name, INT8, runtime=runtime)
    assert 1e-6 < compute_error(name, variant.model) < 0.05 * compute_unrelated_error(name)
    index = get_workload(name).module_index
    linear_names = [
        layer_name
        for layer_name, module in index.modules.items()
        if isinstance(module, torch.nn.Linear) and index.is_in_backbone(layer_name)
    ]
    assert {variant.changes.precision.get(layer_name) for layer_name in linear_names} == {"int8"}
    assert variant.changes.parameter_share > 0.1


@pytest.mark.parametrize("component", ["text_encoder", "vae"])
def test_every_component_is_quantized_alone(component):
    variant = build("sdxl", INT8 | {"target": f"@{component}"}, runtime="onnx")
    assert {name.startswith(component) for name in variant.changes.changed_modules} == {True}
    assert 1e-5 < compute_error("sdxl", variant.model) < 0.05 * compute_unrelated_error("sdxl")


def test_int8_preset_skips_convolution_with_outlier_channel():
    def generate_images(pipeline):
        return pipeline(4, torch.Generator().manual_seed(0), 8, output_type="np").images

    original = tiny.create_unconditional()
    original.scheduler = get_workload("unconditional").model.scheduler
    block = original.unet.down_blocks[0].resnets[0]
    with torch.no_grad():  # One outlier channel, which the next layer scales down again.
        block.norm2.weight[0] *= 300
        block.conv2.weight[:, 0] /= 300
    preset = parefront.apply_recipe(original, "int8", steps=8)
    forced = parefront.apply_recipe(
        original, create_recipe(INT8 | {"target": "@conv"}, runtime="onnx"), steps=8
    )
    expected = generate_images(parefront.apply_recipe(original, "identity"))
    assert 3 * abs(generate_images(preset) - expected).mean() < abs(generate_images(forced) - expected).mean()


@pytest.mark.parametrize("name", PIPELINES)
def test_drop_blocks_removes_quarter_of_blocks(name):
    variant = build(name, DROP)
    assert len(variant.changes.dropped) == (3 if name in UNETS else 1)
    assert variant.changes.changed_modules == sorted(
        variant.changes.dropped, key=list(get_workload(name).module_index.modules).index
    )
    assert get_backbone(name, variant.model).num_parameters() < 0.95 * get_backbone(name).num_parameters()
    assert 1e-3 < compute_error(name, variant.model) < min(compute_unrelated_error(name), 0.6)


@pytest.mark.parametrize("name", PIPELINES)
def test_merge_tokens_halves_tokens_inside_layer(name):
    variant = build(name, MERGE)
    layer_name = variant.changes.changed_modules[0]

    def count_tokens(model):
        layer = get_workload(name).architecture.get_root(model).get_submodule(layer_name)
        projection = next(module for module in layer.modules() if isinstance(module, torch.nn.Linear))
        token_counts = set()
        with projection.register_forward_pre_hook(lambda _, args: token_counts.add(args[0].shape[1])):
            compute_output(name, model)
        (token_count,) = token_counts
        return token_count

    assert 2 * count_tokens(variant.model) == count_tokens(get_workload(name).model)
    assert 1e-3 < compute_error(name, variant.model) < 0.5 * compute_unrelated_error(name)


def test_least_important_block_is_dropped_from_unet():
    original = tiny.create_unconditional()
    convolution = original.unet.up_blocks[0].resnets[1].conv2
    convolution.weight.data *= 1e-3
    convolution.bias.data *= 1e-3
    pruned = parefront.apply_recipe(original, create_recipe(DROP | {"ratio": 0.08}), steps=4)
    assert not hasattr(pruned.unet.up_blocks[0].resnets[1], "conv2")


def test_unused_channels_are_removed_without_error():
    original = tiny.create_unconditional()
    block = original.unet.mid_block.resnets[0]
    block.conv2.weight.data[:, 4:12] = 0
    pruned = parefront.apply_recipe(
        original, create_recipe(NARROW | {"target": "mid_block.resnets.0"}), steps=4
    )
    narrowed_block = pruned.unet.mid_block.resnets[0]
    inputs = torch.randn(2, 32, 4, 4), torch.randn(2, 64)
    assert (narrowed_block.conv1.out_channels, narrowed_block.norm2.num_groups) == (24, 6)
    assert torch.allclose(narrowed_block(*inputs), block(*inputs), atol=1e-2)


def test_equal_tokens_are_merged_without_error():
    attention = build("unconditional", MERGE).model.unet.mid_block.attentions[0]
    original_attention = get_workload("unconditional").model.unet.mid_block.attentions[0]
    inputs = torch.randn(2, 32, 1, 1).expand(2, 32, 4, 4)
    token_counts = []
    attention.to_q.register_forward_pre_hook(lambda _, args: token_counts.append(args[0].shape[1]))
    assert torch.allclose(attention(inputs), original_attention(inputs), atol=1e-4)
    assert token_counts == [8]


@pytest.mark.parametrize(("name", "pruning"), [("unconditional", NARROW), ("sd3", DROP)])
def test_distillation_recovers_from_pruning(name, pruning):
    pruned = build(name, pruning)
    recovered = build(name, pruning, {"method": "distil", "steps": 120})
    assert compute_error(name, recovered.model) < 0.95 * compute_error(name, pruned.model)


@pytest.mark.parametrize("layer_name", ["conv1", "time_emb_proj"])
def test_distillation_trains_only_nonzero_weights(layer_name):
    def get_weight(*methods):
        return (
            build("unconditional", *methods).model.unet.mid_block.resnets[0].get_submodule(layer_name).weight
        )

    pruned_weight = get_weight({"method": "sparsify"})
    trained_weight = get_weight({"method": "sparsify"}, {"method": "distil", "steps": 3})
    assert (trained_weight == 0).float().mean() == 0.5
    assert (trained_weight == 0).equal(pruned_weight == 0)
    assert not trained_weight.equal(pruned_weight)


@pytest.mark.parametrize(
    ("name", "methods", "message"),
    [
        ("sd3", [DROP, INT8, {"method": "distil"}], "List it before quantize"),
        (
            "sd3",
            [{"method": "distil_steps"}, DROP, {"method": "distil"}, create_sampler_spec("fitted", 2)],
            "would undo what distil_steps",
        ),
        ("unconditional", [{"method": "drop_blocks", "target": "@attention"}, MERGE], "would change nothing"),
        ("sd3", [{"method": "distil_steps"}, create_sampler_spec("own", 2)], "trains for the fitted solver"),
    ],
    ids=["distil-after-quantize", "distil-after-distil-steps", "merge-after-drop", "no-fitted-solver"],
)
def test_invalid_method_combination_is_rejected(name, methods, message):
    with pytest.raises(UnsupportedError, match=message):
        build(name, *methods)


def build_families(name, families, runtime):
    methods = [method for family in families for method in FAMILIES[family]]
    return build(name, *(method for method in methods if name in UNETS or method != NARROW), runtime=runtime)


def assert_every_family_has_effect(name, families, runtime):
    variant = build_families(name, families, runtime)
    counters = count_events(name, variant.model)
    step_count = 6 if "steps" in families else 12
    assert counters["denoiser_calls"] == step_count
    assert counters.get("unguided_steps", 0) == (1 if "steps" in families else 0)
    # The unguided last step has half of the rows, so it cannot reuse the cached features.
    hit_count = 2 if "steps" in families else 6
    assert counters.get("cache_hits", 0) == (hit_count if "caching" in families else 0)
    images = compute_output(name, variant.model)
    for family in {"quantization", "pruning"}.intersection(families):
        other_families = [other_family for other_family in families if other_family != family]
        baseline = build_families(name, other_families, "eager" if runtime == "compile" else runtime)
        assert variant.engine.get_resources().stored_bytes < baseline.engine.get_resources().stored_bytes
        assert not torch.allclose(images, compute_output(name, baseline.model), atol=1e-4)
    # The blocks of the tiny DiT are so few that dropping one changes most of the image.
    max_fraction = 1 if name == "dit" and "pruning" in families else 0.5
    assert 0 < compute_error(name, variant.model) < max_fraction * compute_unrelated_error(name)


@pytest.mark.parametrize("families", list(itertools.combinations(FAMILIES, 2)), ids="+".join)
@pytest.mark.parametrize("runtime", ["eager", "onnx", "compile"])
def test_every_pair_of_families_has_both_effects(families, runtime):
    assert_every_family_has_effect("dit" if runtime == "compile" else "sdxl", families, runtime)


@pytest.mark.parametrize("name", ["sdxl", "sd3"])
def test_all_families_compose(name):
    assert_every_family_has_effect(name, list(FAMILIES), "onnx")


@pytest.mark.parametrize("name", ["unconditional", "dit"])
def test_compiled_cache_without_hits_preserves_output(name):
    model = build(name, CACHE | {"interval": 1}, runtime="compile").model
    assert compute_error(name, model) < 1e-4
    assert count_events(name, model)["cache_hits"] == 0


def test_video_is_scored_frame_by_frame(create_evaluator):
    evaluator = create_evaluator(tiny.create_wan(), steps=4, metric="dino", **tiny.PIPELINE_SIZES["wan"])
    _, record = measure(evaluator, create_recipe(create_sampler_spec("own", 2)), timing="none")
    scores = {name: metric_scores.values for name, metric_scores in record.scores.items()}

    workload = evaluator.workload
    denoiser = workload.require(Denoiser)
    samples = workload.get_samples("held-out", len(scores["psnr"]))
    errors = denoiser.render(wrap_pipeline(workload.model, 2), samples) - denoiser.render(
        workload.model, samples
    )
    frame_psnrs = -10 * errors.square().flatten(2).mean(2).log10()
    flickers = errors.diff(dim=1).square().flatten(1).mean(1).sqrt()
    assert scores["psnr"] == pytest.approx(frame_psnrs.mean(1).tolist(), abs=0.01)
    assert scores["psnr_worst"] == pytest.approx(frame_psnrs.amin(1).tolist(), abs=0.01)
    assert all(
        0 < worst < mean < 100 for worst, mean in zip(scores["psnr_worst"], scores["psnr"], strict=True)
    )
    assert scores["flicker"] == pytest.approx(flickers.tolist(), rel=0.01)
    assert all(0.5 < similarity < 1 for similarity in scores["dino"])
