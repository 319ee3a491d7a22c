"""Estimates of means, with 95% confidence intervals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, stdtrit

type Bounds = tuple[float, float]

PROPORTION: Bounds = (0, 1)
_LOWER_PROBABILITY = 0.025
_UPPER_PROBABILITY = 0.975
_CONFIDENCE_Z_SCORE = 1.96  # Two-sided, 95%.
_POWER_Z_SCORE = 0.84  # 80%.


@dataclass(frozen=True)
class Estimate:
    """A value, optionally with its 95% confidence interval and its number of observations."""

    value: float
    low: float | None = None
    high: float | None = None
    n: int | None = None

    @property
    def span(self) -> tuple[float, float]:
        """The smallest range that contains the interval, if there is one, and the value."""
        low = self.value if self.low is None else self.low
        high = self.value if self.high is None else self.high
        return min(low, self.value), max(high, self.value)

    def map(self, function: Callable[[float], float]) -> Estimate:
        """Apply the monotonic `function` to the value and to both ends of the interval."""
        if self.low is None or self.high is None:
            return Estimate(function(self.value), n=self.n)
        low, high = sorted([function(self.low), function(self.high)])
        return Estimate(function(self.value), low, high, self.n)

    def contains(self, value: float) -> bool:
        """Return whether there is an interval and it contains `value`."""
        return self.low is not None and self.high is not None and self.low <= value <= self.high


def estimate_geometric_mean(ratios: Sequence[float]) -> Estimate:
    """Return the geometric mean, with an interval that keeps its coverage under sequential stopping.

    Stopping on a small variance favours samples that underestimate it. Student's interval for two
    observations fewer compensates for that (after Starr 1966, Simons 1968).
    """
    count = len(ratios)
    logarithms = np.log(ratios)
    mean = float(logarithms.mean())
    if count < 3:
        return Estimate(math.exp(mean), n=count)
    critical_value = stdtrit(max(count - 3, 2), _UPPER_PROBABILITY)
    half_width = float(critical_value * logarithms.std(ddof=1)) / math.sqrt(max(count - 2, 2))
    return Estimate(mean, mean - half_width, mean + half_width, count).map(math.exp)


def estimate_mean(scores: Sequence[float], bounds: Bounds | None = None) -> Estimate:
    """Return the mean, with an interval that allows for one unobserved extreme score (after Gaffke 2005).

    That score lies at `bounds`, if they are known. For binary scores this gives the exact Clopper-Pearson
    interval. Otherwise the score is extrapolated from the tails.
    """
    count = len(scores)
    values = np.asarray(scores, dtype=float)
    mean = float(np.clip(values.mean(), values.min(), values.max()))
    bounds = bounds or infer_bounds(values)
    min_score, max_score = bounds or _extrapolate_tails(values)
    low = _compute_bootstrap_quantile(values, min_score, _LOWER_PROBABILITY)
    high = _compute_bootstrap_quantile(values, max_score, _UPPER_PROBABILITY)
    if bounds:
        return Estimate(mean, low, high, count)
    # With very few samples, Student's interval is the wider one.
    half_width = float(stdtrit(count - 1, _UPPER_PROBABILITY) * values.std(ddof=1)) / math.sqrt(count)
    floor = 0 if values.min() >= 0 else -math.inf
    return Estimate(mean, max(min(low, mean - half_width), floor), max(high, mean + half_width), count)


def infer_bounds(scores: Sequence[float] | np.ndarray) -> Bounds | None:
    """Return bounds for binary or constant scores, whose variance does not predict unobserved scores."""
    values = np.asarray(scores, dtype=float)
    min_score = float(values.min())
    max_score = float(values.max())
    if np.isin(values, PROPORTION).all() or 0 <= min_score == max_score <= 1:
        return PROPORTION
    if min_score == max_score:
        return min_score - abs(min_score), max_score + abs(max_score)
    return None


def estimate_required_samples(differences: Sequence[float]) -> int | None:
    """Return the sample count that detects the mean of `differences` with 80% power, or None if that is 0."""
    mean = np.mean(differences)
    standard_deviation = np.std(differences, ddof=1)
    if abs(mean) > 1e-9 * standard_deviation:
        return math.ceil(((_CONFIDENCE_Z_SCORE + _POWER_Z_SCORE) * standard_deviation / mean) ** 2)
    return None


def _extrapolate_tails(values: np.ndarray) -> Bounds:
    """Return bounds beyond the extremes, because a small sample of a skewed score usually lacks its tail."""
    factor = 1.15 + 8 / len(values)  # Calibrated by simulation.
    mean = values.mean()
    extremes = np.array([values.min(), values.max()])
    if extremes[0] >= 0:
        min_score, max_score = mean * (extremes / mean) ** factor
    else:
        min_score, max_score = mean + (extremes - mean) * factor
    return float(min_score), float(max_score)


def _compute_bootstrap_quantile(values: np.ndarray, outlier: float, probability: float) -> float:
    """Return a quantile of the Bayesian bootstrap's mean of `values` and `outlier`, from a fitted beta."""
    points = np.append(values, outlier)
    min_value = points.min()
    value_range = np.ptp(points)
    if not value_range:
        return float(min_value)
    normalized = (points - min_value) / value_range
    mean = normalized.mean()
    variance = normalized.var() / (len(points) + 1)
    concentration = mean * (1 - mean) / variance - 1
    quantile = betaincinv(mean * concentration, (1 - mean) * concentration, probability)
    return float(min_value + value_range * quantile)
