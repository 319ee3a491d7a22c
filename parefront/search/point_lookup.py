"""Finding the point of a search space that gives a recipe, which may come from an earlier space."""

from parefront.compress.method import Method
from parefront.recipes.recipe import Recipe
from parefront.search.hyperparameter import Hyperparameter, ParameterValue, Point, encode_value
from parefront.search.method_template import MethodTemplate
from parefront.search.space import SearchSpace
from parefront.search.sweeps import disable_methods


def find_point(space: SearchSpace, recipe: Recipe) -> Point | None:
    """Return a point of `space` whose recipe is `recipe`, or None if none is found."""
    point = disable_methods(space, space.get_default_point())
    if "runtime" in point and space.hyperparameters["runtime"].contains_value(recipe.runtime):
        point["runtime"] = recipe.runtime
    for template in space.method_templates:
        options = (_match_method(template, method) for method in recipe.apply)
        point |= next((option for option in options if option is not None), {})
    return point if space.build_recipe(point).key == recipe.key else None


def _match_method(template: MethodTemplate, method: Method) -> Point | None:
    """Return the values of `template` that give `method`, or None if its constants or its group differ."""
    values = method.model_dump(mode="json")
    if template.group and template.group not in values.get("within", ()):
        return None
    option: Point = {template.name: True} if template.is_optional else {}
    for key, expected in template.entry.items():
        name = f"{template.name}.{key}"
        if name in template.hyperparameters:
            option[name] = _find_value(template.hyperparameters[name], values.get(key))
        elif not _matches_parsed_value(expected, values.get(key)):
            return None
    return option


def _find_value(hyperparameter: Hyperparameter, value: object) -> ParameterValue:
    """Return the encoding of `value`. A value outside the domain gives another, which may be inactive."""
    if hyperparameter.range and hyperparameter.contains_value(value):
        return encode_value(value)
    matches = [
        encode_value(choice) for choice in hyperparameter.choice or () if _matches_parsed_value(choice, value)
    ]
    return (matches or hyperparameter.list_values())[0]


def _matches_parsed_value(written: object, parsed: object) -> bool:
    """Parsing turns one value into a list of one, where a key takes several."""
    return parsed in (written, [written])
