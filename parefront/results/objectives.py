"""Requirements, objectives and the Pareto front.

An `objectives` mapping gives, for each metric name, whether the metric is maximized.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import moocore
import numpy as np

from parefront.core.errors import InputError, list_supported, suggest_nearest
from parefront.results.metrics import METRICS, get_metric
from parefront.results.statistics import Estimate

MAX_OBJECTIVES = 255  # moocore's limit.
_REQUIREMENT_PATTERN = re.compile(
    r"\s*(?P<metric>[^<>=]+?)\s*(?P<operator>[<>]=?)\s*(?P<limit>[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)\s*",
    re.IGNORECASE,
)

MetricEstimates = Mapping[str, Estimate]


@dataclass(frozen=True)
class Requirement:
    """A bound on a metric, such as kl<=0.01."""

    metric: str
    operator: str  # <, <=, > or >=.
    limit: float

    @classmethod
    def parse(cls, text: str) -> Requirement:
        match = _REQUIREMENT_PATTERN.fullmatch(text)
        if not match:
            raise InputError(
                f'"{text}" is not a valid requirement. '
                "Write it as in 'kl<=0.01' or 'speedup>=3', in quotes."
            )
        return cls(match["metric"], match["operator"], float(match["limit"]))

    def __str__(self) -> str:
        short_limit = f"{self.limit:g}"
        exact_limit = short_limit if float(short_limit) == self.limit else repr(self.limit)
        return f"{self.metric}{self.operator}{exact_limit}"

    @property
    def is_upper_bound(self) -> bool:
        return "<" in self.operator

    def get_confidence_bound(self, estimates: MetricEstimates) -> float | None:
        """Return the end of the metric's interval that is closest to a violation, or None if it is absent."""
        if self.metric not in estimates:
            return None
        estimate = estimates[self.metric]
        bound = estimate.high if self.is_upper_bound else estimate.low
        return estimate.value if bound is None else bound

    def compute_violation(self, estimates: MetricEstimates) -> float:
        """Return the excess as a fraction of `limit`: 0 if satisfied, infinity if the metric is absent."""
        bound = self.get_confidence_bound(estimates)
        if bound is None:
            return math.inf
        excess = bound - self.limit if self.is_upper_bound else self.limit - bound
        if excess < 0 or (excess == 0 and "=" in self.operator):
            return 0
        return max(excess / (abs(self.limit) or 1), 1e-12)


def resolve_metric_name(name: str, known_names: Collection[str], origin: str, noun: str = "metric") -> str:
    """Return the known name that equals `name`, ignoring case. Raise InputError, which cites `origin`."""
    names_by_key = {known_name.lower(): known_name for known_name in known_names}
    key = name.strip().lower()
    if key not in names_by_key:
        hint = suggest_nearest(name, known_names) or list_supported(name, list(known_names)[:30])
        raise InputError(f'{origin}: there is no {noun} "{name}" here. {hint}')
    return names_by_key[key]


def get_default_objectives(metric_names: Iterable[str], speed_metric: str = "latency_s") -> list[str]:
    """Return `speed_metric` and the first quality metric in `metric_names`, if there is one.

    A metric with a default tolerance comes first: kl for a language model, and dino for images.
    """
    quality_metrics = [name for name in metric_names if get_metric(name).is_quality]
    quality_metrics.sort(key=lambda name: get_metric(name).default_tolerance is None)
    return [speed_metric, *quality_metrics[:1]]


def scale_metric(name: str, value: float) -> float:
    """Map `value` to a scale where equal differences matter equally: logarithmic for times, sizes and KL."""
    metric = get_metric(name)
    if metric.negligible_threshold:
        if metric.maximize:
            return min(value, metric.negligible_threshold)
        return math.log(max(value, 0) + metric.negligible_threshold)
    return value if metric.is_quality else math.log(max(value, 1e-9))


def get_cost_vector(values: Mapping[str, float], objectives: Mapping[str, bool]) -> list[float]:
    """Return the scaled value of each objective, negated where necessary so that lower is better."""
    return [
        scale_metric(name, values[name]) * (-1 if maximize else 1) for name, maximize in objectives.items()
    ]


def get_point_estimates(estimates: MetricEstimates) -> dict[str, float]:
    return {name: estimate.value for name, estimate in estimates.items()}


def meets_requirements(estimates: MetricEstimates, requirements: Iterable[Requirement]) -> bool:
    return not any(requirement.compute_violation(estimates) for requirement in requirements)


def is_feasibility_settled(estimates: MetricEstimates, requirements: Sequence[Requirement]) -> bool:
    """Return whether the intervals lie wholly within all `requirements`, or wholly outside one of them."""
    violations = [
        [limit.compute_violation({limit.metric: Estimate(bound)}) for bound in estimates[limit.metric].span]
        for limit in requirements
        if limit.metric in estimates
    ]
    return bool(violations) and (any(map(all, violations)) or not any(map(any, violations)))


def get_degradation_limits(
    metric_names: Collection[str], requirements: Sequence[Requirement]
) -> list[Requirement]:
    """Return the degraded threshold of each metric that `requirements` does not bound.

    A variant with unusable output is often the fastest one, so quality always needs a bound.
    """
    bounded_names = {requirement.metric for requirement in requirements}
    return [
        Requirement(name, ">=" if metric.maximize else "<=", metric.degraded_threshold)
        for name, metric in METRICS.items()
        if metric.degraded_threshold is not None and name in metric_names and name not in bounded_names
    ]


def is_degraded(estimates: MetricEstimates, requirements: Sequence[Requirement]) -> bool:
    """Return whether a metric that `requirements` does not bound is beyond its degraded threshold."""
    return any(
        METRICS[limit.metric].is_degraded(estimates[limit.metric].value)
        for limit in get_degradation_limits(estimates, requirements)
    )


def is_significantly_dominant(
    point: MetricEstimates, other_point: MetricEstimates, objectives: Mapping[str, bool]
) -> bool:
    """Return whether `point` is worse in no objective, and better in one with disjoint intervals."""
    pairs = [
        (point[name], other_point[name]) if maximize else (other_point[name], point[name])
        for name, maximize in objectives.items()
    ]
    is_never_worse = all(higher.value >= lower.value for higher, lower in pairs)
    return is_never_worse and any(higher.span[0] > lower.span[1] for higher, lower in pairs)


def get_pareto_mask(points: Sequence[MetricEstimates], objectives: Mapping[str, bool]) -> list[bool]:
    """Return whether each point is on the front. Ties are included, and incomplete points excluded."""
    if len(objectives) > MAX_OBJECTIVES:
        raise InputError(
            f"There are {len(objectives)} objectives, and the limit is {MAX_OBJECTIVES}. "
            "Select fewer with --maximize and --minimize."
        )
    complete_indices = [
        index for index, point in enumerate(points) if all(name in point for name in objectives)
    ]
    if not complete_indices or not objectives:
        return [False] * len(points)
    values = np.array(
        [[points[index][name].value for name in objectives] for index in complete_indices], dtype=float
    )
    mask = moocore.is_nondominated(values, maximise=list(objectives.values()), keep_weakly=True)
    front_indices = {index for index, is_on_front in zip(complete_indices, mask, strict=True) if is_on_front}
    return [index in front_indices for index in range(len(points))]
