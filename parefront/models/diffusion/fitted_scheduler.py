"""A solver whose every state is a linear combination of the initial noise and all earlier predictions."""

import functools
from collections.abc import Sized

import torch
from diffusers import ConfigMixin, SchedulerMixin
from diffusers.configuration_utils import register_to_config
from diffusers.schedulers.scheduling_utils import SchedulerOutput
from torch import Tensor

from parefront.core.errors import InputError

_BLUR_SIGMAS = (0.8, 2.2, 5.0, float("inf"))  # Standard deviations, in pixels.


class FittedScheduler(SchedulerMixin, ConfigMixin):  # type: ignore[misc]
    """A scheduler whose coefficients were fitted to a reference trajectory.

    Saved variants store the module, the name and the parameters of this class.

    Args:
        times: The timestep of each step.
        input_scales: The factor on the denoiser's input at each step.
        mixes: The coefficients of the state before each step, and after the last. If the first list is
            not empty, sampling skips from the noise to the first timestep without a denoiser call.
        noise_scale: The standard deviation of the initial noise.
        to_clean: For each step, the factors on the state and on the model output that give the clean
            image. Only for models that clip it.
        clip: The bound to which the clean image is clipped.
        num_train_timesteps: The number of timesteps in training.
    """

    order = 1

    @register_to_config  # type: ignore[untyped-decorator]
    def __init__(
        self,
        times: list[float],
        input_scales: list[float],
        mixes: list[list[float]],
        noise_scale: float,
        to_clean: list[list[float]] | None = None,
        clip: float = 1.0,
        num_train_timesteps: int = 1000,
    ) -> None:
        self.init_noise_sigma = noise_scale
        self.sigmas = torch.tensor([*times, 0]) / num_train_timesteps  # Flow pipelines read these.
        self.set_timesteps(len(times))

    def set_timesteps(
        self,
        num_inference_steps: int | None = None,
        device: torch.device | str | None = None,
        sigmas: Sized | None = None,
        mu: float | None = None,
    ) -> None:
        """Reset the solver. Flow pipelines pass `sigmas` and `mu`, of which only the step count matters."""
        times = self.config.times
        step_count = num_inference_steps if sigmas is None else len(sigmas)
        if step_count != len(times):
            raise InputError(f"This solver was fitted for {len(times)} steps, not {step_count}.")
        are_integers = sigmas is None and all(float(time).is_integer() for time in times)
        self.timesteps = torch.tensor(times, device=device).to(torch.int64 if are_integers else torch.float32)
        self._mix_index = 0
        self._terms: list[Tensor] = []

    def set_begin_index(self, begin_index: int = 0) -> None:
        if begin_index:
            raise InputError(f"A fitted solver starts from pure noise, not from begin_index={begin_index}.")

    def scale_model_input(self, sample: Tensor, timestep: Tensor | float | None = None) -> Tensor:
        scale: float = self.config.input_scales[self._mix_index]
        state = sample if self._mix_index else self._initialize_state(sample)
        return state * scale

    def step(
        self, model_output: Tensor, timestep: Tensor | float, sample: Tensor, return_dict: bool = True
    ) -> SchedulerOutput | tuple[Tensor, Tensor]:
        if not self._mix_index:
            # With guidance, scale_model_input received the noise once for each branch.
            sample = self._initial_state[: len(sample)] if self._terms else self._initialize_state(sample)
            self._terms = [term[: len(sample)] for term in self._terms]
        prediction = model_output.float()
        if self.config.to_clean:
            state_factor, output_factor = self.config.to_clean[self._mix_index]
            clean_image = state_factor * sample.float() + output_factor * prediction
            prediction = clean_image.clamp(-self.config.clip, self.config.clip)
        self._terms.append(_compute_features(prediction))
        self._mix_index += 1
        state = self._mix_terms().to(sample.dtype)
        return SchedulerOutput(prev_sample=state) if return_dict else (state, state)

    def _initialize_state(self, noise: Tensor) -> Tensor:
        self._terms = [_create_channel_indicators(noise), _compute_features(noise.float())]
        self._initial_state = self._mix_terms().to(noise.dtype) if self.config.mixes[0] else noise
        return self._initial_state

    def _mix_terms(self) -> Tensor:
        """Return the current state: the features of all terms, weighted by the current mix."""
        coefficients = self._terms[-1].new_tensor(self.config.mixes[self._mix_index])
        coefficients_by_term = coefficients.split([term.shape[-1] for term in self._terms])
        contributions = [
            (term * term_coefficients).sum(-1)
            for term, term_coefficients in zip(self._terms, coefficients_by_term, strict=True)
        ]
        return torch.stack(contributions).sum(0)


def _compute_features(values: Tensor) -> Tensor:
    """Stack on a new last axis: `values`, its blurred versions, and the channel mean of each of those.

    Low frequencies converge before high ones, and luminance before colour, so each has its own coefficient.
    """
    if values.ndim == 3:  # Packed tokens, whose spatial positions are unknown.
        return torch.stack([values, values.mean(1, keepdim=True).expand_as(values)], -1)
    vertical_blurs = _create_blur_matrices(values.shape[-2], values.device)
    horizontal_blurs = _create_blur_matrices(values.shape[-1], values.device)
    unblurred = values[..., None, :, :]
    blurred = vertical_blurs @ unblurred @ horizontal_blurs.mT
    features = torch.cat([unblurred, blurred], -3).movedim(-3, -1)
    return torch.cat([features, features.mean(1, keepdim=True).expand_as(features)], -1)


@functools.lru_cache(maxsize=8)
def _create_blur_matrices(size: int, device: torch.device) -> Tensor:
    """Return a Gaussian blur along an axis of `size`, as one matrix for each of `_BLUR_SIGMAS`."""
    distances = torch.arange(size)[:, None] - torch.arange(size)
    matrices = (-((distances / torch.tensor(_BLUR_SIGMAS)[:, None, None]) ** 2) / 2).softmax(-1)
    return matrices.where(matrices > 1e-8, 0).to(device)  # Denormal numbers are slow.


def _create_channel_indicators(state: Tensor) -> Tensor:
    """Return one-hot channel features for `state`, whose coefficients are a bias for each channel."""
    channel_axis = 2 if state.ndim == 3 else 1
    channel_count = state.shape[channel_axis]
    shape = [channel_count if axis == channel_axis else 1 for axis in range(state.ndim)]
    identity = torch.eye(channel_count, device=state.device)
    return identity.view(*shape, channel_count).expand(*state.shape, channel_count)
