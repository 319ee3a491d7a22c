"""Reading a study whose trial attributes are damaged."""

import json

import optuna
import sqlalchemy
from optuna.trial import FrozenTrial, TrialState

from parefront.search.trial_attributes import TrialAttributes

_ATTRIBUTE_ID_COLUMNS = {
    "trial_system_attributes": "trial_system_attribute_id",
    "trial_user_attributes": "trial_user_attribute_id",
}


def clear_invalid_attributes(storage: optuna.storages.RDBStorage, study_name: str) -> None:
    """Set the trial attributes that are not valid JSON to null. With one of them, Optuna reads no trial."""
    with storage.engine.begin() as connection:
        for table, id_column in _ATTRIBUTE_ID_COLUMNS.items():
            select = sqlalchemy.text(
                f"SELECT {id_column}, value_json FROM {table} JOIN trials USING (trial_id) "
                "JOIN studies USING (study_id) WHERE study_name = :name"
            )
            update = sqlalchemy.text(f"UPDATE {table} SET value_json = 'null' WHERE {id_column} = :id")
            for row_id, value_json in connection.execute(select, {"name": study_name}).all():
                try:
                    json.loads(value_json)
                except ValueError:
                    connection.execute(update, {"id": row_id})


def fail_if_damaged(trial: FrozenTrial) -> FrozenTrial:
    """Return `trial`, or a failed one in its place if a user attribute is missing.

    The surrogate then ignores the trial, and its number stays taken.
    """
    required_keys = ["recipe_key", "source", "seconds"]
    if trial.values:
        required_keys.append("figures")
    if all(trial.user_attrs.get(key) is not None for key in required_keys):
        return trial
    attributes = TrialAttributes(
        recipe_key=trial.user_attrs.get("recipe_key"), source="model", seconds=0, figures=None
    )
    return optuna.trial.create_trial(
        state=TrialState.FAIL, user_attrs=dict(attributes), system_attrs=trial.system_attrs
    )
