"""A recipe that has been built on one model."""

from dataclasses import dataclass

from parefront.compress.compressed_model import CompressedModel
from parefront.models.model import Model
from parefront.models.sampling import SamplingConfig
from parefront.models.workload import Workload
from parefront.recipes.layout import Layout
from parefront.recipes.recipe import Recipe
from parefront.results.changes import Changes
from parefront.runtimes.engine import Engine
from parefront.runtimes.torch_engine import TorchEngine


@dataclass(frozen=True)
class Variant:
    engine: Engine
    recipe: Recipe
    changes: Changes
    notes: list[str]
    layout: Layout
    weights_signature: list[float]
    is_standard: bool  # The model's own library could build it from a config.
    save_error: str  # Why it cannot be saved, or "".
    compressed: CompressedModel | None = None  # Kept for an exporter only, since it holds float weights.

    @property
    def model(self) -> Model:
        """The language model or pipeline, which is called like the original."""
        return self.engine.require(TorchEngine, f"A model object on runtime {self.recipe.runtime}").model


def get_deployed_sampling_config(workload: Workload, variant: Variant) -> SamplingConfig | None:
    """Return how the saved variant samples: as the user's model did, unless the recipe fixes the steps."""
    original_config = workload.original_sampling_config
    if isinstance(variant.engine, TorchEngine):
        config = workload.get_sampling_config(variant.engine.model)
    else:
        config = variant.compressed.sampling_config if variant.compressed else None
    if not (config and original_config) or any(method.fixes_steps for method in variant.recipe.apply):
        return config
    return {**original_config, "arguments": config["arguments"]}
