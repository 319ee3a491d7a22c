"""Solvers, guidance windows, few-step LoRAs and step distillation."""

from types import SimpleNamespace

import diffusers
import pytest
import tiny
import torch
from diffusers.models.modeling_outputs import Transformer2DModelOutput
from helpers import (
    PIPELINES,
    build,
    compute_error,
    compute_output,
    count_events,
    create_sampler_spec,
    get_workload,
)
from peft import LoraConfig
from peft.utils import get_peft_model_state_dict

import parefront
from parefront import InputError
from parefront.compress.steps.schedulers import create_diffusers_scheduler
from parefront.core.errors import UnsupportedError
from parefront.models.config import WorkloadConfig
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.diffusion.fitted_scheduler import FittedScheduler
from parefront.models.diffusion.pipelines import wrap_pipeline
from parefront.models.hooks import add_hook, replace_method
from parefront.models.loading import open_workload

SOLVERS = ["own", "ddim", "dpm++", "unipc", "euler"]
SPACINGS = ["own", "leading", "trailing", "linspace", "karras", "exponential"]
FLOW_PIPELINES = ["sd3", "flux", "wan"]
DATA_STD = 0.5


def create_gaussian_pipeline(name):
    """Return the pipeline with the exact denoiser of Gaussian data, for which the solution is known."""
    workload = get_workload(name)
    scheduler = workload.model.scheduler
    is_flow = name in FLOW_PIPELINES

    def get_signal_and_noise_scales(timestep):
        if is_flow:
            sigma = timestep if name == "flux" else timestep / 1000
            return 1 - sigma, sigma
        signal_scale = float(scheduler.alphas_cumprod[round(timestep)]) ** 0.5
        return signal_scale, (1 - signal_scale**2) ** 0.5

    def predict(*args, **kwargs):
        state = args[0] if args else kwargs["hidden_states"]
        timesteps = torch.as_tensor(args[1] if len(args) > 1 else kwargs["timestep"])
        signal_scale, noise_scale = get_signal_and_noise_scales(float(timesteps.flatten()[0]))
        variance = (signal_scale * DATA_STD) ** 2 + noise_scale**2
        clean = state * signal_scale * DATA_STD**2 / variance
        noise = state * noise_scale / variance
        if is_flow:
            prediction = noise - clean
        elif scheduler.config.get("prediction_type") == "epsilon":
            prediction = noise
        else:
            prediction = signal_scale * noise - noise_scale * clean
        if name == "dit":  # It also predicts a variance.
            prediction = torch.cat([prediction, prediction], 1)
        return Transformer2DModelOutput(sample=prediction)

    pipeline = workload.copy_model()
    replace_method(workload.architecture.get_backbone(pipeline), "forward", predict)
    return pipeline


def measure_final_std(name, pipeline):
    """Return the norm of the final state relative to unit initial noise. It converges to DATA_STD."""
    states = []

    def record_step(call_next, prediction, timestep, state, **options):
        step_output = call_next(prediction, timestep, state, **options)
        states.extend([state, step_output[0]])
        return step_output

    workload = get_workload(name)
    with add_hook(pipeline.scheduler, "step", record_step):
        workload.require(Denoiser).run_denoising_steps(pipeline, workload.get_samples("held-out", 1))
    return float(states[-1].norm() / states[0].norm() * getattr(pipeline.scheduler, "init_noise_sigma", 1))


@pytest.mark.parametrize("name", PIPELINES)
def test_every_solver_and_spacing_converges_or_is_rejected(name):
    schedules = [{"steps": 41, "spacing": spacing} for spacing in SPACINGS]
    schedules.append({"timesteps": list(range(990, 0, -21))})
    final_stds = {}
    for solver in SOLVERS:
        for schedule in schedules:
            try:
                model = build(name, {"method": "sampler", "solver": solver, **schedule}).model
            except UnsupportedError:
                continue
            pipeline = wrap_pipeline(create_gaussian_pipeline(name), model.default_steps)
            pipeline.scheduler = model.scheduler
            final_stds[solver, schedule.get("spacing")] = measure_final_std(name, pipeline)
    assert {("dpm++", "own"), ("unipc", "own"), ("ddim", "own"), ("ddim", None)} <= final_stds.keys()
    assert {key: std for key, std in final_stds.items() if not 0.42 < std < 0.53} == {}


@pytest.mark.parametrize("name", ["stable_diffusion", "flux", "wan"])
@pytest.mark.parametrize("solver", ["euler", "fitted"])
def test_custom_timesteps_reach_denoiser(name, solver):
    original_timesteps = get_workload(name).require(Denoiser).get_trajectory()["timesteps"]
    timesteps = [original_timesteps[index] for index in (0, 4, 9)]
    model = build(name, {"method": "sampler", "solver": solver, "timesteps": timesteps}).model
    compute_output(name, model)
    assert model.scheduler.timesteps.tolist() == pytest.approx(timesteps, abs=1e-3)


@pytest.mark.parametrize("name", PIPELINES)
def test_fitted_solver_has_less_error_than_diffusers_schedulers_at_six_steps(name):
    fitted = build(name, create_sampler_spec("fitted", 6)).model
    baselines = [build(name, create_sampler_spec(solver, 6)).model for solver in ("ddim", "dpm++", "unipc")]
    assert compute_error(name, fitted) < min(compute_error(name, baseline) for baseline in baselines)
    assert count_events(name, fitted)["denoiser_calls"] == (12 if name == "wan" else 6)


