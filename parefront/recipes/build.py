"""Building a variant: methods edit a draft, the runtime loads the result, and later methods tune it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace

import torch

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.custom import apply_method
from parefront.compress.draft import Draft
from parefront.compress.features import CustomCode
from parefront.compress.method import Method
from parefront.compress.method_config import Phase
from parefront.core.errors import InputError, UnsupportedError
from parefront.export.exporter import Exporter
from parefront.export.huggingface import find_nonstandard_change
from parefront.models.workload import Workload
from parefront.recipes.changes import summarize_changes
from parefront.recipes.layout import record_layout
from parefront.recipes.phases import list_methods, load_engine
from parefront.recipes.recipe import Recipe, RecipeRequest
from parefront.recipes.shared_storage import copy_shared_weights
from parefront.recipes.signature import compute_weights_signature
from parefront.recipes.variant import Variant, get_deployed_sampling_config
from parefront.runtimes.registry import RUNTIMES
from parefront.runtimes.torch_engine import TorchEngine
from parefront.runtimes.torch_runtime import TorchRuntime


def select_supported_recipe(workload: Workload, request: RecipeRequest) -> Recipe:
    """Return the first recipe of `request` that passes all checks on this model and device."""
    *preferred_recipes, last_recipe = request.recipes
    for recipe in preferred_recipes:
        with suppress(UnsupportedError):
            create_checked_draft(workload, recipe, request.origin, for_measurement=True)
            return recipe
    create_checked_draft(workload, last_recipe, request.origin, for_measurement=True)
    return last_recipe


def create_checked_draft(
    workload: Workload, recipe: Recipe, origin: str, for_measurement: bool = False
) -> Draft:
    """Return an unedited draft, which the runtime and every method have checked without calibration."""
    runtime = RUNTIMES[recipe.runtime]
    draft = Draft(workload, runtime, recipe.apply)
    with _prefix_errors(f"{origin}: runtime {recipe.runtime}"):
        runtime.check_model(draft)
    for index, method in enumerate(recipe.apply):
        with _prefix_method_errors(origin, index, method):
            if method.requires:
                workload.require(method.requires)
            if method.phase.is_after_loading and not isinstance(runtime, TorchRuntime):
                raise UnsupportedError(
                    f"runtime {runtime.name} has no model in this process for the phase {method.phase.name}. "
                    "Use runtime eager."
                )
            method.check(draft)
            if for_measurement:
                method.check_measurable(workload)
    return draft


def build_variant(
    workload: Workload, request: RecipeRequest, share_storage: bool = False, exporter: Exporter | None = None
) -> Variant:
    """Build the first recipe of `request` that is supported.

    Args:
        workload: The original, which stays unchanged.
        request: The recipes, in order of preference.
        share_storage: Let unchanged weights share their memory with the original's.
        exporter: Check that it can write the variant, and keep `Variant.compressed` for it.
    """
    *preferred_recipes, last_recipe = request.recipes
    notes: list[str] = []

    def build_recipe(draft: Draft, recipe: Recipe) -> Variant:
        draft.notes += notes
        return _build(draft, recipe, request.origin, share_storage, exporter)

    for recipe in preferred_recipes:
        try:
            draft = create_checked_draft(workload, recipe, request.origin)
        except UnsupportedError:
            continue
        try:
            return build_recipe(draft, recipe)
        except UnsupportedError as error:
            notes.append(f"Skipped an unsupported recipe: {error}")
    return build_recipe(create_checked_draft(workload, last_recipe, request.origin), last_recipe)


@torch.no_grad()
def _build(
    draft: Draft, recipe: Recipe, origin: str, share_storage: bool, exporter: Exporter | None
) -> Variant:
    _apply_methods(draft, recipe, origin, after_loading=False)
    layout, signature = record_layout(draft), compute_weights_signature(draft)
    compressed = draft.freeze()
    is_standard = _is_standard(compressed, draft)
    if exporter:
        with _prefix_errors(origin):
            exporter.check_methods(recipe.apply)
            exporter.check(compressed)
    with _prefix_errors(f"{origin}: runtime {recipe.runtime}"):
        engine = load_engine(RUNTIMES[recipe.runtime], compressed, draft, preserve_compressed=bool(exporter))
    compressed_for_export = compressed if exporter else None
    del compressed  # The engine has its own copy of the quantized values.
    with ExitStack() as on_failure:
        on_failure.callback(engine.close)
        _apply_methods(draft, recipe, origin, after_loading=True)
        if isinstance(engine, TorchEngine):
            for index, method in enumerate(recipe.apply):
                with _prefix_method_errors(origin, index, method):
                    method.verify(draft)
            if not share_storage:
                copy_shared_weights(draft)
        layout.method_state = draft.method_state
        layout.schemes = {
            name: scheme for name, scheme in draft.quantization.schemes.items() if name in draft.modules
        }
        variant = Variant(
            engine,
            recipe,
            summarize_changes(draft),
            list(dict.fromkeys(draft.notes)),
            layout,
            signature,
            is_standard,
            draft.history.save_error,
            compressed_for_export,
        )
        if exporter:
            variant = _prepare_export(variant, exporter, origin)
        on_failure.pop_all()
    return variant


def _apply_methods(draft: Draft, recipe: Recipe, origin: str, after_loading: bool) -> None:
    for index, method in list_methods(recipe, after_loading=after_loading):
        edits_weights = method.phase is Phase.WEIGHTS
        with _prefix_method_errors(origin, index, method):
            if edits_weights and draft.history.edits:  # An earlier method may have left it nothing to do.
                method.check(draft)
            apply_method(draft, method)
        if edits_weights:
            draft.history.edits.append(method.to_spec())


def _prepare_export(variant: Variant, exporter: Exporter, origin: str) -> Variant:
    """Give `variant.compressed` the sampler that tuning chose, and check it."""
    assert variant.compressed
    sampling_config = get_deployed_sampling_config(variant.compressed.workload, variant)
    compressed = replace(variant.compressed, sampling_config=sampling_config)
    with _prefix_errors(origin):
        exporter.check(compressed)
    return replace(variant, compressed=compressed)


def _is_standard(compressed: CompressedModel, draft: Draft) -> bool:
    """Return whether the model's own library can save the loaded variant with no change in its output."""
    return (
        draft.runtime.keeps_torch_weights
        and all(
            feature.preserves_output or isinstance(feature, CustomCode) for feature in compressed.features
        )
        and all(method.preserves_output for method in draft.methods if method.is_replayed)
        and not find_nonstandard_change(compressed, draft)
    )


def _prefix_method_errors(origin: str, index: int, method: Method) -> AbstractContextManager[None]:
    return _prefix_errors(f"{origin}: apply[{index}] ({method.method})")


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{prefix}: {error}") from None
