"""Recording a pipeline's trajectory from noise to image."""

import copy
from typing import TYPE_CHECKING, Any, TypedDict

import torch
from torch import Tensor, nn

from parefront.models.hooks import MethodCall, add_hook, add_method
from parefront.models.tensors import bind_arguments

if TYPE_CHECKING:
    from diffusers import SchedulerMixin

_CALIBRATION_STEP_COUNT = 8


class Trajectory(TypedDict):
    """One call of a pipeline. It is a plain dict, since the disk cache loads no other classes."""

    timesteps: list[float]
    input_scales: list[float]
    states: list[Tensor]  # Before each step, and after the last.
    calls: list[dict[str, Any]]  # The denoiser's arguments at a few evenly spaced steps.
    init_noise_sigma: float
    allows_initial_skip: bool  # The pipeline passes the noise to its scheduler before the first step.


def attach_trajectory_recorder(scheduler: SchedulerMixin, denoiser: nn.Module, batch_size: int) -> Trajectory:
    """Return an empty trajectory, which the next call of the pipeline fills.

    The hooks are never removed, so `scheduler` and `denoiser` must be copies.
    """
    trajectory = Trajectory(
        timesteps=[], input_scales=[], states=[], calls=[], init_noise_sigma=1, allows_initial_skip=False
    )
    if not hasattr(scheduler, "scale_model_input"):
        # A pipeline may call this method only if it exists, as it does in a fitted scheduler.
        add_method(scheduler, "scale_model_input", lambda state, _: state)
    scale_model_input = scheduler.scale_model_input

    def record_scaling(call_next: MethodCall, state: Tensor, timestep: Tensor | float) -> object:
        trajectory["allows_initial_skip"] = True
        return call_next(state, timestep)

    def record_step(
        call_next: MethodCall,
        prediction: Tensor,
        timestep: Tensor | float,
        state: Tensor,
        *args: object,
        **kwargs: object,
    ) -> object:
        scales_inputs = trajectory["allows_initial_skip"]
        input_scale = float(scale_model_input(torch.ones(()), timestep)) if scales_inputs else 1.0
        trajectory["timesteps"].append(float(timestep))
        trajectory["input_scales"].append(input_scale)
        output = call_next(prediction, timestep, state, *args, **kwargs)
        # `state` replaces the previous step's output, which the pipeline may have modified.
        trajectory["states"][-1:] = [state[:batch_size].clone(), output[0][:batch_size].clone()]
        return output

    def record_call(_: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        recorded_steps = torch.linspace(0, len(scheduler.timesteps) - 1, _CALIBRATION_STEP_COUNT).round()
        if len(trajectory["timesteps"]) in recorded_steps:
            trajectory["calls"].append(copy.deepcopy(bind_arguments(denoiser, args, kwargs)))

    add_hook(scheduler, "scale_model_input", record_scaling)
    add_hook(scheduler, "step", record_step)
    denoiser.register_forward_pre_hook(record_call, with_kwargs=True)
    return trajectory
