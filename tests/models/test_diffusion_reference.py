"""A pipeline is measured as its authors intend it to run, and is not modified."""

import diffusers
import pytest
import tiny
import torch
import transformers
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
from helpers import CACHE, create_recipe, create_sampler_spec, get_values, measure

import parefront
from parefront import InputError
from parefront.models.config import WorkloadConfig
from parefront.models.diffusion.call_arguments import get_call_parameters, get_default_arguments
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.loading import open_workload
from parefront.recipes.build import build_variant
from parefront.recipes.checkpoint.saving import save_variant
from parefront.recipes.recipe import resolve_recipe


def create_turbo():
    pipeline = tiny.create_sdxl()
    pipeline.scheduler = diffusers.EulerAncestralDiscreteScheduler(timestep_spacing="trailing")
    return pipeline


def create_schnell():
    pipeline = tiny.create_flux()
    pipeline.transformer.register_to_config(guidance_embeds=False)
    return pipeline


def create_lumina():
    torch.manual_seed(0)
    shape = {
        "hidden_size": 24,
        "num_layers": 2,
        "num_attention_heads": 3,
        "num_kv_heads": 1,
        "multiple_of": 16,
    }
    transformer = diffusers.LuminaNextDiT2DModel(sample_size=4, cross_attention_dim=64, **shape).eval()
    for block in transformer.layers:
        torch.nn.init.ones_(block.gate)  # With a zero gate, the block ignores the prompt.
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    vae = diffusers.AutoencoderKL(block_out_channels=(8,) * 4, norm_num_groups=4, **blocks).eval()
    return diffusers.LuminaPipeline(
        transformer, scheduler, vae, tiny.create_language_model("gemma").model, tiny.get_tokenizer()
    )


def create_pixart():
    torch.manual_seed(0)
    shape = {"num_attention_heads": 2, "attention_head_dim": 12, "num_layers": 2, "cross_attention_dim": 24}
    transformer = diffusers.PixArtTransformer2DModel(sample_size=32, caption_channels=32, **shape).eval()
    encoder = transformers.T5EncoderModel(transformers.T5Config(**tiny.T5_CONFIG)).eval()
    return diffusers.PixArtAlphaPipeline(
        tiny.get_tokenizer(), encoder, tiny.create_vae(4), transformer, diffusers.DDIMScheduler()
    )


def render_images(workload, model=None):
    return workload.require(Denoiser).render(model or workload.model, workload.get_samples("held-out", 2))


def test_images_are_scored_before_the_safety_checker_which_the_variant_keeps(create_evaluator):
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision_shape = shape | {"image_size": 16, "patch_size": 4}
    checker = StableDiffusionSafetyChecker(
        transformers.CLIPConfig(text_config=shape, vision_config=vision_shape)
    )
    checker.concept_embeds_weights.data.fill_(-1)  # Every image is flagged.
    checked = tiny.create_stable_diffusion()
    one_step = create_recipe(create_sampler_spec("ddim", 1))
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    checked.register_modules(safety_checker=checker.eval(), feature_extractor=processor)
    expected, actual = (
        measure(create_evaluator(model, steps=4), one_step)[1]
        for model in (tiny.create_stable_diffusion(), checked)
    )
    assert actual.scores["psnr"].values == expected.scores["psnr"].values
    for pipeline in (checked, parefront.apply_recipe(checked, one_step)):
        assert not pipeline("a cube", num_inference_steps=2, output_type="np").images.any()


def test_the_original_runs_with_the_configured_guidance_and_negative_prompt(create_evaluator):
    arguments = {"guidance_scale": 3.0, "negative_prompt": "blurry"}
    evaluator = create_evaluator(tiny.create_stable_diffusion(), steps=3, **arguments)
    (sample,) = evaluator.workload.get_samples("held-out", 1)
    generator = torch.Generator().manual_seed(sample.seed)
    pipeline = tiny.create_stable_diffusion()
    expected = pipeline(
        sample.content, num_inference_steps=3, generator=generator, output_type="pt", **arguments
    )
    actual = evaluator.workload.require(Denoiser).render(evaluator.workload.model, [sample])
    assert torch.allclose(actual, expected.images, atol=1e-6)
    assert arguments.items() <= evaluator.get_info().conditions.to_dict().items()
    assert create_evaluator(pipeline).get_info().conditions.guidance_scale == 7.5


