"""The metrics of a record, with their confidence intervals."""

import math
import operator
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np

from parefront.results.metrics import METRICS, Aggregation, get_metric, list_metric_names
from parefront.results.records import ORIGINAL, CallMeasurement, Record, Scores, Timing
from parefront.results.statistics import (
    PROPORTION,
    Bounds,
    Estimate,
    estimate_geometric_mean,
    estimate_mean,
    infer_bounds,
)

# The keys of a CallMeasurement that are reported under their own names.
_DURATION_KEYS = list_metric_names(lambda metric: metric.per_call == "duration")
_COUNTER_KEYS = list_metric_names(lambda metric: metric.per_call == "count")
# The percentile, and the minimum number of calls.
_PERCENTILES = {"latency_p50_s": (50, 1), "latency_p90_s": (90, 10), "latency_p99_s": (99, 100)}
_LATENCY_MULTIPLES = ("latency_s", *_PERCENTILES, "cost_per_1k", "energy_j")
# For scores that are usually near 1.
_MIN_SCORES = {Aggregation.TOKEN_PROPORTION: 0, Aggregation.SIMILARITY: -1}
_SATURATED_PSNR_DB = 60  # The error is below that of 8-bit quantization.
_OUTLIER_MARGIN_DB = 20  # A hundredth of the mean squared error.


def compute_metrics(record: Record) -> dict[str, Estimate]:
    """Return the timing, quality and scalar metrics of `record`, by name."""
    estimates = _compute_timing_metrics(record, record.timing) if record.timing else {}
    for name, scores in record.scores.items():
        estimates[name] = _estimate_record_score(record, name, scores.values)
    for name, value in record.scalar_metrics.items():
        if name in METRICS:
            estimates[name] = Estimate(value)
    return estimates


def compute_metrics_by_category(record: Record) -> dict[str, dict[str, Estimate]]:
    """Return the quality metrics of each category of samples. Whole-set metrics are omitted."""
    values_by_category: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, scores in record.scores.items():
        if get_metric(name).is_whole_set:
            continue
        for category, value in zip(scores.categories or (), scores.values, strict=False):
            if category is not None:
                values_by_category[category][name].append(value)
    return {
        category: {
            name: _estimate_record_score(record, name, values)
            for name, values in values_by_category[category].items()
        }
        for category in sorted(values_by_category)
    }


def _estimate_record_score(record: Record, name: str, values: list[float]) -> Estimate:
    metric = get_metric(name)
    if record.name == ORIGINAL and metric.is_comparison:
        return _create_exact_estimate(values)  # The original is compared with itself.
    if metric.aggregation is Aggregation.TOKEN_PROPORTION and set(values) == {1}:
        # Full agreement has no variance, so use the exact lower bound of a proportion of tokens.
        tokens_per_sample = record.scalar_metrics.get("tokens_per_sample", record.conditions.new_tokens or 1)
        token_count = len(values) * tokens_per_sample
        return Estimate(1, 0.025 ** (1 / token_count), 1, len(values))
    return estimate_score(name, values)


def estimate_score(name: str, values: list[float]) -> Estimate:
    """Aggregate the per-sample `values` of the metric `name`, with the interval for its aggregation."""
    metric = METRICS.get(name)
    if metric is None:
        return estimate_mean(values)
    if metric.is_bounded:
        return estimate_mean(values, PROPORTION)
    if metric.aggregation in _MIN_SCORES:  # The distance from 1 is the skewed quantity.
        min_score = _MIN_SCORES[metric.aggregation]
        distance = _estimate_continuous_mean([max(1 - value, 0) for value in values])
        return distance.map(lambda value: max(1 - value, min_score))
    if metric.is_decibel and min(values) < max(values):
        return estimate_mean(limit_saturated_psnr(values))
    estimate = _estimate_continuous_mean(values)
    return estimate.map(_exponentiate) if metric.aggregation is Aggregation.GEOMETRIC_MEAN else estimate


def limit_saturated_psnr(values: list[float]) -> list[float]:
    """Clip the PSNR of images that equal the original's to the best other value, or it inflates the mean."""
    pooled_psnr = -10 * math.log10(np.mean(10 ** (np.asarray(values) / -10)))
    threshold = max(_SATURATED_PSNR_DB, pooled_psnr + _OUTLIER_MARGIN_DB)
    limit = max((value for value in values if value < threshold), default=math.inf)
    return [min(value, limit) for value in values]


def _estimate_continuous_mean(values: list[float]) -> Estimate:
    """Treat constant `values` as exact: they come from outputs that equal the original's."""
    return _create_exact_estimate(values) if min(values) == max(values) else estimate_mean(values)


def _create_exact_estimate(values: list[float]) -> Estimate:
    bound = values[0] if len(values) > 1 else None
    return Estimate(values[0], bound, bound, len(values))


def _exponentiate(value: float) -> float:
    return math.exp(min(value, 700))  # math.exp overflows above 709.


def get_paired_differences(scores: Scores) -> list[float]:
    """Return the variant's score minus the original's, for each sample."""
    pairs = zip(scores.values, scores.original or (), strict=True)
    return [actual - reference for actual, reference in pairs]


