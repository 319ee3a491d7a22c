"""Writing a variant, as Parefront's own checkpoint or through an exporter."""

import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from safetensors.torch import save_file

from parefront.compress import METHODS, Speculate
from parefront.core.errors import InputError, UnsupportedError
from parefront.core.ownership import list_files, stage_directory
from parefront.core.redaction import shorten_paths_in_mapping
from parefront.export.huggingface import save_pretrained
from parefront.export.registry import get_exporter
from parefront.models.config import WorkloadConfig, format_dtype
from parefront.models.loading import open_workload
from parefront.models.patches import get_live_settings, get_patches, has_library_class
from parefront.models.tensors import get_plain_tensors
from parefront.models.workload import Workload
from parefront.recipes.checkpoint.config_paths import remove_paths_from_configs, shorten_config_paths
from parefront.recipes.checkpoint.manifest import (
    CARD_FILE_NAME,
    CONFIGS_DIRECTORY_NAME,
    DRAFT_MODEL_DIRECTORY_NAME,
    MANIFEST_FILE_NAME,
    RECIPE_FILE_NAME,
    WEIGHTS_FILE_NAME,
    Manifest,
    write_manifest,
)
from parefront.recipes.recipe import Recipe
from parefront.recipes.variant import Variant, get_deployed_sampling_config
from parefront.runtimes.registry import RUNTIMES
from parefront.runtimes.torch_engine import TorchEngine
from parefront.runtimes.torch_runtime import TorchRuntime

_LOADING_CODE = 'import parefront\n\nmodel = parefront.load(".")'


def check_original(workload: Workload) -> None:
    """Raise InputError if a live model holds more than the configs and weights that saving keeps."""
    architecture = workload.architecture
    is_library_model = has_library_class(architecture.get_backbone(workload.model))
    for name, module in architecture.get_root(workload.model).named_modules():
        if hasattr(module, "base_layer"):
            raise InputError(
                f"{name} has an adapter, which cannot be saved. Merge it first: merge_and_unload(), "
                "or for a pipeline fuse_lora() and unload_lora_weights()."
            )
        # The config of a library's model would rebuild the library's class instead.
        is_replaced = is_library_model and not has_library_class(module)
        if get_patches(module) or get_live_settings(module) or is_replaced:
            raise InputError(
                f"{name} was changed after loading, which saving would lose. Start from the plain model."
            )


def check_saveable(recipe: Recipe, export_format: str | None) -> None:
    """Raise InputError if `recipe` alone shows that its variant cannot be saved in `export_format`."""
    if exporter := get_exporter(export_format):
        exporter.check_methods(recipe.apply)
    elif not isinstance(RUNTIMES[recipe.runtime], TorchRuntime):
        raise UnsupportedError(
            f"A variant on runtime {recipe.runtime} has no Parefront checkpoint. Give an exporter's --format."
        )


def stage_variant(destination: Path, export_format: str | None = None) -> AbstractContextManager[Path]:
    """Yield the directory for `write_variant`. Its files then replace an earlier save in `destination`."""
    return stage_directory(destination, marker_name=RECIPE_FILE_NAME if export_format else MANIFEST_FILE_NAME)


def save_variant(
    workload: Workload, variant: Variant, directory: Path, card: str = "", export_format: str | None = None
) -> None:
    """Replace the content of `directory` with `variant`, or on an error leave it unchanged."""
    with stage_variant(directory, export_format) as staging_directory:
        write_variant(workload, variant, staging_directory, card, export_format)


def write_variant(
    workload: Workload, variant: Variant, directory: Path, card: str, export_format: str | None = None
) -> None:
    """Write `variant` into the empty `directory`. For `export_format`, it was built with that exporter."""
    check_original(workload)
    check_saveable(variant.recipe, export_format)
    if variant.save_error:
        raise InputError(variant.save_error)
    recipe = _bundle_draft_model(workload, variant.recipe, directory)
    if exporter := get_exporter(export_format):
        assert variant.compressed
        loading_code = exporter.export(variant.compressed, directory)
        remove_paths_from_configs(directory)
        _write_documents(directory, recipe, card, loading_code, _describe_sampler_change(workload, variant))
    else:
        _write_checkpoint(workload, variant, recipe, directory, card)


