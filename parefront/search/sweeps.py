"""The points of a search space at which one family of methods acts alone."""

from collections import defaultdict

from parefront.compress import METHODS
from parefront.core.hashing import compute_digest
from parefront.search.hyperparameter import ParameterValue, Point, encode_value
from parefront.search.method_template import MethodTemplate
from parefront.search.space import SearchSpace

_RANGE_FRACTIONS = (0.7, 0.3)  # one for each level of a sweep


def create_sweeps(space: SearchSpace, base_point: Point) -> dict[str, list[Point]]:
    """Return, by family, the points of each of its entries alone at two levels."""
    templates_by_entry: dict[int, list[MethodTemplate]] = defaultdict(list)
    for template in space.method_templates:
        templates_by_entry[template.entry_index].append(template)
    disabled_point = disable_methods(space, base_point)

    points_by_family: dict[str, dict[str, Point]] = defaultdict(dict)  # by the digest of the active values
    for templates in templates_by_entry.values():
        for level in range(len(_RANGE_FRACTIONS)):
            point = disabled_point | _enable_entry(templates, level)
            families = {METHODS[entry["method"]].family for entry in space.get_entries(point)}
            if len(families) == 1:
                key = compute_digest(space.get_active_values(point))
                points_by_family[families.pop()].setdefault(key, point)
    return {family: list(points.values()) for family, points in points_by_family.items()}


def disable_methods(space: SearchSpace, base_point: Point) -> Point:
    """Return `base_point` with every method disabled that has an option for it."""
    point = dict(base_point)
    for template in space.method_templates:
        for option in space.list_options(template):
            if not space.get_effective_method(template, option, base_point):
                point |= option
                break
    return point


def _enable_entry(templates: list[MethodTemplate], level: int) -> Point:
    """Return the values that meet the condition of one entry's `templates`, and set them to `level`."""
    point = {name: encode_value(values[0]) for name, values in templates[0].when.items()}
    # Where each group has only one setting, the second level applies it to every second group.
    has_one_setting = _get_level_values(templates[0], 0) == _get_level_values(templates[0], 1)
    for template in templates[:: 2 if level and has_one_setting else 1]:
        point |= _get_level_values(template, level)
    return point


def _get_level_values(template: MethodTemplate, level: int) -> Point:
    return {name: _get_level_value(template, name, level) for name in template.hyperparameters}


def _get_level_value(template: MethodTemplate, name: str, level: int) -> ParameterValue:
    if name == template.name:  # the switch of an optional entry
        return True
    hyperparameter = template.hyperparameters[name]
    # In a narrow range of integers, both fractions round to one value.
    values = [value for value in hyperparameter.list_values((*_RANGE_FRACTIONS, 0, 1)) if value != "none"]
    return values[min(level, len(values) - 1)] if values else "none"
