"""Default arguments, step tracking and sampling settings for diffusers' pipelines and schedulers."""

import functools
import inspect
import json
import re
from collections.abc import Mapping, Sized
from typing import Any

import diffusers
import numpy as np
import torch
from diffusers import DiffusionPipeline, SchedulerMixin
from pydantic import JsonValue

from parefront.core.errors import InputError
from parefront.models.diffusion.call_arguments import get_call_parameters, get_guidance_parameter
from parefront.models.diffusion.fitted_scheduler import FittedScheduler
from parefront.models.diffusion.step_tracker import StepTracker
from parefront.models.hooks import replace_method
from parefront.models.sampling import SamplingConfig

_STOCHASTIC_SCHEDULER_NAME = re.compile("DDPM|Ancestral|SASolver|SDE|LCM|TCD|Stochastic")


def check_inputs_and_outputs(pipeline_class: type[DiffusionPipeline]) -> None:
    """Raise InputError if the pipeline takes an image or a video, or generates audio."""
    if not get_call_parameters(pipeline_class).keys().isdisjoint(("image", "video", "audio_length_in_s")):
        raise InputError(
            f"{pipeline_class.__name__} does not generate images or video from noise and text alone."
        )


def wrap_pipeline(pipeline: DiffusionPipeline, steps: int) -> DiffusionPipeline:
    """Return a shallow copy that has the attributes `default_steps`, `default_arguments` and `step_tracker`.

    If `pipeline` is already wrapped, the copy shares its `default_arguments` and `step_tracker`.
    """
    is_wrapped = hasattr(pipeline, "default_steps")
    base_class = type(pipeline).__mro__[1] if is_wrapped else type(pipeline)
    wrapped_pipeline: DiffusionPipeline = object.__new__(_create_wrapper_class(base_class))
    attributes = {"step_tracker": StepTracker(), "default_arguments": {}} | vars(pipeline)
    vars(wrapped_pipeline).update(attributes, default_steps=steps)
    return wrapped_pipeline


@functools.cache
def _create_wrapper_class(base_class: type[DiffusionPipeline]) -> type:
    """Return a subclass with the same name and module, so that diffusers saves it as `base_class`."""
    signature = inspect.signature(base_class.__call__)
    guidance_parameter = get_guidance_parameter(signature.parameters) or ""
    default_scale = signature.parameters[guidance_parameter].default if guidance_parameter else None

    @functools.wraps(base_class.__call__)
    def call_with_defaults(self: DiffusionPipeline, *args: object, **kwargs: object) -> object:
        arguments = signature.bind(self, *args, **kwargs).arguments
        if all(arguments.get(name) is None for name in ("num_inference_steps", "timesteps", "sigmas")):
            kwargs["num_inference_steps"] = self.default_steps
        kwargs |= _select_defaults(self.default_arguments, arguments)
        call_arguments: dict[str, Any] = arguments | kwargs
        guidance_scale = call_arguments.get(guidance_parameter, default_scale)
        with self.step_tracker.track_call(self, is_guided=(guidance_scale or 0) > 1):
            return base_class.__call__(self, *args, **kwargs)

    attributes = {"__call__": call_with_defaults, "__module__": base_class.__module__}
    return type(base_class.__name__, (base_class,), attributes)


def _select_defaults(
    default_arguments: Mapping[str, object], arguments: Mapping[str, object]
) -> dict[str, object]:
    """Return the `default_arguments` that apply to a call with `arguments`."""
    defaults = {name: value for name, value in default_arguments.items() if name not in arguments}
    if arguments.get("negative_prompt_embeds") is not None:
        defaults.pop("negative_prompt", None)
    prompts = arguments.get("prompt")
    if "negative_prompt" in defaults and isinstance(prompts, list):
        defaults["negative_prompt"] = [defaults["negative_prompt"]] * len(prompts)
    return defaults


def get_sampling_config(pipeline: DiffusionPipeline) -> SamplingConfig:
    """Return the sampling settings of a wrapped `pipeline`."""
    return SamplingConfig(
        steps=pipeline.default_steps,
        scheduler=get_scheduler_config(pipeline.scheduler),
        timesteps=vars(pipeline.scheduler).get("pinned_timesteps", []),
        arguments=pipeline.default_arguments,
    )


def set_sampling_config(pipeline: DiffusionPipeline, config: SamplingConfig) -> None:
    """Give a wrapped `pipeline` a new scheduler and new defaults."""
    scheduler_class = getattr(diffusers, str(config["scheduler"]["_class_name"]), FittedScheduler)
    pipeline.scheduler = scheduler_class.from_config(config["scheduler"])
    pipeline.default_steps = config["steps"]
    # Variants of format 1 store no arguments.
    pipeline.default_arguments = pipeline.default_arguments | config.get("arguments", {})
    if config["timesteps"]:
        pin_timesteps(pipeline.scheduler, config["timesteps"])


def is_stochastic(scheduler: SchedulerMixin) -> bool:
    """Return whether `scheduler` adds new noise at each step."""
    class_name = type(scheduler).__name__
    config = scheduler.config
    is_sde_solver = config.get("algorithm_type", "").startswith("sde") and "Solver" in class_name
    has_stochastic_class = _STOCHASTIC_SCHEDULER_NAME.search(class_name)
    return bool(has_stochastic_class or is_sde_solver or config.get("stochastic_sampling"))


def is_flow(scheduler: SchedulerMixin) -> bool:
    """Return whether `scheduler` is for a flow-matching model."""
    return "Flow" in type(scheduler).__name__ or bool(scheduler.config.get("use_flow_sigmas"))


def get_scheduler_config(scheduler: SchedulerMixin) -> dict[str, JsonValue]:
    config: dict[str, JsonValue] = json.loads(scheduler.to_json_string())
    return config


def pin_timesteps(scheduler: SchedulerMixin, timesteps: list[float]) -> None:
    """Make `scheduler` always use `timesteps`. Few pipelines would pass them on as an argument."""
    scheduler.pinned_timesteps = timesteps
    replace_method(scheduler, "set_timesteps", functools.partial(_set_pinned_timesteps, scheduler))


def _set_pinned_timesteps(
    scheduler: SchedulerMixin,
    num_inference_steps: int | None = None,
    device: torch.device | str | None = None,
    sigmas: Sized | None = None,
    mu: float | None = None,
) -> None:
    """Replace `set_timesteps`. Flow pipelines inspect its signature for `sigmas`."""
    timesteps = scheduler.pinned_timesteps
    step_count = num_inference_steps if sigmas is None else len(sigmas)
    if step_count != len(timesteps):
        raise InputError(
            f"The recipe fixes {len(timesteps)} timesteps, so it cannot take {step_count} steps."
        )
    train_step_count = scheduler.config.num_train_timesteps
    set_timesteps = type(scheduler).set_timesteps
    if is_flow(scheduler):
        set_timesteps(scheduler, device=device, sigmas=np.divide(timesteps, train_step_count))
    else:
        integer_timesteps = [min(round(timestep), train_step_count - 1) for timestep in timesteps]
        set_timesteps(scheduler, device=device, timesteps=integer_timesteps)
