"""Ablations of a recipe, which isolate the effect of each of its methods."""

from collections.abc import Set

from parefront.results.records import Record
from parefront.results.specs import RecipeSpec


def list_method_names(recipe: RecipeSpec) -> list[str]:
    """Return the distinct method names of `recipe`, in order of first use."""
    return list(dict.fromkeys(method["method"] for method in recipe.get("apply", ())))


def select_methods(recipe: RecipeSpec, method_names: Set[str]) -> RecipeSpec:
    """Return `recipe` with only the entries of `method_names`."""
    return recipe | {"apply": [method for method in recipe["apply"] if method["method"] in method_names]}


def create_ablations(record: Record) -> dict[str, RecipeSpec]:
    """Return by name: the full recipe, the runtime alone, each leave-one-out recipe and each method alone."""
    recipe = record.recipe
    method_names = list_method_names(recipe)
    if not method_names:
        return {}
    leave_one_out_subsets = [[name for name in method_names if name != omitted] for omitted in method_names]
    single_method_subsets = [[name] for name in method_names]
    ablations = {}
    for subset in [method_names, [], *leave_one_out_subsets, *single_method_subsets]:
        label = " + ".join([recipe["runtime"], *subset])
        ablations[f"{record.name}: {label}"] = select_methods(recipe, set(subset))
    return ablations
