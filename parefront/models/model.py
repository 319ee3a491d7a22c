"""The type of a model that Parefront accepts."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from diffusers import DiffusionPipeline
    from transformers import PreTrainedModel

type Model = PreTrainedModel | DiffusionPipeline
