"""What a search stores in an Optuna study: the directions, and each trial's user attributes."""

from collections.abc import Mapping
from typing import Literal, TypedDict

type MetricValues = dict[str, float]  # point estimates, by metric name
type ProposalSource = Literal["start", "sweep", "model"]


class TrialAttributes(TypedDict, total=False):
    """The user attributes of a trial. The keys are part of the format of study.db."""

    # The sampler sets these.
    recipe_key: str | None  # None if the stored value is damaged
    source: ProposalSource
    # The runner sets these.
    name: str
    seconds: float  # to build, time and score the recipe
    figures: MetricValues | None  # every metric and "seconds"; None for a failed trial


def get_directions(objectives: Mapping[str, bool]) -> list[Literal["maximize", "minimize"]]:
    return ["maximize" if maximize else "minimize" for maximize in objectives.values()]
