"""The curve of each compression family in a comparison, and the reason where there is none."""

from parefront.report.attribution import FamilyCurve, compute_family_curves
from parefront.report.comparability import CHANGE_SUFFIX
from parefront.report.comparison_data import ComparisonData
from parefront.results.changes import FAMILIES


def is_search(comparison: ComparisonData) -> bool:
    """Return whether a search measured any of the variants."""
    return any(record.provenance.job == "search" for record in comparison.records)


def compute_curves(comparison: ComparisonData) -> list[FamilyCurve]:
    """Return the family curves. There are none unless all variants have the same original."""
    if _describe_missing_baseline(comparison):
        return []
    return compute_family_curves(comparison.records + comparison.auxiliary_records, comparison.quality_metric)


def get_curve_metric(comparison: ComparisonData) -> str:
    """Return the name of the curves' quality: the quality metric, or METRIC_change for a task score."""
    metric = comparison.quality_metric
    records = comparison.records + comparison.auxiliary_records
    is_task_score = any(record.scores[metric].original for record in records if metric in record.scores)
    return metric + CHANGE_SUFFIX if is_task_score else metric


def describe_missing_families(comparison: ComparisonData, curves: list[FamilyCurve]) -> dict[str, str]:
    """Return, for each family that is not in `curves`, the reason."""
    measured_families = {curve.family for curve in curves}
    reason = _describe_missing_baseline(comparison)
    stored_reasons: dict[str, str] = {}
    for record in comparison.records:
        stored_reasons |= record.provenance.unmapped_families
    return {
        family: reason or stored_reasons.get(family, f"No recipe of {family} alone was measured.")
        for family in FAMILIES
        if family not in measured_families
    }


def serialize_families(comparison: ComparisonData) -> dict[str, dict[str, object]]:
    """Return the value of "families" in --json. The original is not among the points."""
    curves = compute_curves(comparison)
    metric = get_curve_metric(comparison)
    reasons = describe_missing_families(comparison, curves)
    return {
        family: {
            "points": [
                {"name": point.name, "speedup": point.speedup, metric: point.quality}
                for curve in curves
                if curve.family == family
                for point in curve.points[1:]
            ],
            "reason": reasons.get(family),
        }
        for family in FAMILIES
    }


def _describe_missing_baseline(comparison: ComparisonData) -> str:
    """Return why no curve can start at the original, or "" if one can."""
    originals = [entry for entry in comparison.variants if entry.is_original]
    if len(originals) > 1:
        return "The variants have different originals. Compare each directory separately."
    if not originals or comparison.quality_metric not in originals[0].metrics:
        return "The original has no quality score, at which a curve would start."
    return ""
