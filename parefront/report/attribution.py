"""The effect of each compression: alone at increasing strength, and as one method of a recipe."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from parefront.results import summary
from parefront.results.ablation import list_method_names, select_methods
from parefront.results.metrics import get_metric
from parefront.results.records import ORIGINAL, Record

# For each measured subset of a recipe's methods: the logarithm of its speed-up, and its loss.
type SubsetEffects = dict[frozenset[str], np.ndarray]

# Both are fractions of the effect of the complete recipe.
_MIN_REPORTED_INTERACTION = 0.15
_MIN_REPORTED_RESIDUAL = 0.005
_LOG_TIMING_NOISE = math.log(1.35)  # Of an interaction, which combines four short timings.


@dataclass(frozen=True)
class CurvePoint:
    name: str
    speedup: float
    quality: float


@dataclass(frozen=True)
class FamilyCurve:
    """The variants of one compression family, from the original to the largest change in quality."""

    family: str
    methods: str
    points: list[CurvePoint]


@dataclass(frozen=True)
class Attribution:
    """The contribution of each method to a variant. The field names are the keys of "shares" in --json."""

    variant: str
    metric: str
    parts: dict[str, tuple[float, float]]  # the fractions of the log speed-up and of the loss
    interactions: list[str]

    def __str__(self) -> str:
        parts = ", ".join(
            f"{name} {speedup:z.0%} and {loss:z.0%}" for name, (speedup, loss) in self.parts.items()
        )
        return " ".join([f"Attribution of {self.variant}'s speed-up and loss: {parts}.", *self.interactions])


def remove_rounding_loss(metric: str, value: float) -> float:
    """Return the original's score in `metric` if `value` is lossless, and otherwise `value`."""
    properties = get_metric(metric)
    if properties.reference_value is not None and properties.is_lossless(value):
        return properties.reference_value
    return value


def compute_family_curves(records: Sequence[Record], metric: str) -> list[FamilyCurve]:
    """Return the curves of the recipes that use one family alone. A finalist contributes its trial."""
    original = next(
        (record for record in records if record.name == ORIGINAL and metric in record.scores), None
    )
    if original is None:
        return []
    points: dict[tuple[str, str], list[CurvePoint]] = defaultdict(list)
    for record in records:
        if record.status == "failed" or not record.recipe:
            continue
        trial = record.trial_record or record
        families = set(trial.changes.families) or {"runtime"}
        if len(families) == 1 and trial.timing and metric in trial.scores:
            methods = " + ".join([trial.recipe["runtime"], *list_method_names(trial.recipe)])
            speedup = summary.estimate_speedup(trial.timing).value
            points[families.pop(), methods].append(
                CurvePoint(trial.name, speedup, _estimate_quality(trial, metric))
            )
    origin = CurvePoint(ORIGINAL, 1.0, _estimate_quality(original, metric))
    return [
        FamilyCurve(
            *key, [origin, *sorted(points[key], key=lambda point: abs(point.quality - origin.quality))]
        )
        for key in sorted(points)
    ]


def compute_attribution(variant: Record, records: Sequence[Record], metric: str) -> Attribution | None:
    """Return the Shapley values of the methods of `variant`, over its ablations in `records`.

    With up to three methods, every subset is an ablation. Return None unless both the runtime alone and the
    complete recipe were measured.
    """
    methods = list_method_names(variant.recipe)
    ablations = _find_ablations(variant, records, metric)
    if not methods or not {frozenset(), frozenset(methods)} <= ablations.keys():
        return None
    sample_count = min(len(record.scores[metric].values) for record in ablations.values())
    effects = {subset: _compute_effect(record, metric, sample_count) for subset, record in ablations.items()}
    contributions = {f"runtime {variant.recipe['runtime']}": effects[frozenset()]}
    for method in methods:
        if (shapley_value := _compute_shapley_value(method, effects)) is not None:
            contributions[method] = shapley_value
    total = effects[frozenset(methods)]
    divisor = np.where(abs(total) > 1e-12, total, np.inf)
    residual = total - sum(contributions.values())
    if abs(residual / divisor).max() > _MIN_REPORTED_RESIDUAL:
        unmeasured_methods = [method for method in methods if method not in contributions]
        label = f"not measured ({', '.join(unmeasured_methods)})" if unmeasured_methods else "unexplained"
        contributions[label] = residual
    fractions = {
        name: (float(log_speedup / divisor[0]), float(loss / divisor[1]))
        for name, (log_speedup, loss) in contributions.items()
    }
    interactions = list(_describe_interactions(methods, effects, abs(divisor)))
    return Attribution(variant.name, metric, fractions, interactions)