def test_a_saved_variant_defaults_to_the_measured_guidance(tmp_path):
    workload = open_workload(
        tiny.create_stable_diffusion(), WorkloadConfig(steps=3, guidance_scale=2, negative_prompt="blurry")
    )
    save_variant(workload, build_variant(workload, resolve_recipe("identity")), tmp_path)
    assert torch.allclose(
        render_images(workload, parefront.load(tmp_path)), render_images(workload), atol=1e-5
    )


@pytest.mark.parametrize(
    ("create_pipeline", "flags"),
    [(create_turbo, "--steps and --guidance-scale"), (create_schnell, "--steps")],
)
def test_a_checkpoint_that_may_be_distilled_requires_its_settings(create_evaluator, create_pipeline, flags):
    with pytest.raises(InputError, match=f"Give {flags} as its model card"):
        create_evaluator(create_pipeline())
    assert create_evaluator(create_pipeline(), steps=4, guidance_scale=0).get_info().conditions.steps == 4


def test_a_distilled_checkpoint_is_recognized_by_its_name(create_evaluator, tmp_path):
    tiny.create_sd3().save_pretrained(tmp_path / "sd3.5-large-turbo")
    with pytest.raises(InputError, match='name contains "turbo"'):
        create_evaluator(str(tmp_path / "sd3.5-large-turbo"), steps=4)


def test_qwen_image_is_guided_through_true_cfg_scale():
    parameters = get_call_parameters(diffusers.QwenImagePipeline)
    assert get_default_arguments("", parameters, WorkloadConfig()) == {"negative_prompt": " "}
    assert get_default_arguments("", parameters, WorkloadConfig(guidance_scale=1)) == {"true_cfg_scale": 1}


@pytest.mark.parametrize(
    ("create_pipeline", "options", "cause"),
    [
        (tiny.create_unconditional, {"guidance_scale": 2}, "has no guidance"),
        (tiny.create_dit, {"negative_prompt": "blurry"}, "takes no negative prompt"),
        (tiny.create_flux, {"negative_prompt": "blurry", "resolution": 16}, "has no effect"),
        (tiny.create_flux, {"resolution": 18}, "gives images of 16 x 16"),
        (tiny.create_wan, {"resolution": 32, "frames": 6}, "gives 5 frames"),
    ],
)
def test_a_setting_that_the_pipeline_would_ignore_is_rejected(
    create_evaluator, create_pipeline, options, cause
):
    with pytest.raises(InputError, match=cause):
        measure(create_evaluator(create_pipeline(), steps=2, **options), timing="none")


def test_the_denoiser_runs_at_the_configured_resolution_despite_binning():
    workload = open_workload(create_pixart(), WorkloadConfig(steps=1, resolution=16))
    assert workload.require(Denoiser).get_example_call()["hidden_states"].shape[-2:] == (8, 8)


@pytest.mark.parametrize(
    "create_pipeline", [create_lumina, tiny.create_stable_diffusion, tiny.create_dit, tiny.create_wan]
)
def test_outside_the_guidance_window_the_conditional_branch_runs(create_pipeline):
    sizes = {create_lumina: {"resolution": 32}, tiny.create_wan: tiny.PIPELINE_SIZES["wan"]}.get(
        create_pipeline, {}
    )
    guided = open_workload(create_pipeline(), WorkloadConfig(steps=3, **sizes))
    never_guided = build_variant(
        guided, resolve_recipe(create_recipe({"method": "guidance", "window": [1, 1]}))
    )
    expected = render_images(
        open_workload(create_pipeline(), WorkloadConfig(steps=3, guidance_scale=1, **sizes))
    )
    assert torch.allclose(render_images(guided, never_guided.model), expected, atol=1e-4)


def test_steps_are_counted_where_bfloat16_timesteps_collide():
    pipeline = tiny.create_flux().to(torch.bfloat16)
    pipeline.scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=200)
    workload = open_workload(pipeline, WorkloadConfig(steps=8, resolution=16))
    cached = build_variant(workload, resolve_recipe(create_recipe(CACHE))).model
    assert workload.run_batch(cached, workload.get_timed_batch("held-out", 0))["cache_hits"] == 4
    assert len(cached.scheduler.timesteps.bfloat16().unique()) < 8


def test_fitting_a_solver_restores_the_dtype_of_a_float16_vae(create_evaluator):
    evaluator = create_evaluator(tiny.create_sdxl().to(torch.float16), steps=6)
    _, fitted = measure(evaluator, create_recipe(create_sampler_spec("fitted", 3, tries=1)), timing="none")
    assert fitted.error is None
    assert get_values(fitted)["psnr"] > 15
