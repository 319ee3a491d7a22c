"""A comparison as one self-contained HTML file, and as an HTML fragment for a notebook."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import jinja2
import yaml

from parefront.core.hashing import compute_digest
from parefront.report import families, formatting, layout, recommendation
from parefront.report.attribution import FamilyCurve, remove_rounding_loss
from parefront.report.comparison_data import ComparisonData
from parefront.report.decision import create_decision
from parefront.report.entries import Entry, collect_categories
from parefront.report.preference import estimate_outcome_rates
from parefront.report.search_progress import compute_search_progress
from parefront.report.tolerance import ToleranceStep, compute_tolerance_steps
from parefront.results.changes import Changes
from parefront.results.metrics import METRICS
from parefront.results.records import Example, Record, SensitivityEffect
from parefront.results.statistics import Estimate

_MAX_DETAILED_VARIANTS = 40  # whose examples and modules the page embeds
_MAX_NOTEBOOK_ROWS = 40
_MAX_SENSITIVE_MODULES = 5
_STATUS_DESCRIPTIONS = {
    "front": "No variant that meets the requirements beats it on every objective.",
    "tied": "It is off the front by less than the confidence intervals.",
    "dominated": "Another variant is better in one objective, and worse in none.",
    "unranked": "It lacks an objective, or the variants have no score in common.",
    "violation": "Its confidence bound violates a requirement of the command.",
    "stopped": "A search trial with no final measurement. Its metrics are preliminary.",
    "failed": "It could not be built or measured. Its details give the error.",
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True
)
_TEMPLATES.globals |= {
    "formatting": formatting,
    "layout": layout,
    "recommendation": recommendation,
    "create_decision": create_decision,
}
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render_html(comparison: ComparisonData) -> str:
    """Return the interactive report. It makes no network requests."""
    from plotly.offline import get_plotlyjs

    entries = layout.sort_entries(comparison)
    steps = compute_tolerance_steps(comparison)
    curves = families.compute_curves(comparison)
    missing_families = families.describe_missing_families(comparison, curves)
    statuses = [_get_status(comparison, entry) for entry in entries]
    return _TEMPLATES.get_template("report.html").render(
        comparison=comparison,
        entries=entries,
        statuses=statuses,
        status_descriptions={name: text for name, text in _STATUS_DESCRIPTIONS.items() if name in statuses},
        steps=steps,
        missing_family_reasons=list(dict.fromkeys(missing_families.values()))
        if families.is_search(comparison)
        else [],
        data=_create_page_data(comparison, entries, steps, curves),
        categories=collect_categories(entries),
        provenance_texts=[
            _format_provenance(entry.record) for entry in entries if entry.record and entry.is_original
        ],
        plotly_source=get_plotlyjs(),
    )


def render_notebook_html(comparison: ComparisonData) -> str:
    """Return the recommendation, the table and the notes, without scripts."""
    entries = [entry for entry in layout.sort_entries(comparison) if entry.status != "stopped"]
    return _TEMPLATES.get_template("notebook.html").render(
        comparison=comparison, entries=entries[:_MAX_NOTEBOOK_ROWS]
    )


def _get_status(comparison: ComparisonData, entry: Entry) -> str:
    """Return the key in `_STATUS_DESCRIPTIONS` for `entry`."""
    is_ranked = comparison.criteria.is_ranked and comparison.objectives.keys() <= entry.metrics.keys()
    return layout.get_status_label(entry) or ("dominated" if is_ranked else "unranked")


def _create_page_data(
    comparison: ComparisonData,
    entries: Sequence[Entry],
    steps: Sequence[ToleranceStep],
    curves: Sequence[FamilyCurve],
) -> dict[str, object]:
    """Return the JSON data that the scripts read as `reportData`."""
    step_names = [step.comparison.pick and step.comparison.pick.name for step in steps]
    by_priority = sorted(
        entries,
        key=lambda entry: (entry is not comparison.pick, entry.name not in step_names, not entry.on_front),
    )
    detailed_names = {entry.name for entry in by_priority[:_MAX_DETAILED_VARIANTS] if entry.status == "ok"}
    has_one_original = sum(entry.is_original for entry in entries) == 1
    progress = compute_search_progress(comparison) if has_one_original else []
    sensitivity_record = comparison.sensitivity_record
    effects = sensitivity_record.sensitivity if sensitivity_record else []
    return {
        "variants": [
            _serialize_variant(comparison, entry, entry.name in detailed_names) for entry in entries
        ],
        "recommended": comparison.pick and comparison.pick.name,
        "tolerance_steps": [
            {
                "tolerance": str(step.tolerance),
                "recommended": name,
                "is_initial": step.comparison is comparison,
            }
            for step, name in zip(steps, step_names, strict=True)
        ],
        "objectives": list(comparison.objectives),
        "log_axis_metrics": list(filter(layout.has_log_axis, comparison.metric_names)),
        "descriptions": {
            name: METRICS[name].description for name in comparison.metric_names if name in METRICS
        },
        "curve_metric": families.get_curve_metric(comparison),
        "curves": list(map(asdict, curves)),
        "sensitivity": list(map(_serialize_effect, effects)),
        "sensitive_modules": list(map(_serialize_effect, _find_most_sensitive(effects))),
        "predicted_front": sensitivity_record.predicted_front if sensitivity_record else [],
        "progress": list(map(asdict, progress)),
    }


def _serialize_effect(effect: SensitivityEffect) -> dict[str, object]:
    return effect.model_dump() | {"option": formatting.format_method(effect.option)}


def _find_most_sensitive(effects: Sequence[SensitivityEffect]) -> list[SensitivityEffect]:
    """Return the largest effect of each of the groups that have the largest losses."""
    effects_by_group: dict[str, SensitivityEffect] = {}
    for effect in sorted(effects, key=lambda effect: effect.loss, reverse=True):
        effects_by_group.setdefault(effect.group, effect)
    return list(effects_by_group.values())[:_MAX_SENSITIVE_MODULES]


def _serialize_variant(comparison: ComparisonData, entry: Entry, is_detailed: bool) -> dict[str, object]:
    def serialize_metrics(metrics: Mapping[str, Estimate]) -> dict[str, list[float]]:
        return {
            name: _serialize_estimate(name, estimate) if entry.record else [estimate.value, *estimate.span]
            for name, estimate in metrics.items()
            if name not in entry.off_sample_metrics
        }

    record = entry.record
    data: dict[str, object] = {
        "name": entry.name,
        "label": layout.get_status_label(entry),
        "is_original": entry.is_original,
        "metrics": serialize_metrics(entry.metrics),
        "categories": {
            category: {"on_front": category in entry.category_fronts, "metrics": serialize_metrics(metrics)}
            for category, metrics in entry.categories.items()
        },
        "notes": [*layout.describe_changes(entry), *entry.notes],
        "recipe": _format_yaml(record.recipe) if record and record.recipe else "",
        "command": recommendation.format_save_command(entry) if entry.status == "ok" else "",
    }
    if record and is_detailed and not entry.is_original:
        data |= _serialize_details(comparison, entry, record)
    return data


def _serialize_estimate(metric: str, estimate: Estimate) -> list[float]:
    """Return the value and its bounds. A loss at rounding level becomes the original's exact score."""
    value = remove_rounding_loss(metric, estimate.value)
    return [value, *estimate.span] if value == estimate.value else [value] * 3