def test_fitted_solver_saves_and_loads_as_scheduler(tmp_path):
    fitted = build("sdxl", create_sampler_spec("fitted", 4, tries=1)).model
    fitted.scheduler.save_pretrained(tmp_path)
    reloaded = wrap_pipeline(tiny.create_sdxl(), 4)
    reloaded.scheduler = FittedScheduler.from_pretrained(tmp_path)
    assert torch.allclose(compute_output("sdxl", reloaded), compute_output("sdxl", fitted), atol=1e-4)
    with pytest.raises(InputError, match="fitted for 4 steps"):
        reloaded("a cat", num_inference_steps=5)


@pytest.mark.parametrize("name", ["stable_diffusion", "sdxl", "dit", "sd3", "wan"])
def test_guidance_is_disabled_outside_window(name):
    empty_window, unit_scale, half_window = (
        build(name, {"method": "guidance"} | options).model
        for options in ({"window": [0, 0]}, {"scale": 1}, {"window": [0, 0.5]})
    )
    assert torch.allclose(compute_output(name, empty_window), compute_output(name, unit_scale), atol=1e-3)
    assert 0 < compute_error(name, half_window) < compute_error(name, unit_scale)
    counters = count_events(name, half_window)
    assert counters["unguided_steps"] == 6
    # Wan calls each guidance branch separately, and PNDM repeats its first step.
    assert counters["denoiser_calls"] == {"wan": 18, "stable_diffusion": 13}.get(name, 12)


@pytest.mark.parametrize("name", ["unconditional", "flux"])
def test_guidance_window_is_rejected_without_unconditional_pass(name):
    with pytest.raises(UnsupportedError, match=r"no guidance|no unconditional pass"):
        build(name, {"method": "guidance", "window": [0, 0.5]})


def test_merged_lora_matches_diffusers_and_leaves_original_unchanged(tmp_path):
    name = "stable_diffusion"
    original_images = compute_output(name)
    source = tiny.create_stable_diffusion()
    source.unet.add_adapter(
        LoraConfig(r=2, init_lora_weights=False, target_modules=["to_q", "to_v", "conv1"])
    )
    source.save_lora_weights(tmp_path, get_peft_model_state_dict(source.unet))
    reference = tiny.create_stable_diffusion()
    reference.load_lora_weights(tmp_path)
    reference.scheduler = diffusers.LCMScheduler.from_config(reference.scheduler.config)
    reference = wrap_pipeline(reference, 4)
    reference.default_arguments = {"guidance_scale": 1}
    methods = (
        {"method": "lora", "source": str(tmp_path)},
        create_sampler_spec("lcm", 4),
        {"method": "guidance", "scale": 1},
    )
    variant = build(name, *methods, runtime="onnx")
    assert torch.allclose(compute_output(name, variant.model), compute_output(name, reference), atol=2e-3)
    assert "unet.mid_block.resnets.0.conv1" in variant.changes.changed_modules
    assert compute_output(name).equal(original_images)


@pytest.mark.parametrize("name", ["unconditional", "sd3"])
def test_step_distillation_improves_on_fitted_solver(name):
    sampler = create_sampler_spec("fitted", 2, tries=1)
    distilled = build(name, {"method": "distil_steps", "steps": 100}, sampler)
    assert compute_error(name, distilled.model) < compute_error(name, build(name, sampler).model)


def test_variant_has_call_signature_and_initial_noise_of_original():
    def generate_image(pipeline, **options):
        return pipeline("a cat", generator=torch.Generator().manual_seed(3), **options).images[0]

    original = tiny.create_stable_diffusion()
    expected = generate_image(original, num_inference_steps=3)
    model = parefront.apply_recipe(original, {"apply": [create_sampler_spec("own", 3)]})
    assert generate_image(model) == expected == generate_image(original, num_inference_steps=3)


def test_recipe_without_sampler_keeps_stochastic_scheduler():
    def generate_image(pipeline):
        return pipeline(num_inference_steps=5, generator=torch.Generator().manual_seed(3)).images[0]

    original = tiny.create_unconditional()
    assert generate_image(parefront.apply_recipe(original, "identity")) == generate_image(original)


def test_stochastic_scheduler_is_replaced_by_unclipped_ddim_and_never_fitted():
    pipeline = tiny.create_sdxl()
    pipeline.scheduler = diffusers.DPMSolverMultistepScheduler.from_config(
        pipeline.scheduler.config, algorithm_type="sde-dpmsolver++"
    )
    reference = open_workload(pipeline, WorkloadConfig()).model.scheduler
    assert type(reference) is diffusers.DDIMScheduler
    assert reference.config.clip_sample is False
    with pytest.raises(UnsupportedError, match="cannot be fitted"):
        parefront.apply_recipe(pipeline, {"apply": [create_sampler_spec("fitted", 4)]}, keep_sampler=True)


@pytest.mark.parametrize(("clip_range", "expected_max"), [(1, 1), (2, 1.5)])
def test_solver_does_not_clip_within_range_of_original(clip_range, expected_max):
    pipeline = SimpleNamespace(scheduler=diffusers.DDIMScheduler(clip_sample_range=clip_range))
    scheduler = create_diffusers_scheduler(pipeline, "dpm++", "own", has_timesteps=False)
    scheduler.set_timesteps(4)
    scheduler._init_step_index(scheduler.timesteps[0])
    signal_scale, _ = scheduler._sigma_to_alpha_sigma_t(scheduler.sigmas[0])
    noiseless_state = torch.full((1, 1, 2, 2), 1.5) * signal_scale
    clean = scheduler.convert_model_output(torch.zeros_like(noiseless_state), sample=noiseless_state)
    assert clean.max() == pytest.approx(expected_max)
