"""Deciding at which steps cached features are reused. The decision is made in Python on every runtime."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from parefront.compress.features import FeatureCaching
from parefront.core.private_api import tree_map
from parefront.models.diffusion.step_tracker import StepTracker


@dataclass
class _BranchState:
    batch_size: int
    probe: Tensor | None = None  # The leading blocks' residual at the last cache miss.
    features_by_step: dict[int, list[Any]] = field(default_factory=dict)


class CachePolicy:
    """Keeps separate features for each guidance branch of each pipeline call."""

    def __init__(self, config: FeatureCaching, step_tracker: StepTracker) -> None:
        self._config = config
        self._step_tracker = step_tracker

    def look_up(self, batch_size: int, probe: Tensor | None = None) -> list[Any] | None:
        """Return the features for this step, or None if the caller must compute and `store` them.

        `threshold` bounds the relative change of `probe` since the last cache miss.
        """
        tracker = self._step_tracker
        if not tracker.is_active:
            return None
        branch = tracker.state.get(tracker.branch_index)
        if branch is None or branch.batch_size != batch_size:
            branch = tracker.state[tracker.branch_index] = _BranchState(batch_size)
        if not branch.features_by_step or not self._can_reuse(branch, probe):
            branch.probe = probe
            return None
        tracker.counters["cache_hits"] += 1
        return extrapolate_features(branch.features_by_step, tracker.step_index)

    def store(self, features: list[Any]) -> None:
        """Keep `features` for this step, and evict all but the last `order` + 1 steps."""
        tracker = self._step_tracker
        if not tracker.is_active:
            return
        features_by_step = tracker.state[tracker.branch_index].features_by_step
        features_by_step[tracker.step_index] = features
        for step_index in list(features_by_step)[: -self._config.order - 1]:
            del features_by_step[step_index]

    def _can_reuse(self, branch: _BranchState, probe: Tensor | None) -> bool:
        config, step_index = self._config, self._step_tracker.step_index
        if not self._step_tracker.is_within(config.window):
            return False
        if config.reuse_at:
            return step_index in config.reuse_at
        if config.interval and step_index - max(branch.features_by_step) >= config.interval:
            return False
        if config.threshold is None or branch.probe is None or probe is None:
            return True
        absolute_change = (probe - branch.probe).abs().flatten(1).mean(1)
        relative_change = absolute_change / branch.probe.abs().flatten(1).mean(1)
        return bool(relative_change.max() < config.threshold)


def extrapolate_features[T](features_by_step: Mapping[int, T], step_index: int) -> T:
    """Evaluate at `step_index` the Lagrange polynomial through `features_by_step`, for every tensor."""
    if len(features_by_step) == 1:
        return next(iter(features_by_step.values()))
    weights = [
        math.prod((step_index - root) / (node - root) for root in features_by_step if root != node)
        for node in features_by_step
    ]

    def combine_leaves(*leaves: Tensor) -> Tensor | int | None:
        if leaves[0] is None:  # A module's output may have empty positions.
            return None
        return sum(weight * leaf for weight, leaf in zip(weights, leaves, strict=True))

    features: T = tree_map(combine_leaves, *features_by_step.values())
    return features
