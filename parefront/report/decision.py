"""The opening of the HTML report: the recommendation's gains and losses, and the doubts about its timing."""

from collections.abc import Iterator
from dataclasses import dataclass

from parefront.report import recommendation
from parefront.report.comparison_data import ComparisonData
from parefront.report.entries import Entry
from parefront.report.formatting import NO_LOSS, format_cell, format_estimate, format_number
from parefront.results import summary
from parefront.results.metrics import get_metric
from parefront.results.records import Record
from parefront.results.statistics import Estimate

_MIN_RELIABLE_ROUNDS = 6
_MAX_RELATIVE_ERROR = 0.15  # of the speed-up's confidence interval
_MAX_MILLISECOND_LATENCY_S = 10
_QUALITY_LABELS = {  # The label, the unit and the factor of each.
    "kl": ("KL divergence", " nats/token", 1),
    "top1": ("Top-1 agreement", "%", 100),
    "psnr": ("PSNR", " dB", 1),
    "ssim": ("SSIM", "", 1),
    "dino": ("DINOv2 similarity", "", 1),
}


@dataclass(frozen=True)
class KeyMetric:
    label: str
    value: str
    context: str  # The original's value, or the confidence interval.


@dataclass(frozen=True)
class Decision:
    key_metrics: list[KeyMetric]
    sentences: list[str]
    timing_warnings: list[str]


def create_decision(comparison: ComparisonData) -> Decision:
    """Return what the report shows below the headline."""
    entry = comparison.pick
    original = comparison.find_original(entry) if entry else None
    if not (entry and entry.record and original):
        return Decision([], recommendation.format_details(comparison), [])
    sentences = list(recommendation.describe_alternatives(comparison, entry))
    warnings = list(_describe_timing(entry, original))
    if recommendation.UNSETTLED_TIMING in sentences:
        sentences.remove(recommendation.UNSETTLED_TIMING)
        warnings.insert(0, f"The runner-up may be as fast. {recommendation.UNSETTLED_TIMING}")
    if entry.is_original:
        return Decision([], sentences, warnings)
    key_metrics = [
        *_list_system_metrics(entry, entry.record, original),
        *_list_quality_metrics(comparison, entry, entry.record),
    ]
    sentences += recommendation.describe_projection(entry, original, comparison.request_count)
    return Decision(key_metrics, sentences, warnings)


def _list_system_metrics(entry: Entry, record: Record, original: Entry) -> Iterator[KeyMetric]:
    if "speedup" in entry.metrics:
        yield _create_interval_metric("Speed-up", entry.metrics["speedup"], "x")
    latency = original.metrics.get("latency_s")
    is_slow = latency is not None and latency.value >= _MAX_MILLISECOND_LATENCY_S
    output_unit = "tokens" if record.conditions.new_tokens else "images"
    if record.conditions.frames:
        output_unit = "videos"
    for name, label, unit, factor in (
        ("latency_s", "Latency per call", "s" if is_slow else "ms", 1 if is_slow else 1000),
        ("throughput", "Throughput", f"{output_unit}/s", 1),
        ("size_mb", "Size on disk", "MB", 1),
        ("memory_mb", "Peak memory", "MB", 1),
    ):
        if name in entry.metrics and name in original.metrics:
            value, reference = (
                format_number(item.metrics[name].value * factor) for item in (entry, original)
            )
            yield KeyMetric(label, f"{value} {unit}", f"original: {reference} {unit}")


def _list_quality_metrics(comparison: ComparisonData, entry: Entry, record: Record) -> Iterator[KeyMetric]:
    for name, scores in record.scores.items():
        if name not in comparison.objectives and name not in comparison.columns:
            continue
        label, unit, factor = _QUALITY_LABELS.get(name, (name, "", 1))
        estimate = entry.metrics[name]
        if get_metric(name).is_lossless(estimate.value):
            yield KeyMetric(label, NO_LOSS, "up to floating-point rounding")
        elif scores.original:
            change = format_estimate(summary.estimate_change(name, scores))
            yield KeyMetric(label, format_number(estimate.value), f"change: {change}")
        else:
            yield _create_interval_metric(label, _scale_estimate(estimate, factor), unit)


def _scale_estimate(estimate: Estimate, factor: float) -> Estimate:
    return estimate.map(lambda value: value * factor)


def _create_interval_metric(label: str, estimate: Estimate, unit: str) -> KeyMetric:
    value, interval = format_cell(estimate)
    return KeyMetric(label, value + unit, f"95% interval: {interval}" if interval else "")


def _describe_timing(entry: Entry, original: Entry) -> Iterator[str]:
    timing = entry.record.timing if entry.record else None
    if timing is None:
        return
    timings = [item.record.timing for item in (entry, original) if item.record and item.record.timing]
    if any(item.is_contended for item in timings):
        yield "The timing includes rounds in which other processes used the machine."
    elif contended_count := max(item.contended_round_count for item in timings):
        yield f"Other processes contended {contended_count} of the rounds, which were excluded."
    if len(timing.rounds) < _MIN_RELIABLE_ROUNDS:
        yield f"The number of timed rounds is only {len(timing.rounds)}. A longer --max-timing adds more."
    if not timing.interleaved and not entry.is_original:
        yield "It was not interleaved with the original, so its speed-up has no confidence interval."
    speedup = entry.metrics["speedup"]
    if speedup.span[1] > speedup.value * (1 + _MAX_RELATIVE_ERROR):
        low, high = map(format_number, speedup.span)
        yield f"The speed-up is imprecise: its 95% confidence interval is {low}x to {high}x."
