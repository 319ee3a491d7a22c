"""The configuration of a study: a search space, objectives, requirements and limits."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from pydantic import PositiveInt, model_validator

from parefront.core.errors import InputError
from parefront.core.schema import Duration, OneOrMore, Schema
from parefront.core.yaml_io import read_yaml
from parefront.results.objectives import Requirement
from parefront.search.space import SearchSpace

_DEFAULT_BUDGET = "10m"
_DEFAULT_METRIC_TIMEOUT_S = 600


class StudyConfig(Schema):
    """A study. Omitted objectives and an omitted recipe come from the workload's defaults."""

    objectives: OneOrMore[str] = ()
    require: OneOrMore[str] = ()
    metrics: OneOrMore[str] = ()  # additional quality metrics, as for --metric
    recipe: dict[str, object] | None = None  # with hyperparameters
    start: tuple[dict[str, object], ...] = ()  # hyperparameter values to try first
    promote: OneOrMore[str] = ()  # the names of trials that must be finalists
    trials: PositiveInt | None = None
    budget: Duration | None = None
    timeout: Duration | None = None  # for one trial

    @model_validator(mode="after")
    def _validate_study(self) -> Self:
        has_duplicates = len(set(self.objectives)) < len(self.objectives)
        if self.objectives and (has_duplicates or not 2 <= len(self.objectives) <= 4):
            raise ValueError(f"objectives={list(self.objectives)}: name two to four different metrics.")
        for requirement in self.require:
            Requirement.parse(requirement)
        if self.recipe is not None:
            SearchSpace(self.recipe, lambda *_: ["*"])  # The groups are unknown until the model loads.
        return self

    @property
    def metric_timeout(self) -> float:
        """The timeout of one call of a user's metric, also on the original's outputs."""
        return self.timeout or min(self.budget or _DEFAULT_METRIC_TIMEOUT_S, _DEFAULT_METRIC_TIMEOUT_S)

    def with_overrides(
        self,
        trials: int | None,
        budget: str | float | None,
        require: Sequence[str],
        promote: Sequence[str] = (),
    ) -> StudyConfig:
        """Return a copy with the caller's options. With no limit and nothing to promote, `budget` is 10m."""
        values = self.model_dump() | {
            "require": [*self.require, *require],
            "promote": [*self.promote, *promote],
        }
        if trials is not None:
            values["trials"] = trials
        if budget is not None:
            values["budget"] = budget
        if values["trials"] is None and values["budget"] is None and not values["promote"]:
            values["budget"] = _DEFAULT_BUDGET
        return StudyConfig.parse(values, "")


def read_study(source: str | os.PathLike[str] | Mapping[str, object] | None) -> StudyConfig:
    """Parse a study from a YAML file or a mapping. None gives the default study."""
    if source is None or isinstance(source, Mapping):
        return StudyConfig.parse(dict(source or {}), "study")
    data = read_yaml(Path(source))
    if isinstance(data, dict) and "apply" in data:
        raise InputError(
            f'{source} is a recipe. In a study, "runtime" and "apply" go under the key "recipe".'
        )
    return StudyConfig.parse(data, str(source))
