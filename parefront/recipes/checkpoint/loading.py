"""Loading a saved variant."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from parefront.compress.draft import Draft
from parefront.core.errors import InputError, describe_error
from parefront.core.ownership import list_files
from parefront.models.config import WorkloadConfig
from parefront.models.loading import get_workload_class, load_pretrained, select_device
from parefront.models.model import Model
from parefront.models.tensors import get_plain_tensors
from parefront.models.workload import Workload
from parefront.recipes.checkpoint.manifest import (
    CARD_FILE_NAME,
    CONFIGS_DIRECTORY_NAME,
    DRAFT_MODEL_DIRECTORY_NAME,
    RECIPE_FILE_NAME,
    WEIGHTS_FILE_NAME,
    Manifest,
    read_manifest,
)
from parefront.recipes.layout import restore_memory_format, restore_structure
from parefront.recipes.phases import list_methods, load_engine
from parefront.recipes.recipe import Recipe
from parefront.runtimes.registry import RUNTIMES


@torch.no_grad()
def load_variant(directory: Path, device: str | None = None, trust_remote_code: bool = False) -> Model:
    """Return the saved model or pipeline on `device`, by default of the type on which it was saved."""
    manifest = read_manifest(directory)
    optional_files = {CARD_FILE_NAME, RECIPE_FILE_NAME}
    if missing_files := sorted(set(manifest.files) - set(list_files(directory)) - optional_files):
        raise InputError(f"{directory} is incomplete: {missing_files[0]} is missing.")
    recipe = _parse_recipe(directory, manifest)
    workload = _open_workload(
        directory, manifest, select_device(device or manifest.device), trust_remote_code
    )
    runtime = RUNTIMES[recipe.runtime]
    draft = Draft(workload, runtime, recipe.apply)
    runtime.check_model(draft)
    draft.method_state = manifest.layout.method_state
    if manifest.is_standard:
        restore_memory_format(draft, manifest.layout)
    else:
        restore_structure(draft, manifest.layout)

    _restore_methods(draft, recipe, after_loading=False)
    load_engine(runtime, draft.freeze(), draft, directory.resolve())
    _restore_methods(draft, recipe, after_loading=True)
    if not manifest.is_standard:
        _read_weights(directory / WEIGHTS_FILE_NAME, get_plain_tensors(draft.root), set(manifest.narrowed))
    workload.set_sampling_config(draft.model, manifest.sampling_config)
    return draft.model


def _restore_methods(draft: Draft, recipe: Recipe, after_loading: bool) -> None:
    for _, method in list_methods(recipe, after_loading=after_loading):
        method.restore(draft)


def _parse_recipe(directory: Path, manifest: Manifest) -> Recipe:
    if f"{DRAFT_MODEL_DIRECTORY_NAME}/config.json" in manifest.files:
        for entry in manifest.recipe["apply"]:
            if entry.get("draft") == DRAFT_MODEL_DIRECTORY_NAME:
                entry["draft"] = str(directory.resolve() / DRAFT_MODEL_DIRECTORY_NAME)
    return Recipe.parse(manifest.recipe, str(directory))


def _open_workload(
    directory: Path, manifest: Manifest, device: torch.device, trust_remote_code: bool
) -> Workload:
    """Load a standard model whole, and any other from its configs, with undefined weights."""
    workload_class, dtype = get_workload_class(manifest.task), getattr(torch, manifest.dtype)
    if manifest.is_standard:
        model = load_pretrained(workload_class, str(directory), dtype, device, trust_remote_code)
    else:
        configs_directory = directory / CONFIGS_DIRECTORY_NAME
        try:
            model = workload_class.load_from_configs(configs_directory, dtype, trust_remote_code).to(device)
        except (OSError, ValueError) as error:
            raise InputError(f"{configs_directory} failed to load. {describe_error(error)}") from None
    return workload_class(str(directory), model, WorkloadConfig(keep_sampler=True))


def _read_weights(path: Path, tensors: dict[str, torch.Tensor], narrowed_names: set[str]) -> None:
    """Fill `tensors` in place from the file at `path`."""
    try:
        with safe_open(path, "pt") as file:
            if unmatched_names := sorted(set(file.keys()) ^ set(tensors)):
                raise InputError(
                    f"{path} does not fit the model that the installed libraries build: "
                    f"only one of them has the tensor {unmatched_names[0]}."
                )
            for name, tensor in tensors.items():
                values = file.get_tensor(name)
                if name in narrowed_names:
                    values = values.float()
                if values.dtype == tensor.dtype:
                    tensor.copy_(values)
                else:  # This component had a dtype of its own.
                    tensor.data = values.to(tensor.device, copy=True)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged. {describe_error(error)}") from None
