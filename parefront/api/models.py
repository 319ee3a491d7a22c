"""`apply_recipe` and `load`: compressed models for use in the calling process."""

from __future__ import annotations  # Otherwise inspect.signature fails on names imported for type checking.

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from parefront.api.options import WorkloadOptions, document_options
from parefront.core.filesystem import PathLike
from parefront.models.config import WorkloadConfig
from parefront.models.loading import open_workload
from parefront.models.model import Model
from parefront.recipes.build import build_variant
from parefront.recipes.checkpoint.loading import load_variant
from parefront.recipes.recipe import RecipeLike, resolve_recipe
from parefront.recipes.variant import get_deployed_sampling_config

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@document_options(WorkloadConfig)
def apply_recipe(
    model: Model | PathLike,
    recipe: RecipeLike,
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
    **options: Unpack[WorkloadOptions],
) -> Model:
    """Build a compressed copy of a model, without measuring it. The original is not modified.

    Args:
        model: A hub name, a local directory, or a live language model or diffusion pipeline.
        recipe: A preset's name, a YAML file, a dict with the same content, a `Recipe` or a single method.
        tokenizer: The tokenizer of a live language model.
        **options: The fields of `WorkloadConfig`.

    Returns:
        The compressed model or pipeline, which is called like the original.

    Raises:
        InputError: An argument is invalid, or the model does not support `recipe`.
    """
    request = resolve_recipe(recipe)
    workload = open_workload(model, WorkloadConfig.parse(options, ""), tokenizer)
    variant = build_variant(workload, request)
    sampling_config = get_deployed_sampling_config(workload, variant)
    if sampling_config != workload.get_sampling_config(variant.model):
        workload.set_sampling_config(variant.model, sampling_config)
    return variant.model


def load(folder: PathLike, device: str | None = None, *, trust_remote_code: bool = False) -> Model:
    """Load a variant that `save`, `run_recipe(save=...)` or `--save` wrote in the default format.

    Args:
        folder: The directory of the saved variant.
        device: The device to load it on, such as "cpu" or "cuda:1".
        trust_remote_code: Run the code that comes with the model.

    Returns:
        The compressed model or pipeline, which is called like the original.

    Raises:
        InputError: `folder` does not contain a complete variant that this release can read, or `device` is
            not available.
    """
    return load_variant(Path(folder), device, trust_remote_code)
