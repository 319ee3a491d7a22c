"""Notes that interpret the metrics: degradation, noise, saturation and contention."""

from collections.abc import Iterator, Sequence

from parefront.results import summary
from parefront.results.metrics import get_metric
from parefront.results.objectives import MetricEstimates
from parefront.results.records import ORIGINAL, Record, Scores, Timing
from parefront.results.statistics import Estimate, estimate_required_samples

_SATURATION_FRACTION = 0.98  # of a metric's maximum value
_MAX_LOOPING_FRACTION = 0.15
_ROUNDING_TOLERANCE = 1e-4
_MAX_SUGGESTED_SAMPLES = 1e6


def diagnose_record(record: Record, metrics: MetricEstimates) -> list[str]:
    """Return the notes on one variant, whose `metrics` were computed from `record`."""
    if record.status == "failed":
        return [f"Failed: {record.error}"]
    if record.name == ORIGINAL:
        return [*_describe_contention(record.timing), *_describe_saturation(record)]
    notes = list(_describe_degradation(metrics))
    if "speedup" in metrics:
        notes += _describe_speedup(metrics["speedup"])
    if "looping" in metrics and metrics["looping"].value > _MAX_LOOPING_FRACTION:
        notes.append(
            f"{metrics['looping'].value:.0%} of the timed output repeats itself, "
            "which inflates the speed-up of speculation."
        )
    if record.status == "stopped":
        return [*notes, "No final measurement was made, so these metrics are preliminary."]
    for name, scores in record.scores.items():
        notes += _describe_insignificant_change(name, scores)
    for name, estimate in metrics.items():
        if get_metric(name).is_whole_set and estimate.value and estimate.contains(0):
            notes.append(f"{name} is within noise of zero.")
    return notes


def describe_insensitive_metrics(records: Sequence[Record]) -> list[str]:
    """Return a note on the quality metrics in which no variant differs significantly from the original."""
    variants = [record for record in records if record.name != ORIGINAL and record.status == "ok"]
    if len(variants) < 2:
        return []
    insensitive_metrics = [
        name
        for name in variants[0].scores
        if all(_is_within_noise(name, record.scores[name]) for record in variants if name in record.scores)
    ]
    if not insensitive_metrics:
        return []
    return [
        f"At this sample count, {' and '.join(insensitive_metrics)} "
        "cannot distinguish any variant from the original."
    ]


def _is_within_noise(name: str, scores: Scores) -> bool:
    return bool(scores.original) and summary.estimate_change(name, scores).contains(0)


def _describe_speedup(speedup: Estimate) -> Iterator[str]:
    if speedup.contains(1):
        yield "Its speed is within noise of the original's."
    elif speedup.value < 1:
        yield f"Slower than the original: it takes {1 / speedup.value:.2f} times as long."


def _describe_degradation(metrics: MetricEstimates) -> Iterator[str]:
    for name, estimate in metrics.items():
        metric = get_metric(name)
        if metric.is_degraded(estimate.value):
            yield (
                f"Quality is degraded: {name} is {estimate.value:.3g}, "
                f"beyond the threshold {metric.degraded_threshold:g}."
            )


def _describe_insignificant_change(name: str, scores: Scores) -> Iterator[str]:
    if not scores.original:
        return
    differences = summary.get_paired_differences(scores)
    if max(map(abs, differences)) <= _ROUNDING_TOLERANCE or not _is_within_noise(name, scores):
        return
    note = f"The change in {name} is within noise on {len(differences)} samples"
    required_count = estimate_required_samples(differences)
    if required_count and required_count < _MAX_SUGGESTED_SAMPLES:
        note += f"; about {required_count:,} samples would resolve it"
    yield f"{note}."


def _describe_saturation(record: Record) -> Iterator[str]:
    for name, scores in record.scores.items():
        max_value = get_metric(name).max_value
        if not max_value:
            continue
        if sum(scores.values) >= _SATURATION_FRACTION * max_value * len(scores.values):
            yield f"{name} is saturated: the original is at the maximum, so small losses may be undetectable."
        elif not any(scores.values):
            yield f"{name} is saturated: the original scores zero, so no loss is detectable."


def _describe_contention(timing: Timing | None) -> Iterator[str]:
    if timing is None:
        return
    if timing.is_contended:
        yield "The machine stayed contended, so the timings include contended rounds."
    elif count := timing.contended_round_count:
        yield f"{count} of the rounds were contended by other processes, and were excluded."
