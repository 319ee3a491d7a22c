"""The optimizer and the learning-rate schedule of adapters, for any training objective."""

import math
import time
from collections.abc import Callable

import torch
from torch import nn

from parefront.compress.distil.adapters import Adapter

_WARM_UP_FRACTION = 0.05


class TrainingFinished(Exception):
    """Ends a training loop, which may be inside a pipeline's call."""


class Trainer:
    """Adam with a linear warm-up, then a linear decay to zero at `max_steps` or else at the deadline."""

    def __init__(
        self,
        adapters: list[Adapter],
        budget_s: float,
        max_steps: int | None,
        on_progress: Callable[[float], None],
    ) -> None:
        parameter_groups = [
            {"params": list(adapter.parameters(recurse=False)), "peak_lr": adapter.learning_rate}
            for adapter in adapters
        ]
        self._optimizer = torch.optim.Adam(parameter_groups, betas=(0.9, 0.99), fused=True)
        self._max_steps = max_steps
        self._on_progress = on_progress
        self._start_time: float | None = None  # Of the first step.
        self.deadline = time.monotonic() + budget_s
        self.step_count = 0

    def step(self) -> None:
        """Apply and clear the gradients of the adapters. A non-finite gradient is discarded.

        Raises:
            TrainingFinished: This was the last step.
        """
        if self._start_time is None:
            self._start_time = time.monotonic()
        time_fraction = (time.monotonic() - self._start_time) / max(self.deadline - self._start_time, 1e-9)
        progress = (self.step_count + 0.5) / self._max_steps if self._max_steps else time_fraction
        multiplier = max(min(progress / _WARM_UP_FRACTION, (1 - progress) / (1 - _WARM_UP_FRACTION)), 0)
        parameters = []
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_lr"] * multiplier
            parameters += group["params"]
        gradient_norm = nn.utils.clip_grad_norm_(parameters, 1)
        if math.isfinite(gradient_norm):
            self._optimizer.step()
        self._optimizer.zero_grad()
        self.step_count += 1
        self._on_progress(max(progress, time_fraction))
        if self.step_count == self._max_steps or time.monotonic() > self.deadline:
            raise TrainingFinished