def _find_ablations(variant: Record, records: Sequence[Record], metric: str) -> dict[frozenset[str], Record]:
    """Return the measurements, on the search split, of each subset of the methods of `variant`."""
    ablations = {}
    for record in records:
        trial = record.trial_record or record
        if (
            trial.split != "search"
            or trial.status == "failed"
            or not trial.timing
            or metric not in trial.scores
        ):
            continue
        subset = frozenset(list_method_names(trial.recipe))
        if trial.recipe == select_methods(variant.recipe, subset) and record.conditions == variant.conditions:
            ablations[subset] = trial
    return ablations


def _compute_shapley_value(method: str, effects: SubsetEffects) -> np.ndarray | None:
    """Return the mean marginal effect of `method`, with equal weight for each measured subset size."""
    marginals_by_size = defaultdict(list)
    for subset, effect in effects.items():
        if method not in subset and subset | {method} in effects:
            marginals_by_size[len(subset)].append(effects[subset | {method}] - effect)
    if not marginals_by_size:
        return None
    return np.asarray(
        np.mean([np.mean(marginals, axis=0) for marginals in marginals_by_size.values()], axis=0)
    )


def _describe_interactions(
    methods: Sequence[str], effects: SubsetEffects, divisor: np.ndarray
) -> Iterator[str]:
    for first, second in itertools.combinations(methods, 2):
        second_differences = []
        for subset in effects:
            corners = [subset | {first, second}, subset | {first}, subset | {second}, subset]
            if subset.isdisjoint({first, second}) and all(corner in effects for corner in corners):
                second_differences.append(np.dot([1, -1, -1, 1], [effects[corner] for corner in corners]))
        if not second_differences:
            continue
        log_speedup, loss = np.mean(second_differences, axis=0) / divisor
        if abs(loss) > _MIN_REPORTED_INTERACTION:
            comparative = "more" if loss > 0 else "less"
            yield f"Together, {first} and {second} lose {comparative} than the sum of their losses."
        if abs(log_speedup) > max(_MIN_REPORTED_INTERACTION, _LOG_TIMING_NOISE / divisor[0]):
            comparative = "more" if log_speedup > 0 else "less"
            yield f"Together, {first} and {second} gain {comparative} than the product of their speed-ups."


def _estimate_quality(record: Record, metric: str) -> float:
    """Return the score, or for a task metric its change, since a trial and the original differ in samples."""
    scores = record.scores[metric]
    if scores.original:
        return summary.estimate_change(metric, scores).value
    return remove_rounding_loss(metric, summary.estimate_score(metric, scores.values).value)


def _compute_effect(record: Record, metric: str, sample_count: int) -> np.ndarray:
    log_speedup = math.log(summary.compute_metrics(record)["speedup"].value)
    return np.array([log_speedup, _compute_additive_loss(record, metric, sample_count)])


def _compute_additive_loss(record: Record, metric: str, sample_count: int) -> float:
    """Return the loss on a scale on which losses add up. For PSNR, that is the squared error."""
    scores = record.scores[metric]
    value = remove_rounding_loss(metric, float(np.mean(scores.values[:sample_count])))
    if scores.original:
        reference = float(np.mean(scores.original[:sample_count]))
    else:
        reference = get_metric(metric).reference_value or 0
    if get_metric(metric).is_decibel:
        return 10 ** (-value / 10) - 10 ** (-reference / 10)
    return (value - reference) * (-1 if scores.maximize else 1)
