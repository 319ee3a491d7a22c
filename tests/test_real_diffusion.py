"""Few-step solvers against the reference sampler, on a pretrained unconditional model."""

import functools

import pytest
from helpers import build, create_sampler_spec, get_workload

from parefront.measure.metrics.images import compute_psnr
from parefront.models.diffusion.denoiser import Denoiser

MODEL = "google/ddpm-cifar10-32"
MIN_PSNR = 20


def render_images(model):
    """Return the images for two held-out seeds, and the number of denoiser calls."""
    workload = get_workload(MODEL)
    calls = []
    with model.unet.register_forward_pre_hook(lambda *_: calls.append(None)):
        images = workload.require(Denoiser).render(model, workload.get_samples("held-out", 2))
    return images, len(calls)


@functools.cache
def get_reference_images():
    images, call_count = render_images(get_workload(MODEL).model)
    assert call_count == 50
    return images


@functools.cache
def measure_psnr(solver, steps, **options):
    """Return the PSNR of a solver, and assert that it calls the denoiser once for each step."""
    images, call_count = render_images(build(MODEL, create_sampler_spec(solver, steps, **options)).model)
    assert call_count == steps
    return compute_psnr(images, get_reference_images())


def test_a_stochastic_sampler_is_replaced_by_50_ddim_steps_in_the_reference():
    workload = get_workload(MODEL)
    original_config = workload.original_sampling_config
    assert (original_config["scheduler"]["_class_name"], original_config["steps"]) == ("DDPMScheduler", 1000)
    reference_config = workload.get_sampling_config(workload.model)
    assert (reference_config["scheduler"]["_class_name"], reference_config["steps"]) == ("DDIMScheduler", 50)
    assert workload.describe_original().startswith("DDIM, 50 steps, batch 4")


def test_the_image_of_another_seed_is_below_the_psnr_bound():
    first_image, second_image = get_reference_images()
    assert compute_psnr(first_image, second_image) < MIN_PSNR - 5


@pytest.mark.parametrize("solver", ["own", "ddim", "dpm++", "unipc", "euler"])
def test_every_solver_converges_to_the_reference_at_odd_step_counts(solver):
    coarse_psnr = measure_psnr(solver, 3)
    assert measure_psnr(solver, 9) > max(MIN_PSNR, coarse_psnr + 3)


def test_the_fitted_solver_is_more_accurate_than_diffusers_solvers_at_equal_calls():
    baseline_psnr = max(measure_psnr(solver, 6) for solver in ("ddim", "dpm++"))
    fitted_psnr = measure_psnr("fitted", 6, tries=1)
    assert fitted_psnr > 30 > baseline_psnr
    assert fitted_psnr > baseline_psnr + 3
