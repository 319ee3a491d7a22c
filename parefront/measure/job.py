"""What one command measures: a model, its options and its output directory."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from parefront.core.plugins import list_entry_points
from parefront.measure.config import BenchmarkConfig, MetricSource
from parefront.results.metrics import METRICS, MIN_DINO_SAMPLES, get_metric

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from parefront.compress.method import Method


# By task. They need a scoring model, so they are not among the metrics that a workload always computes.
_OPTIONAL_TOLERANCE_METRICS = {"diffusion": "dino"}


@dataclass(frozen=True)
class Job:
    model: object  # A hub name, a directory or a live model.
    task: str
    config: BenchmarkConfig
    tokenizer: PreTrainedTokenizerBase | None
    output_directory: Path
    methods: Mapping[str, type[Method]]  # Registered in the parent process, so unknown to the worker.
    metric_timeout_s: float = math.inf  # For one call of a custom metric.
    export_format: str | None = None  # In which variants are saved. None is the native format.

    def with_metrics(self, metrics: Iterable[MetricSource], criterion_names: Iterable[str]) -> Job:
        """Return a copy that also scores `metrics`, and the quality metrics in `criterion_names`.

        Args:
            metrics: Added to `config.metric`.
            criterion_names: The metrics of objectives and requirements, in any case. Only those of a
                built-in quality metric or of a plug-in add anything.
        """
        sources = [*self.config.metric, *metrics]
        # alignment:MODEL already provides the metric alignment.
        provided_names = {str(source).partition(":")[0].lower() for source in sources}
        function_names = {_get_function_name(source).lower() for source in sources}
        plugin_names = {
            entry_point.name.lower(): entry_point.name
            for entry_point in list_entry_points("parefront.metrics")
        }
        for name in dict.fromkeys(name.strip().lower() for name in criterion_names):
            if name in provided_names:
                continue
            if name in METRICS:
                if METRICS[name].is_quality:
                    sources.append(name)
            elif name in plugin_names and name not in function_names:
                sources.append(plugin_names[name])
        return replace(self, config=self.config.model_copy(update={"metric": tuple(sources)}))

    def with_tolerance_metric(self, required_names: Iterable[str]) -> Job:
        """Return a copy that scores the metric of the default tolerance, unless a requirement replaces it."""
        has_quality_limit = any(get_metric(name.strip().lower()).is_quality for name in required_names)
        metric_name = _OPTIONAL_TOLERANCE_METRICS.get(self.task)
        if has_quality_limit or not metric_name or (self.config.samples or math.inf) < MIN_DINO_SAMPLES:
            return self
        return self.with_metrics((), [metric_name])


def _get_function_name(source: MetricSource) -> str:
    if isinstance(source, str):
        return source.rpartition(":")[2]
    return getattr(source, "__name__", type(source).__name__)
