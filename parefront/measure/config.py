"""The options of a measurement."""

from collections.abc import Callable

from pydantic import Field, PositiveFloat

from parefront.core.schema import Duration, OneOrMore
from parefront.models.config import WorkloadConfig

# A metric's name, FILE.py:FUNCTION, MODULE:FUNCTION, lm-eval:TASK, alignment:MODEL, or a function.
type MetricSource = str | Callable[..., object]


class BenchmarkConfig(WorkloadConfig):
    """Each field is a command-line option, and a keyword of the Python API."""

    metric: OneOrMore[str | Callable[..., object]] = Field(
        (), description="An additional quality metric: its name, FILE.py:FUNCTION, or lm-eval:TASK."
    )
    precision: float = Field(
        0.02, gt=0, lt=1, description="Stop timing at this relative error of each speed-up (0.02)."
    )
    max_timing: Duration = Field(60, description="The maximum duration of timing (60s).")
    alternate: bool = Field(
        False, description="Offload all but the active model to disk, even if all fit in memory."
    )
    save_outputs: bool = Field(
        False, description="Write each sample's output and scores to outputs/NAME.jsonl."
    )
    verbose: bool = Field(
        False, description="Print the tracebacks and library warnings that the log file contains."
    )
    cache_gb: PositiveFloat = Field(
        20, description="The maximum size of the output directory's cache, in GB (20)."
    )
    price: PositiveFloat | None = Field(None, description="The machine's price per hour, for cost_per_1k.")
    watts: PositiveFloat | None = Field(
        None, description="The machine's power draw, to estimate energy_j without a hardware counter."
    )
