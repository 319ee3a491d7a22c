"""The text of the recommendation: the variant, its gains and losses, and the command that saves it."""

import shlex
from collections.abc import Iterator, Sequence

from parefront.report.alternatives import estimate_speed_ratio, find_alternatives, is_speed_settled
from parefront.report.comparison_data import ComparisonData
from parefront.report.entries import Entry
from parefront.report.formatting import NO_LOSS, format_estimate, format_number
from parefront.results import summary
from parefront.results.metrics import get_metric
from parefront.results.objectives import Requirement, is_degraded
from parefront.results.records import Record

UNSETTLED_TIMING = "The timing does not settle which is faster: run both with a longer --max-timing."
_MAX_LISTED_VIOLATIONS = 3
_JOULES_PER_KWH = 3.6e6
_PROJECTION_TEMPLATES = {
    "hours": "take {} hours instead of {}",
    "cost": "cost {} instead of {}",
    "kwh": "use {} kWh instead of {}",
}


def format_headline(comparison: ComparisonData) -> str:
    """Return which variant is recommended and why, or why none is."""
    if not comparison.criteria.is_ranked:
        return (
            "These originals have no task score in common, so no variant is recommended. "
            "Score them on data with answers, or compare each directory separately."
        )
    requirements = " and ".join(map(str, comparison.requirements))
    feasible_variants = comparison.feasible_variants
    if comparison.pick is None:
        if comparison.variants and all(entry.status != "ok" for entry in comparison.variants):
            return "No final measurements yet. If a search was interrupted, repeat its command to finish it."
        if requirements and not feasible_variants:
            return f"No variant meets {requirements}. {_describe_smallest_violations(comparison)}"
        return ""
    if (
        requirements
        and len(comparison.variants) > 1
        and all(entry.is_original for entry in feasible_variants)
    ):
        return f"Only the original meets {requirements}. {_describe_smallest_violations(comparison)}"
    selection = comparison.selection
    if comparison.weights:
        reason = "has the best weighted score"
    elif selection and selection.speed_metric:
        limits = " and ".join(map(str, selection.limits))
        if len(selection.limits) > len(comparison.requirements):
            limits += " (the default tolerance, which --require changes)"
        if comparison.pick.is_original and len(comparison.variants) > 1:
            return f"The original is recommended: no faster variant has {limits}."
        reason = f"is the fastest with {limits}"
    elif requirements:
        reason = f"is the best of those with {requirements}"
    elif len(comparison.front) > 2:
        reason = "is the knee of the front"
    else:
        reason = "is the best variant on the Pareto front"
    return f"{comparison.pick.name} is recommended: it {reason}."


def format_details(comparison: ComparisonData) -> list[str]:
    """Return sentences on the speed, size, quality and projected cost of the recommended variant."""
    entry = comparison.pick
    if entry is None:
        return []
    if entry.is_original:
        return list(describe_alternatives(comparison, entry))
    if entry.record is None:
        values = [
            f"{name} {format_estimate(entry.metrics[name])}"
            for name in comparison.objectives
            if name in entry.metrics
        ]
        return [f"It has {', '.join(values)}."]
    quality = _describe_quality(comparison, entry, entry.record)
    original = comparison.find_original(entry)
    if original is None:
        return list(quality)
    return [
        *_describe_speed_and_size(entry, original),
        *quality,
        *describe_projection(entry, original, comparison.request_count),
        *describe_alternatives(comparison, entry),
    ]


def format_recommendation(comparison: ComparisonData) -> str:
    """Return the headline and the details as one paragraph."""
    return " ".join([format_headline(comparison), *format_details(comparison)])


def format_save_command(entry: Entry | None) -> str:
    """Return the shell command that saves `entry`, or "" if it is not a stored variant."""
    if not (entry and entry.record and entry.directory) or entry.is_original:
        return ""
    return shlex.join(
        ["parefront", "save", str(entry.directory), "fast-model", f"--variant={entry.record.name}"]
    )


def compute_projection(entry: Entry, request_count: int) -> dict[str, float]:
    """Return the hours, cost and kilowatt-hours of `request_count` prompts or images, in sequential calls."""
    batch_size = entry.record.conditions.batch_size if entry.record else 1
    conversions = {
        "hours": ("latency_s", 3600 * batch_size),
        "cost": ("cost_per_1k", 1000),
        "kwh": ("energy_j", _JOULES_PER_KWH),
    }
    return {
        key: entry.metrics[metric].value * request_count / divisor
        for key, (metric, divisor) in conversions.items()
        if metric in entry.metrics
    }


