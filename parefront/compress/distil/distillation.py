"""The base class of the methods that train adapters."""

import contextlib
import math
from dataclasses import asdict

import torch
from pydantic import PositiveInt
from torch import nn

from parefront.compress.distil.adapters import Adapter, LowRankAdapter, ScaleAdapter
from parefront.compress.distil.training import Trainer, TrainingFinished
from parefront.compress.draft import Draft
from parefront.compress.method import TargetedMethod
from parefront.compress.no_effect import create_no_effect_error, describe_target
from parefront.core.errors import UnsupportedError
from parefront.core.progress import report_progress
from parefront.core.schema import Duration

_DEFAULT_BUDGET_S = 120
_MIN_STEPS = 3


class Distillation(TargetedMethod):
    """Trains adapters on the targeted layers, and merges them."""

    budget: Duration | None = None
    """The training time. The default is two minutes, or no limit if `steps` is given."""
    steps: PositiveInt | None = None
    """Stop after this many optimizer steps, so that the result does not depend on the machine's speed."""
    rank: PositiveInt = 32
    """The rank of the adapters."""

    @property
    def training_budget_s(self) -> float:
        return self.budget or 0

    def check(self, draft: Draft) -> None:
        if not self._list_layers(draft):
            raise create_no_effect_error(
                f"{describe_target(self)} covers no trainable layer",
                "Target Linear or Conv2d layers inside blocks.",
            )

    def describe_targets(self, draft: Draft) -> dict[str, str]:
        return dict.fromkeys(self._list_layers(draft), "trained")

    def run_training(self, draft: Draft, trainer: Trainer) -> None:
        """Compute the adapters' gradients and call `trainer.step`, until that raises TrainingFinished."""
        raise NotImplementedError

    def train_adapters(self, draft: Draft, objective_key: object = None) -> None:
        """Train the adapters and merge them. `objective_key` adds the objective's inputs to the cache key."""
        schemes = draft.quantization.schemes
        generator = torch.Generator().manual_seed(draft.workload.config.seed)
        draft.backbone.requires_grad_(False)
        adapters: dict[str, Adapter] = {
            name: ScaleAdapter(draft, name)
            if name in schemes
            else LowRankAdapter(draft, name, self.rank, generator)
            for name in self._list_layers(draft)
        }
        parameters = [
            parameter for adapter in adapters.values() for parameter in adapter.parameters(recurse=False)
        ]
        quantization_specs = [
            method.to_spec() for method in draft.get_methods_before(self) if method.family == "quantization"
        ]
        stored_schemes = {name: asdict(scheme) for name, scheme in schemes.items()}
        key = [self.to_spec(), objective_key, quantization_specs, stored_schemes]
        trained_values, step_count = draft.get_or_compute(
            key, lambda: (parameters, self._optimize_adapters(draft, adapters))
        )
        for parameter, value in zip(parameters, trained_values, strict=True):
            parameter.data = value.data
        for name, adapter in adapters.items():
            adapter.merge_into(draft, name)
        draft.history.edits.append(key)
        draft.notes.append(f"Distilled for {step_count} steps.")

    def _list_layers(self, draft: Draft) -> list[str]:
        block_module_names = draft.module_index.select(draft.module_index.blocks, "target")
        layers = draft.layers(name for name in self.chosen(draft) if name in block_module_names)
        return [
            name
            for name, layer in layers.items()
            if type(layer) in (nn.Linear, nn.Conv2d) and getattr(layer, "groups", 1) == 1
        ]

    def _optimize_adapters(self, draft: Draft, adapters: dict[str, Adapter]) -> int:
        """Train with the adapters in place of their layers, and return the number of optimizer steps."""
        for name, adapter in adapters.items():
            draft.replace_module(name, adapter)
        default_budget_s = math.inf if self.steps else _DEFAULT_BUDGET_S
        budget_s = self.budget or default_budget_s
        with report_progress("Distilling") as on_progress, contextlib.suppress(TrainingFinished):
            trainer = Trainer(list(adapters.values()), budget_s, self.steps, on_progress)
            self.run_training(draft, trainer)
        for name, adapter in adapters.items():
            draft.replace_module(name, adapter.layer)
        min_steps = min(self.steps or _MIN_STEPS, _MIN_STEPS)
        if trainer.step_count < min_steps:
            raise UnsupportedError(
                f"budget={budget_s:g}s allowed {trainer.step_count} of the {min_steps} optimizer steps "
                "that are required. Raise budget."
            )
        return trainer.step_count
