"""The records of one search, which are restored on resume and written to the output directory."""

from collections.abc import Collection
from pathlib import Path

import moocore
import numpy as np

from parefront.core.errors import InputError, suggest_nearest
from parefront.results.ablation import create_ablations
from parefront.results.metrics import get_metric
from parefront.results.objectives import get_cost_vector, get_default_objectives, get_point_estimates
from parefront.results.record_files import StoredRecords, replace_record
from parefront.results.records import ORIGINAL, Record
from parefront.results.specs import RecipeSpec
from parefront.results.summary import compute_metrics
from parefront.search.context import SearchContext
from parefront.search.final_cost import FinalCost
from parefront.search.ranking import TrialRanking
from parefront.search.storage import TrialStore


class SearchRecords:
    """The original's record, one for each trial, the ablations and the sensitivity map."""

    def __init__(
        self, output_directory: Path, context: SearchContext, promoted_names: Collection[str]
    ) -> None:
        self.promoted_names = promoted_names
        self.output_directory = output_directory
        self.by_name: dict[str, Record] = {}
        self.ranking = TrialRanking(context.objectives, context.requirements, context.tolerances)
        self.has_damaged_records = False  # A damaged file may have been a finalist's.
        self.notes: list[str] = []
        self._conditions = context.worker_info.conditions
        self._criteria = context.criteria
        self._criterion_names = context.required_metrics | {limit.metric for limit in context.tolerances}

    def restore_trials(self, stored_records: StoredRecords, trial_store: TrialStore) -> None:
        """Load the earlier trials. Each is in the database and in a file, so either copy restores the other.

        The file may have a newer record of the trial, from a final measurement.
        """
        self.by_name = {
            record.name: record
            for record in stored_records.records
            if record.provenance.study and record.conditions == self._conditions
        }
        database_records = trial_store.load_records()
        for name, record in self.by_name.items():
            if record.provenance.job == "search" and name != ORIGINAL and name not in database_records:
                raise InputError(
                    f"{self.output_directory} contains {name}, which the study's database lacks. "
                    "Use the same --storage as before."
                )
        for name, database_record in database_records.items():
            if database_record and name not in self.by_name:
                self.save_record(database_record.with_conditions(self._conditions))
                if any(path.name.startswith(f"{name}-") for path in stored_records.damaged_paths):
                    self.has_damaged_records = True
            if name in self.by_name:
                self.ranking.add_record(self.get_trial_record(name))
            else:
                self.notes.append(f"{name} is damaged in the study and has no record, so it was skipped.")
        self._check_promoted_names(database_records.keys() & self.by_name.keys())

    def get_trial_record(self, name: str) -> Record:
        """Return the measurement of the trial `name` on the search split."""
        return self.by_name[name].trial_record or self.by_name[name]

    def list_incomplete_trials(self) -> list[Record]:
        """Return the trials that lack the metric of a new objective or limit, the best ones first."""
        records = [
            self.get_trial_record(name)
            for name, record in sorted(self.by_name.items())
            if record.provenance.job == "search" and record.status != "failed" and name != ORIGINAL
            if not self._criterion_names <= (self.ranking.get_metrics(name) or {}).keys()
        ]
        if not records:
            return []
        points = [get_point_estimates(compute_metrics(record)) for record in records]
        shared_names = [name for name in points[0] if all(name in point for point in points)]
        objectives = {
            name: get_metric(name).maximize for name in get_default_objectives(shared_names, "speedup")
        }
        ranks = moocore.pareto_rank([get_cost_vector(point, objectives) for point in points])
        order = np.lexsort([ranks, [record.name not in self.promoted_names for record in records]])
        return [records[index] for index in order]

    def list_missing_ablations(self, record: Record) -> dict[str, RecipeSpec]:
        """Return the ablations of `record` that neither a trial nor an earlier ablation has measured."""
        quality_names = {name for name in self._criteria.objectives if get_metric(name).is_quality}
        measured_recipes = [
            other.recipe
            for other in self.by_name.values()
            if other.provenance.job != "sensitivity"
            if other.status == "failed" or quality_names <= (other.trial_record or other).scores.keys()
        ]
        return {
            name: recipe
            for name, recipe in create_ablations(record).items()
            if recipe not in measured_recipes
        }

    def update_criteria(self) -> None:
        """Store the study's current objectives and requirements in the records that have earlier ones."""
        for record in list(self.by_name.values()):
            if record.criteria != self._criteria:
                self.save_record(record)

    def save_record(self, record: Record) -> None:
        """Mark `record` as this study's, and write it in place of any earlier record of its name."""
        record.criteria = self._criteria
        record.provenance.study = True
        replace_record(self.output_directory, self.by_name.get(record.name, record), record)
        self.by_name[record.name] = record

    def select_finalists(self, cost: FinalCost, max_duration_s: float) -> list[Record]:
        """Return the trial records of the finalists, without those that failed in a final measurement."""
        failed_names = {name for name, record in self.by_name.items() if record.status == "failed"}
        return self.ranking.select_finalists(failed_names, cost, max_duration_s, self.promoted_names)

    def _check_promoted_names(self, trial_names: Collection[str]) -> None:
        for name in self.promoted_names:
            if name not in trial_names:
                hint = suggest_nearest(name, trial_names)
                raise InputError(f'--promote: {self.output_directory} has no trial "{name}". {hint}')
            if self.by_name[name].status == "failed":
                raise InputError(f"--promote: {name} has failed. {self.by_name[name].error}")
