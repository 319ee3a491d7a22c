"""What a search needs before its first trial: its objectives, its space and the sensitivity map."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from parefront.core.errors import UnsupportedError
from parefront.measure.plan import EvaluationPlan, WorkerInfo
from parefront.measure.worker.requests import GetDefaultSearchSpace, ListGroups, MeasureSensitivity
from parefront.recipes.recipe import Recipe
from parefront.results.changes import FAMILIES
from parefront.results.metrics import get_metric
from parefront.results.objectives import Requirement, get_default_objectives, resolve_metric_name
from parefront.results.records import Record, StudyCriteria
from parefront.results.selection import get_default_tolerances
from parefront.search.config import StudyConfig
from parefront.search.executors.client import WorkerClient, check_recipe
from parefront.search.knapsack import Knapsack, create_probes
from parefront.search.space import SearchSpace
from parefront.search.start_points import StartEntry, get_base_point, parse_start_entry
from parefront.search.sweeps import create_sweeps


@dataclass(frozen=True)
class SearchContext:
    """A study, resolved for one model."""

    worker_info: WorkerInfo
    objectives: dict[str, bool]  # whether each is maximized
    requirements: list[Requirement]
    template: Mapping[str, object]  # the recipe with hyperparameters
    start_points: list[StartEntry]
    space: SearchSpace
    leading_point_count: int  # the start points that precede the map of the families
    unsupported_families: Mapping[str, str]  # the cause, by family

    @classmethod
    def create(cls, study: StudyConfig, worker: WorkerClient) -> Self:
        """Resolve the metric names, defaults and module groups of `study` on the model of `worker`."""
        metrics = worker.info.metrics
        objective_names = [
            resolve_metric_name(name, metrics, "objectives")
            for name in study.objectives or get_default_objectives(metrics)
        ]
        objectives = {name: metrics[name] for name in objective_names}
        requirements = [
            replace(requirement, metric=resolve_metric_name(requirement.metric, metrics, "require"))
            for requirement in map(Requirement.parse, study.require)
        ]
        template: Mapping[str, object] | None = study.recipe
        start_points: list[StartEntry] = list(study.start)
        unsupported_families = {}
        if template is None:
            default = worker.send_request(GetDefaultSearchSpace())
            template, unsupported_families = default.template, default.unsupported_families
            start_points = [{**default.start_points[0], **entry} for entry in study.start]
            start_points += default.start_points
        space = SearchSpace(
            template, lambda per, target, exclude: worker.send_request(ListGroups(per, target, exclude))
        )
        for entry in start_points:
            parse_start_entry(space, entry)  # An invalid entry must fail before any measurement.
        leading_count = max(len(study.start), 1)
        return cls(
            worker.info,
            objectives,
            requirements,
            template,
            start_points,
            space,
            leading_count,
            unsupported_families,
        )

    @property
    def criteria(self) -> StudyCriteria:
        requirements = [str(requirement) for requirement in self.requirements]
        return StudyCriteria(objectives=list(self.objectives), requirements=requirements)

    @property
    def tolerances(self) -> list[Requirement]:
        """The default quality limits of the recommendation. They do not constrain the trials."""
        return get_default_tolerances(self.worker_info.metrics, self.objectives, self.requirements)

    @property
    def _early_stopping_limits(self) -> list[Requirement]:
        """The quality limits, unless a quality objective has none and so needs all of a trial's samples."""
        limits = [
            limit for limit in [*self.requirements, *self.tolerances] if get_metric(limit.metric).is_quality
        ]
        unbounded_names = self.objectives.keys() - {limit.metric for limit in limits}
        return [] if any(get_metric(name).is_quality for name in unbounded_names) else limits

    @property
    def required_metrics(self) -> set[str]:
        """The names of the metrics that every trial must have."""
        return {*self.objectives, *(requirement.metric for requirement in self.requirements)}

    def create_trial_plan(self, has_short_budget: bool) -> EvaluationPlan:
        """With a short budget, a trial has half the samples, and stops once its feasibility is settled."""
        return EvaluationPlan(
            job="search",
            split="search",
            timing="quick",
            sample_fraction=0.5 if has_short_budget else 1,
            stops_when_degraded=True,
            early_stopping_limits=self._early_stopping_limits if has_short_budget else [],
            measures_memory="memory_mb" in self.required_metrics,
            requirements=self.requirements,
        )

    def describe_unmapped_families(self) -> dict[str, str]:
        """Return the reason for each family that acts alone at no point of the space."""
        causes = self.unsupported_families
        sweeps = create_sweeps(self.space, get_base_point(self.space, self.start_points))
        return {
            family: f"The search has no recipe of {family} alone. {causes.get(family, '')}".strip()
            for family in FAMILIES
            if family not in sweeps
        }

    def create_knapsack(self, sensitivity_record: Record | None) -> Knapsack:
        return Knapsack(
            self.space,
            sensitivity_record.sensitivity if sensitivity_record else [],
            gain_is_size=any(get_metric(name).is_footprint for name in self.objectives),
            negligible_loss=self.worker_info.defaults.negligible_loss,
        )

    def is_mapped_by(self, sensitivity_record: Record) -> bool:
        """Return whether the record has an effect for each per-group option of the space."""
        mapped_options = [effect.option for effect in sensitivity_record.sensitivity]
        return all(probe.option in mapped_options for probe in create_probes(self.space))

    def measure_sensitivity(self, worker: WorkerClient, timeout_s: float | None = None) -> Record:
        """Measure each per-group option, relative to the first start point without its per-group methods."""
        base_point = get_base_point(self.space, self.start_points)
        base_recipe = self.space.build_recipe(base_point, with_groups=False)
        try:
            base_recipe = check_recipe(worker, base_recipe)
        except UnsupportedError:
            base_recipe = Recipe(runtime=base_recipe.runtime)
        record = worker.send_request(MeasureSensitivity(base_recipe, create_probes(self.space)), timeout_s)
        if any(effect.latency_saving > 0 for effect in record.sensitivity):
            knapsack = Knapsack(self.space, record.sensitivity, gain_is_size=False)
            predictions = map(knapsack.predict_effect, knapsack.compute_greedy_front())
            record.predicted_front = [(prediction.loss, prediction.gain) for prediction in predictions]
        return record
