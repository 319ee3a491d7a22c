"""The front that the sensitivity map predicts: which groups of modules to compress first."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import TypeGuard

import moocore
import numpy as np

from parefront.core.hashing import compute_digest
from parefront.measure.plan import SensitivityProbe
from parefront.results.records import SensitivityEffect
from parefront.results.specs import MethodSpec
from parefront.search.hyperparameter import Point
from parefront.search.method_template import MethodTemplate
from parefront.search.space import SearchSpace

_MISMATCH_DISTANCE = 1e9  # between two values that are not numbers of one type


@dataclass(frozen=True)
class Prediction:
    loss: float
    gains_by_method: dict[str, float]

    @property
    def gain(self) -> float:
        return sum(self.gains_by_method.values())


@dataclass(frozen=True)
class _Option:
    """One setting of one group, with its measured effect."""

    values: Point
    method_key: str | None  # equal for one setting in every group; None if it compresses nothing
    loss: float = 0
    gain: float = 0


class Knapsack:
    """A multiple-choice knapsack over the groups of modules.

    Losses and gains are assumed to add up over the groups. The surrogate learns how far that holds.
    """

    def __init__(
        self,
        space: SearchSpace,
        effects: list[SensitivityEffect],
        gain_is_size: bool,
        negligible_loss: float = 1e-3,
    ) -> None:
        """The gain is the size saved with `gain_is_size` or if no effect saves time, and otherwise the time.

        Losses well below `negligible_loss` count as equal.
        """
        self._negligible_loss = negligible_loss
        gain_is_size = gain_is_size or not any(effect.latency_saving > 0 for effect in effects)
        effects_by_key = {(compute_digest(effect.option), effect.group): effect for effect in effects}
        self._group_options: list[list[_Option]] = []
        for template in space.method_templates:
            options = list(_iterate_options(space, template, effects_by_key, gain_is_size))
            if options:
                self._group_options.append(options)
        method_keys = (option.method_key for options in self._group_options for option in options)
        self.method_keys = [key for key in dict.fromkeys(method_keys) if key]

    def compute_greedy_front(self, loss_weights: Mapping[str, float] | None = None) -> list[Point]:
        """Return the points from the minimum loss to the maximum gain, which change one group at a time.

        `loss_weights` scales the losses of each method, by its key.
        """

        def get_loss(option: _Option) -> float:
            if loss_weights and option.method_key:
                return option.loss * loss_weights[option.method_key]
            return option.loss

        first_point: Point = {}
        upgrades: list[tuple[float, Point]] = []  # the loss per unit of gain, and the new values
        for options in self._group_options:
            current = min(options, key=lambda option: (get_loss(option), -option.gain))
            first_point |= current.values
            while candidates := [option for option in options if option.gain > current.gain]:
                slopes = [
                    (get_loss(option) - get_loss(current)) / (option.gain - current.gain)
                    for option in candidates
                ]
                min_slope = min(slopes)
                current = candidates[slopes.index(min_slope)]
                upgrades.append((min_slope, current.values))
        front = [first_point]
        for _, values in sorted(upgrades, key=itemgetter(0)):
            front.append(front[-1] | values)
        return front

    def find_point_at_strength(self, strength: float) -> Point:
        """Return the first point of the greedy front with the fraction `strength` of its range of gains."""
        front = self.compute_greedy_front()
        min_gain = self.predict_effect(front[0]).gain
        max_gain = self.predict_effect(front[-1]).gain
        required_gain = min_gain + strength * (max_gain - min_gain) - 1e-12
        return next((point for point in front if self.predict_effect(point).gain >= required_gain), front[-1])

    def select_front_points(self, count: int) -> list[Point]:
        """Return `count` points of the greedy front, each adding the most hypervolume to those before it."""
        front = self.compute_greedy_front()
        predictions = [self.predict_effect(point) for point in front]
        losses = np.array([prediction.loss for prediction in predictions])
        gains = np.array([prediction.gain for prediction in predictions])
        costs = np.stack([np.log(losses + self._negligible_loss), -gains], axis=1)
        reference_point = costs.max(0) + np.array([1, 1e-9])
        indices: list[int] = []
        for _ in range(count):
            volumes = [
                moocore.hypervolume(np.vstack([costs[indices], cost]), ref=reference_point) for cost in costs
            ]
            indices.append(int(np.argmax(volumes)))
        return [front[index] for index in indices]

    def create_uniform_point(self, method_key: str | None) -> Point:
        """Return the values that apply `method_key` to every group that offers it, and nothing elsewhere."""
        point: Point = {}
        for options in self._group_options:
            selected = min(
                options, key=lambda option: (option.method_key != method_key, option.method_key is not None)
            )
            point |= selected.values
        return point

    def predict_effect(self, point: Point) -> Prediction:
        """Sum the effects of the groups that `point` sets, each at the option nearest to its values."""
        loss = 0.0
        gains_by_method = dict.fromkeys(self.method_keys, 0.0)
        for options in self._group_options:
            if point.keys().isdisjoint(options[0].values):
                continue
            nearest = min(options, key=lambda option: _compute_distance(option.values, point))
            loss += nearest.loss
            if nearest.method_key:
                gains_by_method[nearest.method_key] += nearest.gain
        return Prediction(loss, gains_by_method)


def create_probes(space: SearchSpace) -> list[SensitivityProbe]:
    """Return a probe for each per-group method in `space`, with the groups that offer it."""
    methods_by_key: dict[str, MethodSpec] = {}
    groups_by_key: dict[str, list[str]] = defaultdict(list)
    for template in space.method_templates:
        if not template.group:
            continue
        for values in space.list_options(template):
            if method := space.get_effective_method(template, values):
                method_key = compute_digest(method)
                methods_by_key[method_key] = method
                groups_by_key[method_key].append(template.group)
    return [SensitivityProbe(method, groups_by_key[key]) for key, method in methods_by_key.items()]


def _iterate_options(
    space: SearchSpace,
    template: MethodTemplate,
    effects_by_key: Mapping[tuple[str, str], SensitivityEffect],
    gain_is_size: bool,
) -> Iterator[_Option]:
    """Yield the options of a per-group `template` that compress nothing or have a measured effect."""
    if not template.group:
        return
    for values in space.list_options(template):
        method = space.get_effective_method(template, values)
        if not method:
            yield _Option(values, method_key=None)
            continue
        method_key = compute_digest(method)
        if effect := effects_by_key.get((method_key, template.group)):
            yield _Option(
                values, method_key, effect.loss, effect.saved_mb if gain_is_size else effect.latency_saving
            )


def _compute_distance(option_values: Point, point: Point) -> float:
    distance = 0.0
    for name, option_value in option_values.items():
        value = point.get(name, option_value)
        if value == option_value:
            continue
        if type(value) is type(option_value) and _is_number(value) and _is_number(option_value):
            distance += abs(option_value - value)
        else:
            distance += _MISMATCH_DISTANCE
    return distance


def _is_number(value: object) -> TypeGuard[float]:
    return type(value) in (int, float)  # not bool