def _serialize_details(comparison: ComparisonData, entry: Entry, record: Record) -> dict[str, object]:
    original = comparison.find_original(entry)
    attribution = comparison.compute_attribution(entry)
    return {
        "original_name": original and original.name,
        "examples": [_serialize_example(entry.name, example) for example in record.examples],
        "modules": _get_module_states(record.changes),
        "attribution": attribution and asdict(attribution),
        "preference": {
            name: [rate.value for rate in estimate_outcome_rates(name, scores).values()]
            for name, scores in record.scores.items()
            if scores.original
        },
    }


def _serialize_example(variant_name: str, example: Example) -> dict[str, object]:
    sample_id = compute_digest([example.prompt, example.original])
    ballot_id = compute_digest([sample_id, variant_name, example.output])
    return example.model_dump() | {"id": sample_id, "ballot_id": ballot_id}


def _get_module_states(changes: Changes) -> dict[str, str]:
    """Return each module's precision, or else "float", "edited" or "dropped"."""
    states = dict.fromkeys(changes.left_in_float, "float")
    # Beside quantized layers, the norms that smoothing edited would only clutter the plot.
    if not changes.precision:
        states |= dict.fromkeys(changes.changed_modules, "edited")
    return states | dict.fromkeys(changes.dropped, "dropped") | changes.precision


def _format_provenance(record: Record) -> str:
    conditions = _format_yaml(record.conditions.to_dict())
    return conditions + _format_yaml({"provenance": record.provenance.to_dict()})


def _format_yaml(data: Mapping[str, object]) -> str:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(
        data, Dumper=dumper, sort_keys=False, default_flow_style=None, width=100, allow_unicode=True
    )
