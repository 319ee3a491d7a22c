"""Diffusers schedulers, configured to solve the same ODE as the pipeline's scheduler."""

import inspect

import diffusers
from diffusers import DiffusionPipeline, SchedulerMixin

from parefront.core.errors import UnsupportedError
from parefront.models.diffusion.pipelines import is_flow

type _SchedulerSetup = tuple[type[SchedulerMixin], dict[str, object]]  # A class, and overrides of its config.

_SCHEDULERS = {
    "ddim": diffusers.DDIMScheduler,
    "dpm++": diffusers.DPMSolverMultistepScheduler,
    "unipc": diffusers.UniPCMultistepScheduler,
    "euler": diffusers.EulerDiscreteScheduler,
    "lcm": diffusers.LCMScheduler,
}
_SIGMA_SPACINGS = ("karras", "exponential", "beta")


def create_diffusers_scheduler(
    pipeline: DiffusionPipeline, solver: str, spacing: str, has_timesteps: bool
) -> SchedulerMixin:
    """Return a new scheduler for `pipeline`. With `has_timesteps`, it will be given explicit timesteps."""
    original = pipeline.scheduler
    configure = _configure_for_flow if is_flow(original) else _configure_for_noise_schedule
    scheduler_class, overrides = configure(original, solver, spacing, has_timesteps)
    class_name = scheduler_class.__name__
    if scheduler_class is diffusers.EulerDiscreteScheduler and isinstance(pipeline, diffusers.DiTPipeline):
        raise UnsupportedError(
            "DiTPipeline does not scale its noise for Euler. Use solver ddim, which has the same update rule."
        )
    timesteps_parameter = "sigmas" if is_flow(original) else "timesteps"
    if (
        has_timesteps
        and timesteps_parameter not in inspect.signature(scheduler_class.set_timesteps).parameters
    ):
        raise UnsupportedError(
            f"{class_name} accepts no timesteps on this model. Use solver euler or fitted."
        )
    config_keys = inspect.signature(scheduler_class).parameters
    spacing_key = f"use_{spacing}_sigmas" if spacing in _SIGMA_SPACINGS else "timestep_spacing"
    if spacing != "own" and spacing_key not in config_keys:
        raise UnsupportedError(
            f"{class_name} does not support spacing={spacing}. Use another spacing or solver."
        )
    supported_overrides = {key: value for key, value in overrides.items() if key in config_keys}
    try:
        return scheduler_class.from_config(original.config, **supported_overrides)
    except (NotImplementedError, ValueError) as error:
        raise UnsupportedError(f"solver={solver} does not support this model: {error}") from None


def _configure_for_noise_schedule(
    original: SchedulerMixin, solver: str, spacing: str, has_timesteps: bool
) -> _SchedulerSetup:
    config = original.config
    if solver != "own" and "beta_schedule" not in config:
        raise UnsupportedError(
            f"solver={solver} cannot replace {type(original).__name__}. Use solver own or fitted."
        )
    scheduler_class = _SCHEDULERS.get(solver, type(original))
    overrides: dict[str, object] = {}
    changes_timesteps = spacing != "own" or has_timesteps
    if changes_timesteps:
        if scheduler_class is diffusers.PNDMScheduler:
            raise UnsupportedError(
                "PNDMScheduler assumes uniform steps, and rejects spacing and timesteps. Use another solver."
            )
        overrides = {f"use_{name}_sigmas": name == spacing for name in _SIGMA_SPACINGS}
        if spacing not in ("own", *_SIGMA_SPACINGS):
            overrides["timestep_spacing"] = spacing
    is_unchanged = solver == "own" and not changes_timesteps
    is_new_ddim = scheduler_class is diffusers.DDIMScheduler and not is_unchanged
    if is_new_ddim and (has_timesteps or _resolve_spacing(original, spacing) != "leading"):
        # DDIM assumes uniform steps. First-order DPM-Solver++ has the same update rule for any steps.
        scheduler_class = _SCHEDULERS["dpm++"]
        overrides["solver_order"] = 1
    clips_at_one = config.get("clip_sample") and config.get("clip_sample_range", 1) == 1
    if clips_at_one and scheduler_class in (_SCHEDULERS["dpm++"], _SCHEDULERS["unipc"]):
        # These solvers ignore clip_sample. Thresholding equals clipping at 1, and at no other bound.
        overrides |= {"thresholding": True, "sample_max_value": 1.0}
    if scheduler_class in (diffusers.DDIMScheduler, diffusers.LCMScheduler) and "clip_sample" not in config:
        overrides["clip_sample"] = False  # DDIM's default would clip latents.
    return scheduler_class, overrides


def _resolve_spacing(original: SchedulerMixin, spacing: str) -> str:
    return original.config.timestep_spacing if spacing == "own" else spacing


def _configure_for_flow(
    original: SchedulerMixin, solver: str, spacing: str, has_timesteps: bool
) -> _SchedulerSetup:
    config = original.config
    if solver == "lcm" or spacing != "own":
        setting = "solver=lcm" if solver == "lcm" else f"spacing={spacing}"
        raise UnsupportedError(
            f"{setting} is for models that predict noise, and this is a flow-matching model. Remove that key."
        )
    if solver != "own" and (config.get("invert_sigmas") or config.get("shift_terminal")):
        raise UnsupportedError(
            f"solver={solver} does not support this model's invert_sigmas or shift_terminal. "
            "Use solver own or fitted."
        )
    shift = config.flow_shift if config.get("use_flow_sigmas") else config.get("shift", 1.0)
    overrides: dict[str, object] = {"use_flow_sigmas": True, "prediction_type": "flow_prediction"}
    if has_timesteps:  # Explicit timesteps must not be shifted again.
        shift = 1.0
        overrides["use_dynamic_shifting"] = False
    overrides |= {"shift": shift, "flow_shift": shift}
    if solver == "own":
        return type(original), overrides
    if solver in ("ddim", "euler"):  # On a flow, DDIM has Euler's update rule.
        return diffusers.FlowMatchEulerDiscreteScheduler, overrides
    return _SCHEDULERS[solver], overrides