def estimate_change(name: str, scores: Scores) -> Estimate:
    """Return the variant's score minus the original's, paired by sample."""
    differences = get_paired_differences(scores)
    metric = METRICS.get(name)
    if metric is None:
        return estimate_mean(differences, _infer_change_bounds(scores))
    if metric.is_bounded:
        return estimate_mean(differences, (-1, 1))
    estimate = _estimate_continuous_mean(differences)
    if metric.aggregation is not Aggregation.GEOMETRIC_MEAN:
        return estimate
    original_value = estimate_score(name, scores.original or []).value
    return estimate.map(lambda log_ratio: min(original_value * (_exponentiate(log_ratio) - 1), 1e300))


def _infer_change_bounds(scores: Scores) -> Bounds | None:
    """Return the full range if a user's metric is binary or its differences are constant, or else None."""
    values = [*scores.values, *(scores.original or ())]
    bounds = infer_bounds(values)
    if not bounds and len(set(get_paired_differences(scores))) > 1:
        return None
    min_score, max_score = bounds or (min(values), max(values))
    return min_score - max_score, max_score - min_score


def estimate_speedup(timing: Timing) -> Estimate:
    """Return the geometric mean of the rounds' speed-ups. Only interleaved rounds give an interval."""
    ratios = [
        original_s / get_mean_latency(calls)
        for original_s, calls in zip(timing.original_s, timing.rounds, strict=True)
    ]
    speedup = estimate_geometric_mean(ratios)
    return speedup if timing.interleaved else Estimate(speedup.value, n=speedup.n)


def rescale_to_original(
    estimates: Mapping[str, Estimate], original: Mapping[str, Estimate]
) -> dict[str, Estimate]:
    """Return `estimates` with the latency and throughput that its speed-up implies for `original`.

    This makes variants comparable that were timed on different requests, or while the machine drifted.
    """
    speedup = estimates["speedup"].value
    latency_factor = original["latency_s"].value / speedup / estimates["latency_s"].value
    factors = dict.fromkeys(_LATENCY_MULTIPLES, latency_factor)
    factors["throughput"] = original["throughput"].value * speedup / estimates["throughput"].value
    return {
        name: estimate.map(partial(operator.mul, factors[name])) if name in factors else estimate
        for name, estimate in estimates.items()
    }


def get_mean_latency(calls: list[CallMeasurement], key: str = "latency_s") -> float:
    """Return the geometric mean of the duration `key` over `calls`."""
    return float(np.exp(np.mean([math.log(call[key]) for call in calls])))


def has_energy_counter(timing: Timing) -> bool:
    return "energy_j" in timing.rounds[0][0]


def _compute_timing_metrics(record: Record, timing: Timing) -> dict[str, Estimate]:
    calls = [call for round_calls in timing.rounds for call in round_calls]
    estimates = {"speedup": estimate_speedup(timing)}
    for key in _DURATION_KEYS:
        if all(key in call for call in calls):
            round_means = [get_mean_latency(round_calls, key) for round_calls in timing.rounds]
            estimates[key] = estimate_geometric_mean(round_means)
    latencies = [call["latency_s"] for call in calls]
    for name, (percentile, min_call_count) in _PERCENTILES.items():
        if len(calls) >= min_call_count:
            estimates[name] = Estimate(float(np.percentile(latencies, percentile)), n=len(calls))
    estimates |= _compute_counter_metrics(calls)
    return estimates | _compute_rate_metrics(record, timing, estimates["latency_s"])


def _compute_counter_metrics(calls: list[CallMeasurement]) -> dict[str, Estimate]:
    estimates = {
        key: Estimate(float(np.mean([call[key] for call in calls])))
        for key in _COUNTER_KEYS
        if key in calls[0]
    }
    draft_token_count = sum(call.get("guessed", 0) for call in calls)
    if draft_token_count:
        accepted_count = sum(call["accepted"] for call in calls)
        estimates["acceptance"] = Estimate(accepted_count / draft_token_count, n=int(draft_token_count))
    return estimates


def _compute_rate_metrics(record: Record, timing: Timing, latency: Estimate) -> dict[str, Estimate]:
    """Return the throughput, and the cost and energy where they are known."""
    batch_size = record.conditions.batch_size
    default_count = record.conditions.new_tokens or 1
    throughputs = [
        batch_size * calls[0].get("new_tokens", default_count) / get_mean_latency(calls)
        for calls in timing.rounds
    ]
    hourly_price = record.rates.price
    watts = record.rates.watts
    estimates = {"throughput": estimate_geometric_mean(throughputs)}
    if hourly_price is not None:
        estimates["cost_per_1k"] = latency.map(
            lambda seconds: seconds / batch_size * 1000 * hourly_price / 3600
        )
    if has_energy_counter(timing):
        joules_by_round = [
            float(np.mean([call["energy_j"] for call in calls])) / batch_size for calls in timing.rounds
        ]
        estimates["energy_j"] = _estimate_continuous_mean(joules_by_round)
    elif watts is not None:
        estimates["energy_j"] = latency.map(lambda seconds: seconds / batch_size * watts)
    return estimates
