"""Loading and saving a pipeline, with its weights or as configs only."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import diffusers
import torch
from diffusers import DiffusionPipeline
from torch import nn

from parefront.core.private_api import create_model_from_config
from parefront.models.diffusion.pipelines import (
    check_inputs_and_outputs,
    get_sampling_config,
    set_sampling_config,
    wrap_pipeline,
)
from parefront.models.diffusion.unconditional_pipeline import UnconditionalPipeline
from parefront.models.sampling import SamplingConfig
from parefront.models.serializer import ModelSerializer


def load_pretrained(
    name: str, dtype: torch.dtype, trust_remote_code: bool, revision: str | None
) -> DiffusionPipeline:
    """Load a pipeline. An unsupported pipeline class is rejected before its weights are downloaded."""
    index = DiffusionPipeline.load_config(name, revision=revision)
    if pipeline_class := getattr(diffusers, str(index["_class_name"]), None):
        check_inputs_and_outputs(pipeline_class)
    # Wan's authors run its VAE in float32, whatever the denoiser's dtype.
    dtypes = {"default": dtype, "vae": torch.float32} if "AutoencoderKLWan" in index.get("vae", ()) else dtype
    omitted_components = dict.fromkeys(_list_omitted_components(index))
    return DiffusionPipeline.from_pretrained(
        name, dtype=dtypes, trust_remote_code=trust_remote_code, revision=revision, **omitted_components
    )


def load_from_configs(directory: Path, dtype: torch.dtype, trust_remote_code: bool) -> DiffusionPipeline:
    """Create the pipeline that `save_configs` described, with uninitialized weights."""
    from diffusers.models.modeling_utils import no_init_weights

    index = DiffusionPipeline.load_config(directory)
    networks: dict[str, nn.Module | None] = dict.fromkeys(_list_omitted_components(index))
    for name, entry in index.items():
        if not (isinstance(entry, list) and entry[0]):
            continue
        component_class = _import_component_class(library=entry[0], class_name=entry[1])
        with no_init_weights():
            if issubclass(component_class, diffusers.ModelMixin):
                network = component_class.from_config(component_class.load_config(directory / name))
                networks[name] = nn.Module.to(network, dtype)
            elif issubclass(component_class, nn.Module):
                config = component_class.config_class.from_pretrained(directory / name)
                networks[name] = create_model_from_config(component_class, config, dtype)
    pipeline_class = getattr(diffusers, index["_class_name"], UnconditionalPipeline)
    return pipeline_class.from_pretrained(directory, trust_remote_code=trust_remote_code, **networks)


class PipelineSerializer(ModelSerializer):
    def __init__(self, original: DiffusionPipeline) -> None:
        self._original = original

    def can_save_pretrained(self, sampling_config: SamplingConfig | None) -> bool:
        """diffusers stores no pinned timesteps, and loads only its own pipeline and scheduler classes."""
        sampling_config = sampling_config or get_sampling_config(self._original)
        class_names = (type(self._original).__name__, str(sampling_config["scheduler"]["_class_name"]))
        has_library_classes = all(hasattr(diffusers, class_name) for class_name in class_names)
        return has_library_classes and not sampling_config["timesteps"]

    def save_pretrained(
        self, model: DiffusionPipeline, sampling_config: SamplingConfig | None, directory: Path
    ) -> str:
        """Save `model` with `sampling_config`, or with its own sampling settings if that is None."""
        sampling_config = sampling_config or get_sampling_config(model)
        if not self.can_save_pretrained(sampling_config):
            return ""
        pipeline = wrap_pipeline(model, sampling_config["steps"])
        set_sampling_config(pipeline, sampling_config)
        pipeline.register_modules(scheduler=pipeline.scheduler)
        pipeline.save_pretrained(directory)
        return _format_usage(pipeline, directory)

    def save_configs(self, directory: Path) -> None:
        self._original.save_config(directory)
        for name, component in self._original.components.items():
            if isinstance(component, diffusers.ModelMixin):
                component.save_config(directory / name)
            elif component is not None:
                weightless_part: Any = component.config if isinstance(component, nn.Module) else component
                weightless_part.save_pretrained(directory / name)


def _format_usage(pipeline: DiffusionPipeline, directory: Path) -> str:
    """Return the code that loads the pipeline from `directory`, for a Markdown code block."""
    arguments = {"num_inference_steps": pipeline.default_steps} | pipeline.default_arguments
    call_arguments = ", ".join(f"{name}={value!r}" for name, value in arguments.items()).replace("`", r"\x60")
    omitted_names = _list_omitted_components(DiffusionPipeline.load_config(directory))
    load_arguments = "".join(f", {name}=None" for name in omitted_names)
    return (
        "from diffusers import DiffusionPipeline\n\n"
        f'model = DiffusionPipeline.from_pretrained("."{load_arguments})\n'
        f"# Call it with {call_arguments}."
    )


def _import_component_class(library: str, class_name: str) -> Any:
    """Import a class that model_index.json names. `library` may be a subpackage of diffusers.pipelines."""
    module_name = library if library in ("diffusers", "transformers") else f"diffusers.pipelines.{library}"
    return getattr(importlib.import_module(module_name), class_name)


def _list_omitted_components(index: Mapping[str, object]) -> list[str]:
    """Return the components that were saved as None, as SD3's T5 often is. Loading must pass None again."""
    return [name for name, entry in index.items() if entry == [None, None]]
