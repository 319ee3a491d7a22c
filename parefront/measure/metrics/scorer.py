"""The interface of a quality metric's computation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from parefront.measure.metrics.outputs import ModelOutputs
from parefront.models.capability import Capability
from parefront.results.metrics import Metric

type ScoreValues = dict[str, list[float]]  # For each metric, one value per sample.

TASK_SAMPLE_COUNT = 200  # Right-or-wrong scores need many more samples than KL does.


@dataclass(frozen=True)
class Scorer:
    """Computes one value per sample for each of its metrics.

    Attributes:
        metrics: The metrics by name.
        score: Returns the values for the samples of its argument. It also scores the original.
        requires: The capability that the workload must have, or None for any workload.
        sample_count: The default number of samples, if the workload's default is too small.
        has_own_inputs: Whether it scores its own data set instead of the workload's samples.
        definition: A string that changes with its code or its scoring model. It is stored in records.
        is_relative: Whether it is a custom metric that compares with the original's output.
    """

    metrics: Mapping[str, Metric]
    score: Callable[[ModelOutputs], ScoreValues]
    requires: type[Capability] | None = None
    sample_count: int | None = None
    has_own_inputs: bool = False
    definition: str = ""
    is_relative: bool = False
