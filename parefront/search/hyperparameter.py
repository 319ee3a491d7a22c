"""One searchable value of a recipe: a choice or a range."""

import math
import random
from collections.abc import Mapping
from typing import Self

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import Field, StrictInt, model_validator

from parefront.core.schema import OneOrMore, Schema

type ParameterValue = str | int | float | None  # as Optuna stores it
type Point = dict[str, ParameterValue]  # by hyperparameter name
type ReadOnlyPoint = Mapping[str, ParameterValue]

_MAX_CHOICE_COUNT = 200


class Hyperparameter(Schema):
    """A choice among values, or a range of numbers. With `when`, it applies only for those other values."""

    choice: list[object] | None = Field(None, max_length=_MAX_CHOICE_COUNT)
    range: tuple[StrictInt, StrictInt] | tuple[float, float] | None = None
    log: bool = False
    when: dict[str, OneOrMore[object]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_domain(self) -> Self:
        if bool(self.choice) == bool(self.range):
            raise ValueError("a hyperparameter is either {choice: [a, b]} or {range: [low, high]}.")
        if self.range:
            low, high = self.range
            if low > high:
                raise ValueError(f"range=[{low}, {high}] is descending. Write it from low to high.")
            if self.log and low <= 0:
                raise ValueError(f"range=[{low}, {high}] has log=true, so its lower bound must be above 0.")
        return self

    @property
    def distribution(self) -> BaseDistribution:
        if not self.range:
            return CategoricalDistribution(list(dict.fromkeys(self.list_values())))
        low, high = self.range
        if isinstance(low, int):
            return IntDistribution(low, int(high), log=self.log)
        return FloatDistribution(low, high, log=self.log)

    def suggest_value(self, trial: optuna.Trial, name: str) -> ParameterValue:
        """Return the value that the sampler of `trial` suggests, and record it as the parameter `name`."""
        if not self.range:
            return trial.suggest_categorical(name, list(dict.fromkeys(self.list_values())))
        low, high = self.range
        if isinstance(low, int):
            return trial.suggest_int(name, low, int(high), log=self.log)
        return trial.suggest_float(name, low, high, log=self.log)

    def sample_value(self, rng: random.Random) -> ParameterValue:
        if self.choice:
            return rng.choice(self.list_values())
        return self.interpolate_value(rng.random())

    def list_values(self, fractions: tuple[float, ...] = (0, 0.5, 1)) -> list[ParameterValue]:
        """Return every choice, or the distinct values at `fractions` of the range."""
        if self.choice:
            return [encode_value(value) for value in self.choice]
        return list(dict.fromkeys(self.interpolate_value(fraction) for fraction in fractions))

    def interpolate_value(self, fraction: float) -> ParameterValue:
        """Return the value at `fraction` of the range, on a logarithmic scale with `log`."""
        assert self.range
        low, high = self.range
        if self.log:
            return self.normalize_value(low * (high / low) ** fraction)
        return self.normalize_value(low + (high - low) * fraction)

    def compute_fraction(self, value: ParameterValue) -> float:
        """Return the position of `value` in the range, from 0 to 1: the inverse of `interpolate_value`."""
        assert self.range and isinstance(value, int | float)
        low, high = self.range
        if self.log:
            low, value, high = math.log(low), math.log(value), math.log(high)
        return (value - low) / (high - low or 1)

    def normalize_value(self, value: object) -> ParameterValue:
        """Encode a choice, or round a number to an integer or to two significant digits within the range.

        Rounding keeps recipes readable, and turns near-duplicates into duplicates.
        """
        if not self.range:
            return encode_value(value)
        assert isinstance(value, int | float)
        low, high = self.range
        rounded = round(value) if isinstance(low, int) else float(f"{value:.2g}")
        return min(max(rounded, low), high)

    def decode_value(self, encoded_value: ParameterValue) -> object:
        """Return the recipe's value for `encoded_value`: the inverse of `encode_value`."""
        if not self.choice:
            return encoded_value
        return next(value for value in self.choice if encode_value(value) == encoded_value)

    def contains_value(self, value: object) -> bool:
        if self.range:
            return isinstance(value, int | float) and self.range[0] <= value <= self.range[1]
        return value in (self.choice or ())


def encode_value(value: object) -> ParameterValue:
    """Return `value` in a type that Optuna can store: a list becomes its string."""
    return value if isinstance(value, str | float | int | None) else str(value)


def parse_hyperparameters(mapping: Mapping[str, object], prefix: str) -> dict[str, Hyperparameter]:
    """Return the hyperparameters among the values of `mapping`, each named `prefix` plus its key."""
    return {
        f"{prefix}{key}": Hyperparameter.parse(value, f"recipe: {prefix}{key}")
        for key, value in mapping.items()
        if isinstance(value, dict)
    }
