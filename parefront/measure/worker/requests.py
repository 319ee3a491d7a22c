"""The requests that a worker serves. The parent process can import this module without torch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, override

from pydantic import JsonValue

from parefront.data.splits import Split
from parefront.measure.job import Job
from parefront.measure.plan import DefaultSearchSpace, EvaluationPlan, SensitivityProbe, WorkerInfo
from parefront.results.records import Record

if TYPE_CHECKING:
    from parefront.measure.evaluator import Evaluator
    from parefront.recipes.recipe import Recipe, RecipeRequest


class WorkerRequest[T]:
    """A request whose result has the type `T`."""


class RequestSender(Protocol):
    """A connection to a worker, on this machine or on another."""

    def send_request[T](self, request: WorkerRequest[T], timeout_s: float | None = None) -> T:
        """Return the result of `request`, or raise its error."""


@dataclass(frozen=True)
class LoadJob(WorkerRequest[None]):
    """Create the worker's `Evaluator`. It must precede all other requests."""

    job: Job
    scratch_directory: Path


class EvaluatorRequest[T](WorkerRequest[T], ABC):
    """A request to the worker's `Evaluator`, whose methods document the results."""

    @abstractmethod
    def execute(self, evaluator: Evaluator) -> T:
        """Compute the result, in the worker process."""


@dataclass(frozen=True)
class GetWorkerInfo(EvaluatorRequest[WorkerInfo]):
    @override
    def execute(self, evaluator: Evaluator) -> WorkerInfo:
        return evaluator.get_info()


@dataclass(frozen=True)
class SelectSupportedRecipe(EvaluatorRequest["Recipe"]):
    request: RecipeRequest

    @override
    def execute(self, evaluator: Evaluator) -> Recipe:
        return evaluator.select_supported_recipe(self.request)


@dataclass(frozen=True)
class ListGroups(EvaluatorRequest[list[str]]):
    """List the module groups of a per-group hyperparameter, as `ModuleIndex.list_groups` does."""

    per: str
    target: tuple[str, ...]
    exclude: tuple[str, ...]

    @override
    def execute(self, evaluator: Evaluator) -> list[str]:
        return evaluator.workload.module_index.list_groups(self.per, self.target, self.exclude)


@dataclass(frozen=True)
class GetDefaultSearchSpace(EvaluatorRequest[DefaultSearchSpace]):
    @override
    def execute(self, evaluator: Evaluator) -> DefaultSearchSpace:
        return evaluator.get_default_search_space()


@dataclass(frozen=True)
class EstimateLatency(EvaluatorRequest[float]):
    @override
    def execute(self, evaluator: Evaluator) -> float:
        return evaluator.estimate_latency()


@dataclass(frozen=True)
class PrefetchOutputs(EvaluatorRequest[dict[Split, int]]):
    plans: list[EvaluationPlan]

    @override
    def execute(self, evaluator: Evaluator) -> dict[Split, int]:
        return evaluator.prefetch_outputs(self.plans)


@dataclass(frozen=True)
class MeasureSensitivity(EvaluatorRequest[Record]):
    base: Recipe
    probes: list[SensitivityProbe]

    @override
    def execute(self, evaluator: Evaluator) -> Record:
        return evaluator.measure_sensitivity(self.base, self.probes)


@dataclass(frozen=True)
class MigrateConditions(EvaluatorRequest[dict[str, JsonValue]]):
    conditions: dict[str, JsonValue]  # Of format 1. Other keys are returned unchanged.
    transformers_version: str | None

    @override
    def execute(self, evaluator: Evaluator) -> dict[str, JsonValue]:
        return evaluator.migrate_conditions(self.conditions, self.transformers_version)


@dataclass(frozen=True)
class CheckSaveable(EvaluatorRequest[None]):
    recipes: list[Recipe]

    @override
    def execute(self, evaluator: Evaluator) -> None:
        evaluator.check_saveable(self.recipes)


@dataclass(frozen=True)
class MeasureAndReleaseVariants(EvaluatorRequest[list[Record]]):
    requests: list[RecipeRequest]
    plan: EvaluationPlan

    @override
    def execute(self, evaluator: Evaluator) -> list[Record]:
        return evaluator.measure_and_release_variants(self.requests, self.plan)


@dataclass(frozen=True)
class MeasureVariants(EvaluatorRequest[list[Record]]):
    requests: list[RecipeRequest]
    plan: EvaluationPlan

    @override
    def execute(self, evaluator: Evaluator) -> list[Record]:
        return evaluator.measure_variants(self.requests, self.plan)


@dataclass(frozen=True)
class WriteVariant(EvaluatorRequest[None]):
    name: str
    directory: Path

    @override
    def execute(self, evaluator: Evaluator) -> None:
        evaluator.write_variant(self.name, self.directory)


@dataclass(frozen=True)
class ReleaseVariants(EvaluatorRequest[dict[str, dict[str, float]]]):
    saved_directories: dict[str, Path]

    @override
    def execute(self, evaluator: Evaluator) -> dict[str, dict[str, float]]:
        return evaluator.release_variants(self.saved_directories)
