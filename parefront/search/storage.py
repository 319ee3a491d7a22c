"""The Optuna database, which stores each finished trial with its record."""

import base64
import copy
import json
import warnings
import zlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

import optuna
import sqlalchemy
from optuna.distributions import check_distribution_compatibility
from optuna.trial import FrozenTrial, TrialState

from parefront.core.errors import InputError, describe_error
from parefront.core.hashing import compute_digest
from parefront.results.record_files import parse_record
from parefront.results.records import Record
from parefront.search.storage_repair import clear_invalid_attributes, fail_if_damaged
from parefront.search.storage_url import DATABASE_FILE_NAME, format_storage_url, parse_storage_url
from parefront.search.trial_attributes import ProposalSource, get_directions

FORMAT_VERSION = 3
_DEFAULT_STUDY_NAME = "parefront"
_METADATA_KEY = "parefront"  # a user attribute of the study
_RECORD_KEY = "parefront:record"  # a system attribute of a trial
_FIXED_PARAMS_KEY = "fixed_params"  # a system attribute of a trial, with which Optuna's tools can repeat it
# The keys of an identity that leave earlier trials valid: with any change, or with added and removed items.
_CHANGEABLE_KEYS = ("objectives", "require", "recipe", "samples")
_EXTENSIBLE_KEYS = ("metrics", "sources")

type SerializedIdentity = Mapping[str, object]  # from `StudyIdentity.to_dict`


class _StudyMetadata(TypedDict):
    format_version: int
    of: SerializedIdentity


