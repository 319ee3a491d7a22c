"""`inspect` and `dry_run`: examining a model and a recipe before anything is built."""

from __future__ import annotations  # Otherwise inspect.signature fails on names imported for type checking.

from typing import TYPE_CHECKING, Unpack

import pandas

from parefront.api.options import WorkloadOptions, document_options
from parefront.core.filesystem import PathLike
from parefront.models.config import WorkloadConfig
from parefront.models.loading import open_workload
from parefront.models.model import Model
from parefront.recipes.preview import list_applicable_methods, preview_recipe
from parefront.recipes.profile import profile_modules
from parefront.recipes.recipe import RecipeLike, resolve_recipe

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@document_options(WorkloadConfig)
def inspect(
    model: Model | PathLike,
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
    **options: Unpack[WorkloadOptions],
) -> dict[str, pandas.DataFrame]:
    """Profile the modules of a model, and list the methods that apply to it.

    Args:
        model: A hub name, a local directory, or a live language model or diffusion pipeline.
        tokenizer: The tokenizer of a live language model.
        **options: The fields of `WorkloadConfig`.

    Returns:
        The data frames "roles", "blocks" and "layers", with the fractions of the parameters and of the time,
        and "methods", with the runtimes that support each applicable method.

    Raises:
        InputError: An argument is invalid, or the model cannot be loaded.
    """
    workload = open_workload(model, WorkloadConfig.parse(options, ""), tokenizer)
    frames = {name: pandas.DataFrame(rows) for name, rows in profile_modules(workload).items()}
    frames["methods"] = pandas.DataFrame(list_applicable_methods(workload))
    return frames


@document_options(WorkloadConfig)
def dry_run(
    model: Model | PathLike,
    recipe: RecipeLike,
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
    **options: Unpack[WorkloadOptions],
) -> pandas.DataFrame:
    """List the modules that each method of a recipe would change, without building the variant.

    Args:
        model: A hub name, a local directory, or a live language model or diffusion pipeline.
        recipe: A preset's name, a YAML file, a dict with the same content, a `Recipe` or a single method.
        tokenizer: The tokenizer of a live language model.
        **options: The fields of `WorkloadConfig`.

    Returns:
        One row for each method and module, with the columns runtime, method, module and effect.

    Raises:
        InputError: An argument is invalid, or the model does not support `recipe`.
    """
    request = resolve_recipe(recipe)
    workload = open_workload(model, WorkloadConfig.parse(options, ""), tokenizer)
    return pandas.DataFrame(preview_recipe(workload, request))