def _write_checkpoint(
    workload: Workload, variant: Variant, recipe: Recipe, directory: Path, card: str
) -> None:
    engine = variant.engine.require(TorchEngine, "A Parefront checkpoint")
    sampling_config = get_deployed_sampling_config(workload, variant)
    is_standard = variant.is_standard and workload.serializer.can_save_pretrained(sampling_config)
    if is_standard:
        narrowed_names = []
        usage = save_pretrained(workload, engine.model, sampling_config, directory)
    else:
        narrowed_names = _write_engine_files(engine, directory)
        usage = engine.write_usage(directory)
    remove_paths_from_configs(directory)
    usage_section = f"## Without Parefront\n\n```python\n{usage}\n```" if usage else ""
    sampler_note = _describe_sampler_change(workload, variant)
    _write_documents(directory, recipe, card, _LOADING_CODE, sampler_note, usage_section)
    # The effect of any other method from outside this package is in the weights, so loading needs no import.
    required_methods = [
        method for method in recipe.apply if method.is_replayed or method.method in METHODS.built_in
    ]
    if sampling_config:
        sampling_config = {**sampling_config, "scheduler": shorten_config_paths(sampling_config["scheduler"])}
    manifest = Manifest(
        task=workload.task,
        dtype=format_dtype(workload.dtype),
        device=workload.device.type,
        is_standard=is_standard,
        recipe={"runtime": recipe.runtime, "apply": [method.to_spec() for method in required_methods]},
        layout=variant.layout,
        sampling_config=sampling_config,
        narrowed=narrowed_names,
        files=list_files(directory),
    )
    write_manifest(directory, manifest)


def _write_engine_files(engine: TorchEngine, directory: Path) -> list[str]:
    """Return the names of the float32 tensors that are stored in 16 bits."""
    workload = engine.workload
    workload.serializer.save_configs(directory / CONFIGS_DIRECTORY_NAME)
    stored_tensors = dict(workload.get_stored_tensors(engine.model))
    contiguous_tensors = {name: tensor.detach().contiguous() for name, tensor in stored_tensors.items()}
    save_file(contiguous_tensors, directory / WEIGHTS_FILE_NAME)
    for path in engine.weight_files:
        shutil.copyfile(path, directory / path.name)
    loaded_tensors = get_plain_tensors(workload.architecture.get_root(engine.model))
    return [name for name, tensor in stored_tensors.items() if tensor.dtype != loaded_tensors[name].dtype]


def _write_documents(directory: Path, recipe: Recipe, card: str, loading_code: str, *appendices: str) -> None:
    """Write the recipe and the model card."""
    (directory / RECIPE_FILE_NAME).write_text(recipe.to_yaml(), encoding="utf-8")
    sections = [
        card,
        f"## Recipe\n\n```yaml\n{recipe.to_yaml()}```",
        f"## Loading\n\nIn this directory:\n\n```python\n{loading_code}\n```",
        *appendices,
    ]
    (directory / CARD_FILE_NAME).write_text("\n\n".join(filter(None, sections)) + "\n", encoding="utf-8")


def _describe_sampler_change(workload: Workload, variant: Variant) -> str:
    """Return a sentence for the card if the saved sampler is not the one that was measured, or else ""."""
    config = get_deployed_sampling_config(workload, variant)
    model = variant.engine.model if isinstance(variant.engine, TorchEngine) else workload.model
    if not config or config == workload.get_sampling_config(model):
        return ""
    sampler = f"{config['scheduler']['_class_name']} with {config['steps']} steps"
    return (
        f"The saved variant uses the original's sampler, {sampler}. "
        "The metrics were measured with the sampler named above."
    )


def _bundle_draft_model(workload: Workload, recipe: Recipe, directory: Path) -> Recipe:
    """Save a local draft model in `directory`. Return `recipe` without local paths."""
    methods = []
    for method in recipe.apply:
        if isinstance(method, Speculate) and method.draft and Path(method.draft).is_dir():
            draft_workload = open_workload(method.draft, WorkloadConfig(device=str(workload.device)))
            save_pretrained(
                draft_workload, draft_workload.model, None, directory / DRAFT_MODEL_DIRECTORY_NAME
            )
            method = method.model_copy(update={"draft": DRAFT_MODEL_DIRECTORY_NAME})
        elif not method.is_replayed:
            method = type(method).model_validate(shorten_paths_in_mapping(method.to_spec()))
        methods.append(method)
    return recipe.model_copy(update={"apply": tuple(methods)})
