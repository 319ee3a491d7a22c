"""The points that a search tries first: those of the study, and those of the predicted front."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from parefront.core.errors import InputError, suggest_nearest
from parefront.search.hyperparameter import Point
from parefront.search.knapsack import Knapsack
from parefront.search.space import SearchSpace

type StartEntry = Mapping[str, object]  # an item of a study's `start`: values by name or glob, and "strength"

_PREDICTED_POINT_COUNT = 4
_RANGE_FRACTIONS = (0.5, 0.2, 0.8)


def parse_start_entry(space: SearchSpace, entry: StartEntry) -> Point:
    """Return the values that `entry` sets. A key may be a glob, which sets many groups at once."""
    point = {}
    for pattern, value in entry.items():
        names = [name for name in space.hyperparameters if name == pattern or fnmatchcase(name, pattern)]
        if not names and pattern != "strength":
            suggestion = suggest_nearest(pattern, space.hyperparameters)
            raise InputError(f'start: the study has no hyperparameter "{pattern}". {suggestion}')
        for name in names:
            hyperparameter = space.hyperparameters[name]
            if not hyperparameter.contains_value(value):
                key = "range" if hyperparameter.range else "choice"
                domain = list(hyperparameter.range or hyperparameter.choice or ())
                raise InputError(f"start: {name}={value} is outside the study's {key} {domain}.")
            point[name] = hyperparameter.normalize_value(value)
    return point


def get_base_point(space: SearchSpace, entries: Sequence[StartEntry]) -> Point:
    """Return the point around which the sensitivity map and the sweeps are made."""
    point = space.get_default_point()
    if entries:
        point |= parse_start_entry(space, entries[0])
    return point


def create_start_points(space: SearchSpace, knapsack: Knapsack, entries: Sequence[StartEntry]) -> list[Point]:
    """Return the points of `entries`, and then the predicted ones unless an entry sets "strength"."""
    base_point = get_base_point(space, entries)
    points = [
        base_point | _get_strength_values(knapsack, entry.get("strength")) | parse_start_entry(space, entry)
        for entry in entries
    ]
    if knapsack.method_keys and not any("strength" in entry for entry in entries):
        points += _create_predicted_points(space, knapsack, base_point)
    return points


def _get_strength_values(knapsack: Knapsack, strength: object) -> Point:
    if strength is None:
        return {}
    if not (isinstance(strength, int | float) and 0 <= strength <= 1):
        raise InputError(f"start: strength={strength} must be a fraction of the predicted gain, from 0 to 1.")
    return knapsack.find_point_at_strength(strength)


def _create_predicted_points(space: SearchSpace, knapsack: Knapsack, base_point: Point) -> list[Point]:
    """Return the predicted knee, the knee along the global ranges, more of that front, and uniform points."""
    knee, *front_points = (
        base_point | values for values in knapsack.select_front_points(_PREDICTED_POINT_COUNT)
    )
    range_names = [name for name in space.global_names if space.hyperparameters[name].range]
    shifted_knees = [
        knee | {name: space.hyperparameters[name].interpolate_value(fraction) for name in range_names}
        for fraction in _RANGE_FRACTIONS
    ]
    uniform_points = [base_point | knapsack.create_uniform_point(key) for key in knapsack.method_keys]
    return [knee, *shifted_knees, *front_points, *uniform_points]
