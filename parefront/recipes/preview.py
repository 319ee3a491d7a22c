"""What a recipe would do to a model, and which methods apply to it, with nothing built."""

from parefront.compress import METHODS
from parefront.core.errors import InputError
from parefront.models.workload import Workload
from parefront.recipes.build import create_checked_draft, select_supported_recipe
from parefront.recipes.recipe import Recipe, RecipeRequest
from parefront.runtimes.registry import RUNTIMES


def preview_recipe(workload: Workload, request: RecipeRequest) -> list[dict[str, str]]:
    """Return one table row for each module that each method may change."""
    recipe = select_supported_recipe(workload, request)
    draft = create_checked_draft(workload, recipe, request.origin)
    rows = []
    for method in recipe.apply:
        effects = method.describe_targets(draft) or {"": "applies to the whole model"}
        shared_cells = {"recipe": request.name, "runtime": recipe.runtime, "method": method.method}
        rows += [shared_cells | {"module": name, "effect": effect} for name, effect in effects.items()]
    return rows


def list_applicable_methods(workload: Workload) -> list[dict[str, str]]:
    """Return one table row for each method: the runtimes that accept its example, or why none does."""
    rows = []
    for name, method in METHODS.items():
        if method.requires and not workload.find(method.requires):
            continue
        entries = [*method.example_prerequisites, {"method": name, **method.example}]
        runtimes, reasons = [], []
        for runtime in RUNTIMES:
            try:
                create_checked_draft(
                    workload, Recipe.parse({"runtime": runtime, "apply": entries}, "recipe"), ""
                )
                runtimes.append(runtime)
            except InputError as error:
                reasons.append(str(error).split(": ", 2)[-1])
        rows.append(
            {"method": name, "runtimes": ", ".join(runtimes), "why not": "" if runtimes else reasons[0]}
        )
    return rows