def _describe_speed_and_size(entry: Entry, original: Entry) -> Iterator[str]:
    if "speedup" in entry.metrics and "latency_s" in original.metrics:
        yield (
            f"It runs at {format_estimate(entry.metrics['speedup'], 'x')} the original's speed: "
            f"{_format_value(entry, 'latency_s')} s per call, from {_format_value(original, 'latency_s')} s."
        )
    yield f"Its size is {_format_value(entry, 'size_mb')} MB, from {_format_value(original, 'size_mb')} MB."


def _format_value(entry: Entry, metric: str) -> str:
    return format_number(entry.metrics[metric].value)


def _describe_quality(comparison: ComparisonData, entry: Entry, record: Record) -> Iterator[str]:
    phrases = []
    for name, scores in record.scores.items():
        if name not in comparison.objectives and name not in comparison.columns:
            continue
        if scores.original:
            phrases.append(f"{name} changed by {format_estimate(summary.estimate_change(name, scores))}")
        elif get_metric(name).is_lossless(entry.metrics[name].value):
            phrases.append(f"{NO_LOSS} in {name}")
        else:
            phrases.append(f"{name} {format_estimate(entry.metrics[name])}")
    if phrases:
        yield f"Against the original it has {', '.join(phrases)}."


def describe_projection(entry: Entry, original: Entry, request_count: int) -> Iterator[str]:
    """Yield a sentence on the time, cost and energy of `request_count` requests, if any is known."""
    reference = compute_projection(original, request_count)
    phrases = [
        _PROJECTION_TEMPLATES[key].format(format_number(value), format_number(reference[key]))
        for key, value in compute_projection(entry, request_count).items()
        if key in reference
    ]
    if phrases:
        yield f"{request_count:,} requests would {', '.join(phrases)}."


def describe_alternatives(comparison: ComparisonData, recommended: Entry) -> Iterator[str]:
    """Yield sentences on the runner-up, and on the best lossless and aggressive variants."""
    alternatives = find_alternatives(comparison)
    if runner_up := alternatives.runner_up:
        yield from _describe_runner_up(comparison, runner_up, recommended)
    if alternatives.lossless is recommended:
        yield "It is lossless, up to floating-point rounding."
    elif lossless := alternatives.lossless:
        yield f"The best lossless variant is {lossless.name}, at {_format_value(lossless, 'speedup')}x."
    if aggressive := alternatives.aggressive:
        assert comparison.selection
        violated_limits = [
            limit for limit in comparison.selection.limits if limit.compute_violation(aggressive.metrics)
        ]
        yield (
            f"The best aggressive variant is {aggressive.name}, at {_format_value(aggressive, 'speedup')}x, "
            f"with a confidence bound of {_format_confidence_bounds(aggressive, violated_limits)}."
        )


def _describe_runner_up(comparison: ComparisonData, runner_up: Entry, recommended: Entry) -> Iterator[str]:
    assert comparison.selection
    ratio = estimate_speed_ratio(runner_up, recommended)
    sentence = f"The runner-up is {runner_up.name}, at {format_estimate(ratio, 'x')} its speed"
    if ratio.value >= 1 and is_degraded(runner_up.metrics, comparison.selection.limits):
        yield f"{sentence}: it loses because its quality is degraded."
    elif ratio.value >= 1:
        yield f"{sentence}: a tie, which goes to the better quality and then the smaller size."
    else:
        yield f"{sentence}: it is within the tolerance too, but was timed as slower."
        if not is_speed_settled(runner_up, recommended):
            yield UNSETTLED_TIMING


def _describe_smallest_violations(comparison: ComparisonData) -> str:
    def compute_total_violation(entry: Entry) -> float:
        return sum(requirement.compute_violation(entry.metrics) for requirement in comparison.requirements)

    infeasible_entries = [entry for entry in comparison.variants if entry.status == "ok" and entry.misses]
    descriptions = [
        f"{entry.name} ({_format_confidence_bounds(entry, comparison.requirements)})"
        for entry in sorted(infeasible_entries, key=compute_total_violation)[:_MAX_LISTED_VIOLATIONS]
    ]
    return f"Smallest violations: {', '.join(descriptions)}."


def _format_confidence_bounds(entry: Entry, requirements: Sequence[Requirement]) -> str:
    bounds = {
        requirement.metric: requirement.get_confidence_bound(entry.metrics) for requirement in requirements
    }
    return ", ".join(
        f"{metric} missing" if bound is None else f"{metric} {bound:.3g}" for metric, bound in bounds.items()
    )