class TrialStore:
    """Stores each trial in one transaction, so a killed search leaves none running or partly written."""

    def __init__(
        self,
        output_directory: Path,
        storage: str | None,
        identity: SerializedIdentity,
        objectives: dict[str, bool],
        migrate_identity: Callable[[SerializedIdentity], SerializedIdentity] = lambda stored: stored,
    ) -> None:
        """Load the stored trials, or raise InputError if their study conflicts with `identity`.

        `storage` is a database URL; the default is a SQLite file in `output_directory`.
        `migrate_identity` converts the identity of a study in format 1.
        """
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._output_directory = output_directory
        self._identity = identity
        self._objectives = objectives
        self._migrate_identity = migrate_identity
        self._url = parse_storage_url(output_directory, storage)
        database_path = output_directory / DATABASE_FILE_NAME
        self._study_name = output_directory.resolve().name if storage else _DEFAULT_STUDY_NAME
        self._display_location = format_storage_url(self._url) if storage else str(database_path)

        # The file is created with the first trial, so a search that fails earlier leaves no identity behind.
        self._study: optuna.Study | None = None
        if storage:
            self._study = self._open_study()
        elif database_path.exists():
            self._check_database_owner()
            self._study = self._open_study()
        stored_trials = self._study.get_trials(deepcopy=False) if self._study else []
        self.trials = [fail_if_damaged(trial) for trial in stored_trials]

    def add_trial(self, trial: FrozenTrial, record: Record) -> None:
        trial.system_attrs[_FIXED_PARAMS_KEY] = dict(trial.params)
        trial.system_attrs[_RECORD_KEY] = _encode_record(record)
        self._study = self._study or self._open_study()
        with self._translate_errors():
            if len(self._study.get_trials(deepcopy=False)) != len(self.trials):
                raise InputError(
                    f'Another search is adding trials to "{self._study_name}" in {self._display_location}. '
                    "Use another --out."
                )
            stored_trial = self._convert_for_storage(trial, self._study.metric_names or [])
            self._study.add_trial(stored_trial)
        self.trials.append(stored_trial)

    def load_records(self) -> dict[str, Record | None]:
        """Return each trial's record by its name, or None where the stored copy is damaged."""
        return {format_trial_name(index): _decode_record(trial) for index, trial in enumerate(self.trials)}

    def list_durations(self, source: ProposalSource | None = None) -> list[float]:
        """Return the duration in seconds of each trial that did not fail, or of those from `source`."""
        return [
            trial.user_attrs["seconds"]
            for trial in self.trials
            if trial.user_attrs.get("figures") and source in (None, trial.user_attrs["source"])
        ]

    def _convert_for_storage(self, trial: FrozenTrial, objective_names: list[str]) -> FrozenTrial:
        """Optuna can change neither the objectives of a study, nor the choices of a parameter's name.

        So `trial` gets the values of the first objectives, and a parameter with new choices gets a suffix.
        """
        stored_distributions = ChainMap(*(stored_trial.distributions for stored_trial in self.trials))
        params, distributions = {}, {}
        for name, distribution in trial.distributions.items():
            stored_name = name
            try:
                check_distribution_compatibility(stored_distributions.get(name, distribution), distribution)
            except ValueError:
                stored_name = f"{name}#{compute_digest(repr(distribution))[:6]}"
            params[stored_name], distributions[stored_name] = trial.params[name], distribution
        stored_trial = copy.copy(trial)
        stored_trial.params, stored_trial.distributions = params, distributions
        if metrics := trial.user_attrs.get("figures"):
            if metrics.keys() >= set(objective_names):
                stored_trial.values = [metrics[name] for name in objective_names]
            else:
                stored_trial.state, stored_trial.values = TrialState.PRUNED, None
        return stored_trial

    def _check_database_owner(self) -> None:
        """Reject a user's own study.db, to which Optuna would add its tables or this study."""
        engine = sqlalchemy.create_engine(self._url, poolclass=sqlalchemy.NullPool)
        with self._translate_errors(), engine.connect() as connection:
            table_names = sqlalchemy.inspect(connection).get_table_names()
            if "studies" in table_names:
                study_names = connection.scalars(sqlalchemy.text("SELECT study_name FROM studies")).all()
                is_foreign = bool(study_names) and self._study_name not in study_names
            else:
                is_foreign = bool(table_names)
        if is_foreign:
            raise InputError(f"{self._display_location} is not from Parefront. Use another --out.")

    def _open_study(self) -> optuna.Study:
        directions = get_directions(self._objectives)
        with self._translate_errors(), warnings.catch_warnings(action="ignore"):
            storage = optuna.storages.RDBStorage(self._url.render_as_string(hide_password=False))
            study = optuna.create_study(
                study_name=self._study_name, storage=storage, directions=directions, load_if_exists=True
            )
            metadata: _StudyMetadata | None = study.user_attrs.get(_METADATA_KEY)
            trial_count = _count_trials(study, storage)
            has_other_objectives = (
                study.metric_names not in (None, list(self._objectives))
                or [direction.name.lower() for direction in study.directions] != directions
            )
            if not metadata and (trial_count or study.user_attrs or has_other_objectives):
                raise InputError(
                    f'The study "{self._study_name}" in {self._display_location} is not from Parefront. '
                    "Use another --out."
                )
            if metadata and trial_count:
                self._identity = self._merge_identity(metadata)
            elif has_other_objectives:  # A search that failed before its first trial created this study.
                optuna.delete_study(study_name=self._study_name, storage=storage)
                study = optuna.create_study(
                    study_name=self._study_name, storage=storage, directions=directions
                )
            study.set_user_attr(
                _METADATA_KEY, _StudyMetadata(format_version=FORMAT_VERSION, of=self._identity)
            )
            if not trial_count:
                study.set_metric_names(list(self._objectives))
        return study

    def _merge_identity(self, metadata: _StudyMetadata) -> SerializedIdentity:
        """Return the current identity with the definitions of earlier metrics and sources too."""
        format_version = metadata["format_version"]
        if format_version > FORMAT_VERSION:
            raise InputError(
                f"{self._display_location} has format_version={format_version}, from a newer Parefront. "
                "Upgrade Parefront."
            )
        stored_identity = self._migrate_identity(metadata["of"]) if format_version == 1 else metadata["of"]
        identity, expected_identity = dict(self._identity), dict(stored_identity)
        for key in _CHANGEABLE_KEYS:
            expected_identity[key] = identity.get(key)
        for key in _EXTENSIBLE_KEYS:
            stored_items, items = stored_identity.get(key, {}), identity.get(key, {})
            assert isinstance(stored_items, dict) and isinstance(items, dict)
            identity[key], expected_identity[key] = stored_items | items, items | stored_items
        if changed_paths := _find_differences(expected_identity, identity):
            raise create_conflict_error(self._output_directory, changed_paths)
        return identity

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert database errors to an InputError that contains no password."""
        try:
            yield
        except (
            sqlalchemy.exc.SQLAlchemyError,
            optuna.exceptions.StorageInternalError,
            ImportError,
            json.JSONDecodeError,
        ) as error:
            cause = error.__cause__ or error
            description = describe_error(getattr(cause, "orig", None) or cause)
            if self._url.password:
                description = description.replace(self._url.password, "***")
            raise InputError(f"The study in {self._display_location} cannot be used. {description}") from None


def create_conflict_error(output_directory: Path, changed_paths: list[str]) -> InputError:
    return InputError(
        f"{output_directory} contains a search that differs in {', '.join(changed_paths)}. "
        "Repeat that search's command to resume it, or use another --out."
    )


def format_trial_name(index: int) -> str:
    return f"trial-{index:03d}"


def _count_trials(study: optuna.Study, storage: optuna.storages.RDBStorage) -> int:
    """Count the trials of `study`. If Parefront created it, first repair attributes that are not JSON."""
    try:
        return len(study.get_trials(deepcopy=False))
    except json.JSONDecodeError:
        if _METADATA_KEY not in study.user_attrs:
            raise
    clear_invalid_attributes(storage, study.study_name)
    return len(study.get_trials(deepcopy=False))


def _encode_record(record: Record) -> str:
    return base64.b64encode(zlib.compress(record.model_dump_json().encode())).decode()


def _decode_record(trial: FrozenTrial) -> Record | None:
    try:
        record_json = zlib.decompress(base64.b64decode(trial.system_attrs[_RECORD_KEY]))
        return parse_record(json.loads(record_json))
    except KeyError, TypeError, ValueError, AttributeError, zlib.error:
        return None


def _find_differences(stored: object, current: object, path: str = "") -> list[str]:
    """Return the paths at which two JSON values differ, such as versions.torch."""
    if compute_digest(stored) == compute_digest(current):
        return []
    differences = []
    if isinstance(stored, dict) and isinstance(current, dict):
        for key in stored | current:
            differences += _find_differences(stored.get(key), current.get(key), f"{path}.{key}".lstrip("."))
        return differences
    return [path]
