"""A rough forecast of the duration of a run."""

import math

from parefront.measure.config import BenchmarkConfig
from parefront.models.workload import Workload

_MIN_TIMED_CALLS = 4


def format_duration_forecast(workload: Workload, config: BenchmarkConfig, latency_s: float) -> str:
    """Return a message that estimates the duration of scoring, calibration and timing from `latency_s`."""
    sample_count = config.samples or workload.defaults.sample_count
    scoring_s = workload.estimate_scoring_calls(sample_count) * latency_s
    timing_s = max(config.max_timing, _MIN_TIMED_CALLS * latency_s)
    minutes = math.ceil((scoring_s + timing_s) / 60)
    return f"The original's latency is {latency_s:.3g} s. One quantized variant takes about {minutes} min."
