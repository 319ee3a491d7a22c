"""Skipping a denoiser's unconditional pass at the steps outside a guidance window."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from parefront.compress.editable_model import EditableModel
from parefront.compress.features import GuidanceWindow
from parefront.core.private_api import tree_map_only
from parefront.models.diffusion.step_tracker import StepTracker
from parefront.models.hooks import HookOrder, MethodCall, add_hook
from parefront.models.tensors import bind_arguments, slice_batch

_CONDITIONAL_OUTPUT = "conditional_output"  # A key of `StepTracker.state`.


def attach_guidance_window(instance: EditableModel, feature: GuidanceWindow) -> None:
    """Make the denoiser of `instance` run only its conditional pass outside `feature.window`."""
    step_tracker = instance.model.step_tracker
    step_tracker.add_counter(instance.backbone, "unguided_steps")
    hook = _GuidanceHook(instance.backbone, step_tracker, feature)
    add_hook(instance.backbone, "forward", hook.run_denoiser, HookOrder.GUIDANCE)


class _GuidanceHook:
    """Returns the conditional output for both branches, so that the guidance formula yields it too."""

    def __init__(self, denoiser: nn.Module, step_tracker: StepTracker, feature: GuidanceWindow) -> None:
        self._denoiser = denoiser
        self._step_tracker = step_tracker
        self._feature = feature

    def run_denoiser(self, call_next: MethodCall, /, *args: object, **kwargs: object) -> object:
        if not self._step_tracker.is_guided or self._step_tracker.is_within(self._feature.window):
            return call_next(*args, **kwargs)
        arguments = bind_arguments(self._denoiser, args, kwargs)
        if self._feature.layout == "two calls":
            return self._repeat_conditional_call(call_next, arguments)
        batch_size = len(next(iter(arguments.values())))
        is_conditional_first = self._feature.layout == "batch, conditional first"
        conditional_rows = slice(batch_size // 2) if is_conditional_first else slice(batch_size // 2, None)
        self._step_tracker.counters["unguided_steps"] += 1
        output = call_next(**slice_batch(arguments, conditional_rows))
        return tree_map_only(Tensor, lambda tensor: torch.cat([tensor, tensor]), output)

    def _repeat_conditional_call(self, call_next: MethodCall, arguments: Mapping[str, object]) -> object:
        step_tracker = self._step_tracker
        if step_tracker.branch_index % 2 == 0:
            step_tracker.state[_CONDITIONAL_OUTPUT] = call_next(**arguments)
        else:
            step_tracker.counters.update(unguided_steps=1, skipped_calls=1)
        return step_tracker.state[_CONDITIONAL_OUTPUT]
