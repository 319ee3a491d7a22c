"""A pipeline's samples, and the call arguments for them."""

from typing import TYPE_CHECKING

import torch

from parefront.data.rows import Row, read_data
from parefront.data.splits import BUILT_IN_DIRECTORY, Sample, Split, assign_seeds
from parefront.models.config import WorkloadConfig
from parefront.models.diffusion.call_arguments import Parameters, get_call_parameters
from parefront.models.inputs import WorkloadInputs

if TYPE_CHECKING:
    from diffusers import DiffusionPipeline


def get_conditioning_parameter(parameters: Parameters) -> str | None:
    """Return the name of the parameter that takes prompts or classes, or None if there is none."""
    return next((name for name in ("prompt", "class_labels") if name in parameters), None)


class PipelineInputs(WorkloadInputs):
    """A sample is a seed for the initial noise, and a prompt or class if the pipeline takes one."""

    def __init__(self, pipeline: DiffusionPipeline, config: WorkloadConfig) -> None:
        super().__init__(config)
        self._pipeline = pipeline
        self._parameters = get_call_parameters(pipeline)
        self.conditioning_parameter = get_conditioning_parameter(self._parameters)

    @property
    def has_prompts(self) -> bool:
        return self.conditioning_parameter == "prompt"

    def get_samples(self, split: Split, count: int) -> list[Sample]:
        """Return exactly `count` samples. Prompts repeat, each time with another seed."""
        samples = self.splits[split] or [Sample(0, Row(""))]
        repeated_samples = [samples[index % len(samples)] for index in range(count)]
        return assign_seeds(repeated_samples, split, self._config.seed)

    def create_call_arguments(self, samples: list[Sample]) -> dict[str, object]:
        """Return the pipeline's arguments for generating one image or video for each of `samples`."""
        arguments: dict[str, object] = {}
        if self.conditioning_parameter:
            arguments[self.conditioning_parameter] = [sample.content for sample in samples]
        else:
            arguments["batch_size"] = len(samples)
        if resolution := self._config.resolution:
            arguments |= {"height": resolution, "width": resolution}
            if "use_resolution_binning" in self._parameters:
                # With binning, the pipeline denoises at a training resolution and resizes the result.
                arguments["use_resolution_binning"] = False
        if self._config.frames:
            arguments["num_frames"] = self._config.frames
        arguments["generator"] = [torch.Generator().manual_seed(sample.seed) for sample in samples]
        return arguments

    def _load_user_samples(self) -> list[Sample]:
        return [Sample(row.text, row) for row in self.dataset.rows] if self.dataset else []

    def _load_built_in_samples(self) -> list[Sample]:
        if self.conditioning_parameter is None:
            return []
        if self.has_prompts:
            return [Sample(row.text, row) for row in read_data(BUILT_IN_DIRECTORY / "prompts.txt").rows]
        class_count = self._pipeline.transformer.config.num_embeds_ada_norm
        return [Sample(label, Row(f"class {label}")) for label in range(class_count)]
