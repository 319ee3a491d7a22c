"""Rough latencies and sizes of many recipes, for a sensitivity analysis."""

import gc
from dataclasses import dataclass

from parefront.core.progress import track_progress
from parefront.data.splits import Split
from parefront.measure.context import MeasurementContext
from parefront.measure.engine_manager import BUILD_SIZE_MULTIPLE
from parefront.measure.memory import BYTES_PER_MB
from parefront.recipes.build import build_variant
from parefront.recipes.recipe import Recipe, RecipeRequest
from parefront.runtimes.engine import Engine


@dataclass(frozen=True)
class RecipeCost:
    relative_latency: float  # Only its ratio to those of the other recipes is meaningful.
    size_mb: float


def measure_recipe_costs(
    context: MeasurementContext, split: Split, recipes: list[Recipe]
) -> list[RecipeCost]:
    """Build each recipe, and return its cost.

    A machine's speed drifts, so each variant is timed in alternation with the previous one if both fit in
    memory, and otherwise with the original.
    """
    keeps_previous = context.engines.has_capacity(BUILD_SIZE_MULTIPLE + 1)
    costs: list[RecipeCost] = []
    open_engines: list[Engine] = []  # The previous variant's, if it is kept, and the current one's.
    try:
        for recipe in track_progress(recipes, "Timing each option"):
            gc.collect()
            request = RecipeRequest("", "study", [recipe])
            open_engines.append(build_variant(context.workload, request, share_storage=True).engine)
            if not keeps_previous:
                costs.append(_measure_cost(context, split, open_engines[0], context.engines.original))
                open_engines.pop().close()
            elif not costs:
                costs.append(_measure_cost(context, split, open_engines[0], reference=None))
            else:
                previous_latency = costs[-1].relative_latency
                costs.append(
                    _measure_cost(context, split, open_engines[1], open_engines[0], previous_latency)
                )
                open_engines.pop(0).close()
    finally:
        for engine in open_engines:
            engine.close()
    return costs


def _measure_cost(
    context: MeasurementContext,
    split: Split,
    engine: Engine,
    reference: Engine | None,
    reference_latency: float = 1,
) -> RecipeCost:
    """Time `engine` against `reference`. With no `reference`, its latency is the unit."""
    context.engines.load_weights(engine)
    target = context.engines.create_timing_target(engine, split)
    if engine.compiles_on_first_call:
        target.call(0)
    relative_latency = reference_latency
    if reference is not None:
        reference_target = context.engines.create_timing_target(reference, split)
        relative_latency *= context.timer.time_pair(target, reference_target)
    return RecipeCost(relative_latency, engine.get_resources().stored_bytes / BYTES_PER_MB)
