"""The steps that building a variant and loading a saved one share."""

from pathlib import Path

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.draft import Draft
from parefront.compress.method import Method
from parefront.recipes.recipe import Recipe
from parefront.runtimes.engine import Engine
from parefront.runtimes.runtime import Runtime
from parefront.runtimes.torch_runtime import TorchRuntime


def list_methods(recipe: Recipe, *, after_loading: bool) -> list[tuple[int, Method]]:
    """Return the methods that run before or after the runtime loads the model, in order, with indices."""
    entries = sorted(enumerate(recipe.apply), key=lambda entry: entry[1].phase)
    return [(index, method) for index, method in entries if method.phase.is_after_loading == after_loading]


def load_engine(
    runtime: Runtime,
    compressed: CompressedModel,
    draft: Draft,
    saved_directory: Path | None = None,
    preserve_compressed: bool = False,
) -> Engine:
    """Load `compressed`, the frozen `draft`, which continues on the engine's model if there is one.

    A `TorchRuntime` lowers the draft's own model, after which `compressed` is invalid. That frees each float
    weight as it is replaced, and keeps users' hooks on the modules that run. With `preserve_compressed`,
    it lowers a copy.
    """
    if isinstance(runtime, TorchRuntime):
        instance = compressed.instantiate() if preserve_compressed else draft
        engine: Engine = runtime.load_instance(compressed, instance, saved_directory)
        draft.switch_to(instance)
    else:
        engine = runtime.load(compressed)
    for name, reason in engine.load_report.skipped_layers.items():
        del draft.quantization.schemes[name]
        draft.skipped[name] = reason
    draft.edited |= engine.load_report.tied_embeddings
    return engine
