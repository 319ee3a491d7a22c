"""The diffusion workload: a whole pipeline call, from noise to images."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import diffusers
import torch
from diffusers import DiffusionPipeline
from pydantic import JsonValue
from torch import Tensor

from parefront.core.errors import InputError
from parefront.core.progress import track_progress
from parefront.data.splits import Split
from parefront.models.config import WorkloadConfig
from parefront.models.diffusion import pipelines, serialization
from parefront.models.diffusion.architecture import PipelineArchitecture
from parefront.models.diffusion.call_arguments import (
    check_distilled_settings,
    get_call_parameters,
    get_default_arguments,
)
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.diffusion.inputs import PipelineInputs, get_conditioning_parameter
from parefront.models.diffusion.pipeline_timer import PipelineTimer
from parefront.models.diffusion.search_space import add_default_methods
from parefront.models.diffusion.unconditional_pipeline import UnconditionalPipeline
from parefront.models.sampling import SamplingConfig
from parefront.models.search_space import SearchSpaceBuilder, StartPoint
from parefront.models.task_defaults import DIFFUSION_DEFAULTS
from parefront.models.workload import Batch, Workload
from parefront.results.conditions import Conditions
from parefront.results.records import CallMeasurement
from parefront.results.specs import RecipeSpec

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_REFERENCE_STEPS = 50
_MIN_STEPS_FOR_DDIM = 20
_DISTINCT_TIMED_BATCHES = 16
_RETAINED_TIMED_BATCHES = 4


class DiffusionWorkload(Workload):
    """Provides the capability `Denoiser`. `model` is a wrapped, shallow copy of the given pipeline."""

    task = Denoiser.task
    defaults = DIFFUSION_DEFAULTS
    inputs: PipelineInputs

    load_pretrained = staticmethod(serialization.load_pretrained)
    load_from_configs = staticmethod(serialization.load_from_configs)

    def __init__(
        self,
        name: str,
        model: DiffusionPipeline,
        config: WorkloadConfig,
        tokenizer: PreTrainedTokenizerBase | None = None,
    ) -> None:
        if isinstance(model, diffusers.DDPMPipeline | diffusers.DDIMPipeline):
            unconditional_pipeline = UnconditionalPipeline(model.unet, model.scheduler)
            model = pipelines.wrap_pipeline(unconditional_pipeline, _get_signature_steps(model))
        pipelines.check_inputs_and_outputs(type(model))
        self.architecture = PipelineArchitecture(_find_denoiser_name(name, model))
        _check_config(name, model, config)

        pipeline_steps = getattr(model, "default_steps", _get_signature_steps(model)) or _REFERENCE_STEPS
        model = pipelines.wrap_pipeline(model, config.steps or pipeline_steps)
        configured_arguments = get_default_arguments(name, get_call_parameters(model), config)
        model.default_arguments = model.default_arguments | configured_arguments
        super().__init__(name, model, config)
        self.original_sampling_config = pipelines.get_sampling_config(model)
        is_many_step = model.default_steps >= _MIN_STEPS_FOR_DDIM or pipeline_steps > _REFERENCE_STEPS
        if is_many_step and not config.keep_sampler and _can_replace_with_ddim(model.scheduler):
            model.scheduler = _create_ddim_scheduler(model.scheduler)
            model.default_steps = config.steps or _REFERENCE_STEPS

        self.inputs = PipelineInputs(model, config)
        self.batch_size = config.batch_size or (1 if self.inputs.conditioning_parameter else 4)
        self.serializer = serialization.PipelineSerializer(model)
        self._denoiser = Denoiser(model, self.architecture, self.inputs, self.cache, self.batch_size)
        self._capabilities = [self._denoiser]
        self._pipeline_timer = PipelineTimer(self._denoiser, self.architecture)

    def get_sampling_config(self, model: DiffusionPipeline) -> SamplingConfig:
        return pipelines.get_sampling_config(model)

    def set_sampling_config(self, model: DiffusionPipeline, config: SamplingConfig | None) -> None:
        if config:
            pipelines.set_sampling_config(model, config)

    def check_reference(self) -> None:
        denoiser = self.architecture.get_backbone(self.model)
        check_distilled_settings(self.name, self.model, denoiser, self.config)
        if self.config.negative_prompt and not self._denoiser.get_guidance_layout():
            raise InputError(
                "--negative-prompt has no effect: "
                f"{self.name} makes no unconditional pass at this guidance scale."
            )

    def get_timed_batch(self, split: Split, iteration: int) -> Batch:
        start = iteration % _DISTINCT_TIMED_BATCHES * self.batch_size
        samples = self.get_samples(split, start + self.batch_size)[start:]
        return Batch(samples, keep_outputs=iteration < _RETAINED_TIMED_BATCHES)

    def run_batch(self, model: DiffusionPipeline, batch: Batch) -> CallMeasurement:
        return self._pipeline_timer.time_call(model, batch)

    def run_calibration(self, model: DiffusionPipeline, use_corpus: bool = False) -> None:
        denoiser = self.architecture.get_backbone(model)
        with torch.no_grad():
            for arguments in track_progress(self._denoiser.get_trajectory()["calls"], "Calibrating"):
                denoiser(**arguments)

    def iterate_projections(self, model: DiffusionPipeline) -> Iterator[Tensor]:
        return self._denoiser.iterate_projections(model)

    def get_call_settings(self) -> dict[str, JsonValue]:
        return {
            "solver": type(self.model.scheduler).__name__.removesuffix("Scheduler"),
            "steps": self.model.default_steps,
            "resolution": self.config.resolution,
            "frames": self.config.frames,
            **self._get_guidance_settings(self.model.default_arguments),
        }

    def _get_format_1_call_settings(self) -> dict[str, JsonValue]:
        # With no negative prompt, a pipeline that has true_cfg_scale ran unguided.
        return self._get_guidance_settings({"true_cfg_scale": 1})

    def _get_guidance_settings(self, arguments: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
        """Return the guidance scale and negative prompt that apply to a call with `arguments`."""
        values = {name: parameter.default for name, parameter in get_call_parameters(self.model).items()}
        values.update(arguments)
        guidance_parameter = self._denoiser.guidance_parameter
        scale = values[guidance_parameter] if guidance_parameter else None
        return {
            "guidance_scale": None if scale is None else float(scale),
            "negative_prompt": values.get("negative_prompt"),
        }

    def describe_original(self) -> str:
        settings = self.get_call_settings()
        parts = [str(settings["solver"]), f"{settings['steps']} steps", f"batch {self.batch_size}"]
        if settings["resolution"]:
            parts.append(f"{settings['resolution']} px")
        if settings["frames"]:
            parts.append(f"{settings['frames']} frames")
        if settings["guidance_scale"] is not None:
            parts.append(f"guidance {settings['guidance_scale']:g}")
        description = f"{', '.join(parts)}; scored on images from the same noise"
        if self.inputs.has_prompts:
            description += " and your prompts" if self.config.data else " and the built-in prompts"
        return description

    def get_default_metrics(self, split: Split) -> list[str]:
        is_video = self._denoiser.accepts_argument("num_frames") and self.config.frames != 1
        return ["psnr", "flicker"] if is_video else ["psnr"]

    def estimate_scoring_calls(self, sample_count: int) -> float:
        return (sample_count + 16) / self.batch_size

    def create_search_space(
        self, builder: SearchSpaceBuilder, conditions: Conditions, preset: RecipeSpec
    ) -> list[StartPoint]:
        return add_default_methods(builder, conditions, preset)

    def get_configured_components(self) -> list[object]:
        return list(self.model.components.values())


def _get_signature_steps(pipeline: DiffusionPipeline) -> int:
    steps: int = get_call_parameters(pipeline)["num_inference_steps"].default
    return steps


def _find_denoiser_name(name: str, pipeline: DiffusionPipeline) -> str:
    """Return the component name of the only denoiser of `pipeline`, or raise InputError."""
    denoiser_names = [key for key in ("unet", "transformer") if getattr(pipeline, key, None) is not None]
    if not denoiser_names:
        raise InputError(f"{type(pipeline).__name__} has no denoiser named unet or transformer.")
    if getattr(pipeline, "transformer_2", None) is not None:
        raise InputError(f"{name} has two denoisers, and Parefront supports only one.")
    return denoiser_names[0]


def _check_config(name: str, pipeline: DiffusionPipeline, config: WorkloadConfig) -> None:
    """Raise InputError for a setting that `pipeline` has no parameter for."""
    parameters = get_call_parameters(pipeline)
    if config.frames and "num_frames" not in parameters:
        raise InputError(f"{name} generates no video, so omit --frames.")
    if config.data and get_conditioning_parameter(parameters) != "prompt":
        raise InputError(f"{name} takes no prompts, so omit --data.")
    if config.resolution and "height" not in parameters:
        raise InputError(f"{name} has one fixed resolution, so omit --resolution.")


def _can_replace_with_ddim(scheduler: diffusers.SchedulerMixin) -> bool:
    """Return whether `scheduler` is stochastic, and DDIM is a valid deterministic reference for it."""
    # LCM and TCD, which have original_inference_steps, are for models that were distilled for them.
    return (
        pipelines.is_stochastic(scheduler)
        and "beta_schedule" in scheduler.config
        and "original_inference_steps" not in scheduler.config
        and not pipelines.is_flow(scheduler)
    )


def _create_ddim_scheduler(scheduler: diffusers.SchedulerMixin) -> diffusers.DDIMScheduler:
    clip_sample = scheduler.config.get("clip_sample", False)  # DDIM's own default would clip latents.
    return diffusers.DDIMScheduler.from_config(scheduler.config, clip_sample=clip_sample)
