"""The arguments with which a pipeline's authors intend it to be called."""

import inspect
import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING

from pydantic import JsonValue

from parefront.core.errors import InputError
from parefront.core.redaction import shorten_path
from parefront.models.config import WorkloadConfig

if TYPE_CHECKING:
    from diffusers import DiffusionPipeline, ModelMixin

_MAX_DISTILLED_STEPS = 8
_DISTILLED_NAME = re.compile(
    r"(?<![a-z])(turbo|schnell|lightning|hyper|lcm|tcd|dmd|distill?(ed)?|sdxs|flash|nitro)(?![a-z])", re.I
)

type Parameters = Mapping[str, inspect.Parameter]


def get_call_parameters(pipeline: DiffusionPipeline | type[DiffusionPipeline]) -> Parameters:
    return inspect.signature(pipeline.__call__).parameters


def get_guidance_parameter(parameters: Parameters) -> str | None:
    """Return the name of the parameter that sets the guidance. Qwen-Image ignores its `guidance_scale`."""
    if "true_cfg_scale" in parameters and (parameters["true_cfg_scale"].default or 0) > 1:
        return "true_cfg_scale"
    return "guidance_scale" if "guidance_scale" in parameters else None


def get_default_arguments(name: str, parameters: Parameters, config: WorkloadConfig) -> dict[str, JsonValue]:
    """Return the arguments that replace the defaults of the pipeline's signature."""
    arguments: dict[str, JsonValue] = {}
    guidance_parameter = get_guidance_parameter(parameters)
    if config.guidance_scale is not None:
        if not guidance_parameter:
            raise InputError(f"{name} has no guidance, so omit --guidance-scale.")
        arguments[guidance_parameter] = config.guidance_scale
    is_guided = config.guidance_scale is None or config.guidance_scale > 1
    if config.negative_prompt is not None:
        if "negative_prompt" not in parameters:
            raise InputError(f"{name} takes no negative prompt, so omit --negative-prompt.")
        arguments["negative_prompt"] = config.negative_prompt
    elif guidance_parameter == "true_cfg_scale" and is_guided:
        arguments["negative_prompt"] = " "  # With None, these pipelines skip the unconditional pass.
    return arguments


def check_distilled_settings(
    name: str, pipeline: DiffusionPipeline, denoiser: ModelMixin, config: WorkloadConfig
) -> None:
    """Require the steps and guidance of a checkpoint that may be distilled. diffusers stores neither."""
    parameters = get_call_parameters(pipeline)
    if 0 < (parameters["num_inference_steps"].default or 0) <= _MAX_DISTILLED_STEPS:
        return  # The pipeline class is made for distilled checkpoints.
    if not (evidence := _find_distillation_evidence(name, pipeline, denoiser)):
        return
    missing_flags = [] if config.steps else ["--steps"]
    ignores_guidance = _is_flux_without_guidance(pipeline, denoiser) or pipeline.config.get("is_distilled")
    if config.guidance_scale is None and get_guidance_parameter(parameters) and not ignores_guidance:
        missing_flags.append("--guidance-scale")
    if missing_flags:
        raise InputError(
            f"{name} may be distilled for few steps: {evidence}. The pipeline's defaults would then inflate "
            f"every speed-up. Give {' and '.join(missing_flags)} as its model card does, "
            "such as --steps 4 --guidance-scale 0."
        )


def _find_distillation_evidence(name: str, pipeline: DiffusionPipeline, denoiser: ModelMixin) -> str | None:
    scheduler_config = pipeline.scheduler.config
    if match := _DISTILLED_NAME.search(PureWindowsPath(shorten_path(name)).name):
        return f'its name contains "{match[0]}"'
    if pipeline.config.get("is_distilled"):
        return "its config sets is_distilled"
    if _is_flux_without_guidance(pipeline, denoiser):
        return "it has no guidance embedding, as FLUX.1-schnell"
    if "original_inference_steps" in scheduler_config or denoiser.config.get("time_cond_proj_dim"):
        return "it is configured as a consistency model"
    # Trailing timesteps also suit zero-terminal-SNR models, but those predict velocity.
    has_trailing_timesteps = scheduler_config.get("timestep_spacing") == "trailing"
    if has_trailing_timesteps and scheduler_config.get("prediction_type") != "v_prediction":
        return "its scheduler has trailing timesteps, as SDXL-Turbo's"
    return None


def _is_flux_without_guidance(pipeline: DiffusionPipeline, denoiser: ModelMixin) -> bool:
    return type(pipeline).__name__ == "FluxPipeline" and not denoiser.config.guidance_embeds
