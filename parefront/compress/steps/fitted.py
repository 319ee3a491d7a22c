"""Fitting a few-step solver to the original's trajectory.

The weights of each step are a least-squares fit to the original's state, while the variant runs on its own
outputs. The fit therefore also corrects part of the error from quantization, pruning and caching.
"""

import torch
from diffusers import DDIMScheduler, DiffusionPipeline
from torch import Tensor

from parefront.compress.steps.ridge import fit_ridge_weights
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.diffusion.fitted_scheduler import FittedScheduler
from parefront.models.diffusion.pipelines import wrap_pipeline


class _FittingScheduler(FittedScheduler):
    """Fits the weights of each step to `target_states` just before it uses them."""

    target_states: list[Tensor]
    is_cross_validating: bool
    validation_error: float

    def _mix_terms(self) -> Tensor:
        target_state = self.target_states[self._mix_index]
        weights, leave_one_out_weights = fit_ridge_weights(self._terms, target_state)
        self.config.mixes[self._mix_index] = weights
        if not self.is_cross_validating:
            return super()._mix_terms()
        # Each sample continues with the weights fitted on the others, so its error is that of a new seed.
        terms = torch.cat(self._terms, -1)
        sample_weights = leave_one_out_weights.to(terms.dtype).to(terms.device)
        state = torch.einsum(
            "b...f,bf->b...", terms, sample_weights.repeat(len(terms) // len(target_state), 1)
        )
        squared_errors = (state[: len(target_state)] - target_state).flatten(1).square().mean(1)
        self.validation_error = float(squared_errors.add(1e-12).log().mean())
        return state


def fit_scheduler(
    denoiser: Denoiser, pipeline: DiffusionPipeline, step_indices: list[int], seed_count: int | None
) -> FittedScheduler:
    """Return a scheduler for `pipeline` that takes the original's steps `step_indices`."""
    config = _run_fit(denoiser, pipeline, step_indices, seed_count, is_cross_validating=False).config
    scheduler: FittedScheduler = FittedScheduler(
        **{key: config[key] for key in config if not key.startswith("_")}
    )
    return scheduler


def compute_validation_error(
    denoiser: Denoiser, pipeline: DiffusionPipeline, step_indices: list[int], seed_count: int | None
) -> float:
    """Return the mean log error of the final state under leave-one-out cross-validation."""
    return _run_fit(denoiser, pipeline, step_indices, seed_count, is_cross_validating=True).validation_error


def _run_fit(
    denoiser: Denoiser,
    pipeline: DiffusionPipeline,
    step_indices: list[int],
    seed_count: int | None,
    is_cross_validating: bool,
) -> _FittingScheduler:
    trajectory = denoiser.get_trajectory()
    reference_scheduler = denoiser.pipeline.scheduler
    samples, states = denoiser.get_calibration_states(seed_count)
    timesteps = [trajectory["timesteps"][index] for index in step_indices]
    # The fit replaces each [1.0]. An empty first entry means that there is no initial skip.
    mixes = [[1.0] if index else [] for index in step_indices] + [[1.0]]
    config = {
        "times": timesteps,
        "input_scales": [trajectory["input_scales"][index] for index in step_indices],
        "mixes": mixes,
        "noise_scale": trajectory["init_noise_sigma"],
        "num_train_timesteps": reference_scheduler.config.get("num_train_timesteps", 1000),
    }
    if reference_scheduler.config.get("clip_sample") and type(reference_scheduler).__name__.startswith(
        "DDIM"
    ):
        config["to_clean"] = [
            _compute_clean_coefficients(reference_scheduler, timestep) for timestep in timesteps
        ]
        config["clip"] = reference_scheduler.config.clip_sample_range
    scheduler: _FittingScheduler = _FittingScheduler(**config)
    scheduler.target_states = [states[index] for index in [*step_indices, -1]]
    scheduler.is_cross_validating = is_cross_validating
    pipeline = wrap_pipeline(pipeline, len(step_indices))
    pipeline.scheduler = scheduler
    denoiser.run_denoising_steps(pipeline, samples)
    return scheduler


def _compute_clean_coefficients(scheduler: DDIMScheduler, timestep: float) -> list[float]:
    """Return the coefficients of the state and of the model's output in the predicted clean image."""
    alpha = float(scheduler.alphas_cumprod[int(timestep)])
    signal_scale, noise_scale = max(alpha, 1e-12) ** 0.5, (1 - alpha) ** 0.5
    coefficients = {
        "epsilon": [1 / signal_scale, -noise_scale / signal_scale],
        "v_prediction": [signal_scale, -noise_scale],
        "sample": [0.0, 1.0],
    }
    return coefficients[scheduler.config.prediction_type]
