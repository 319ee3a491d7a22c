"""Migration of records from format 1. A record of format 2 is a valid one of format 3."""

from typing import Any

from parefront.results.conditions import drop_patch_versions


def migrate_record(data: dict[str, Any]) -> dict[str, Any]:
    """Return a record's JSON in the current format. Only a loaded model can update the fingerprint."""
    if data["format_version"] > 1:
        return data
    conditions = data["conditions"]
    provenance = data["provenance"]
    versions = conditions.get("versions", {})
    added_provenance = {
        "versions": versions,
        "is_running_text": provenance["original"].endswith("scored on your text"),
        "has_format_1_conditions": True,
    }
    if conditions.get("kind") == "language":  # In format 1, chat templates used the measurement's date.
        template_date = provenance["date"][:10]
        added_provenance["settings"] = provenance.get("settings", {}) | {"template_date": template_date}
    trial_data = data.get("in_search")
    return data | {
        "format_version": 2,
        "conditions": conditions | {"versions": drop_patch_versions(versions)},
        "provenance": provenance | added_provenance,
        "in_search": trial_data and migrate_record(trial_data),
    }
