"""A comparison as the JSON document that --json prints."""

import json
from dataclasses import asdict

from parefront.report.alternatives import find_alternatives
from parefront.report.comparison_data import ComparisonData
from parefront.report.entries import Entry
from parefront.report.families import is_search, serialize_families
from parefront.report.layout import describe_conditions
from parefront.report.recommendation import compute_projection, format_recommendation


def create_document(comparison: ComparisonData) -> dict[str, object]:
    """Return the document as plain data. Users' programs depend on its keys."""
    sensitivity_record = comparison.sensitivity_record
    effects = sensitivity_record.sensitivity if sensitivity_record else []
    document: dict[str, object] = {
        "variants": [
            entry.to_json() | {"projection": compute_projection(entry, comparison.request_count)}
            for entry in comparison.variants
        ],
        "pick": comparison.pick and comparison.pick.name,
        "tolerance": list(map(str, comparison.selection.limits)) if comparison.selection else [],
        "alternatives": {
            role: entry and entry.name for role, entry in vars(find_alternatives(comparison)).items()
        },
        "answer": format_recommendation(comparison),
        "objectives": {
            name: "maximize" if maximize else "minimize" for name, maximize in comparison.objectives.items()
        },
        "require": list(map(str, comparison.requirements)),
        "weights": comparison.weights,
        "requests": comparison.request_count,
        "ablations": [
            Entry.from_record(record).to_json()
            for record in comparison.auxiliary_records
            if record.provenance.job == "ablation"
        ],
        "shares": comparison.attribution and asdict(comparison.attribution),
        "sensitivity": [effect.model_dump() for effect in effects],
        "notes": describe_conditions(comparison) + comparison.notes,
        "report": comparison.report and str(comparison.report),
    }
    if is_search(comparison):
        document["families"] = serialize_families(comparison)
    return document


def render_json(comparison: ComparisonData) -> str:
    """Return the document as JSON text."""
    return json.dumps(create_document(comparison), indent=1, allow_nan=False)
