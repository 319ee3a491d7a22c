"""The parameters of an evaluation, and the description of a worker."""

import math
from dataclasses import dataclass, field
from typing import Literal

from parefront.data.splits import Split
from parefront.models.search_space import StartPoint
from parefront.models.task_defaults import TaskDefaults
from parefront.results.conditions import Conditions
from parefront.results.objectives import Requirement
from parefront.results.specs import MethodSpec, RecipeSpec


@dataclass(frozen=True)
class EvaluationPlan:
    job: Literal["run", "score", "search", "ablation", "sensitivity"]
    split: Split = "held-out"
    timing: Literal["full", "quick", "none"] = "full"
    sample_fraction: float = 1  # Of the default sample count.
    sample_divisor: int = 1  # A variant is scored on the original's sample count divided by this.
    budget_s: float = math.inf  # From the start of the evaluation to the end of timing.
    timeout_s: float = math.inf  # For each recipe, which fails when it is exceeded.
    scores_after_timing: bool = False  # With full timing: the timed calls then supply the first images.
    measures_memory: bool = False  # With quick timing. Full timing always does.
    stops_when_degraded: bool = False  # Stop scoring as soon as the first samples show degraded quality.
    # With `stops_when_degraded`: also stop once the intervals show whether the variant is within these.
    early_stopping_limits: list[Requirement] = field(default_factory=list)
    requirements: list[Requirement] = field(default_factory=list)
    # With these, the later timing rounds go only to the variants that may be the fastest within them.
    recommendation_limits: list[Requirement] = field(default_factory=list)


@dataclass(frozen=True)
class SensitivityProbe:
    option: MethodSpec
    groups: list[str]  # Module groups, each a value for the option's `within`.


@dataclass(frozen=True)
class DefaultSearchSpace:
    template: RecipeSpec  # A recipe with hyperparameters.
    start_points: list[StartPoint]
    unsupported_families: dict[str, str]  # For a family with a method that does not apply, the cause.


@dataclass(frozen=True)
class WorkerInfo:
    conditions: Conditions
    metrics: dict[str, bool]  # The metrics that every variant will have, each with its `maximize`.
    definitions: dict[str, str]  # For each quality metric, a digest of its code or its scoring model.
    other_devices: list[str]  # Of the same type, on the worker's machine.
    defaults: TaskDefaults
