"""The default values that depend on a workload's task. This module does not import torch."""

from dataclasses import dataclass
from typing import Literal

from parefront.results.metrics import METRICS


@dataclass(frozen=True)
class TaskDefaults:
    sample_count: int  # Samples to score, unless --samples is given.
    output_type: Literal["text", "image"]  # What a custom metric and the report's examples receive.
    timing_metrics: tuple[str, ...]  # What a timed call measures in addition to its latency.
    negligible_loss: float  # In the units of a sensitivity analysis.
    calls_for_full_scoring: int  # A search budget of fewer calls scores its finalists on fewer samples.
    needs_warm_up_call: bool  # A pipeline's call is so long that its start-up cost is insignificant.
    adapter_learning_rate: float  # Of distillation.
    can_train_quantized_scales: bool
    shares_quantized_kernel: bool  # All layers of one scheme run on one kernel, and so save alike.


LANGUAGE_DEFAULTS = TaskDefaults(
    sample_count=32,
    output_type="text",
    timing_metrics=("first_token_s", "token_s"),
    negligible_loss=METRICS["kl"].negligible_threshold or 0,
    calls_for_full_scoring=120,
    needs_warm_up_call=True,
    adapter_learning_rate=1e-3,
    can_train_quantized_scales=True,
    shares_quantized_kernel=True,
)
DIFFUSION_DEFAULTS = TaskDefaults(
    sample_count=16,
    output_type="image",
    timing_metrics=("step_s", "denoiser_calls"),
    negligible_loss=1.5e-4,  # Relative squared error of the denoiser's output.
    calls_for_full_scoring=50,
    needs_warm_up_call=False,
    adapter_learning_rate=2e-4,
    can_train_quantized_scales=False,
    shares_quantized_kernel=False,
)
