"""Statistics of each layer's inputs on the calibration split, and pruning of input channels."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from parefront.compress.draft import Draft
from parefront.models.tensors import observe_modules, reshape_layer


def get_input_statistics(draft: Draft) -> dict[str, Tensor]:
    """Return the mean and mean square of each input channel, stacked, for the backbone's Linear layers."""
    return draft.get_or_compute("input statistics", lambda: _measure_input_statistics(draft))


def get_input_energy(draft: Draft) -> dict[str, Tensor]:
    """Return the mean square of each input channel, for the backbone's Linear layers."""
    return {name: energy for name, (_, energy) in get_input_statistics(draft).items()}


def keep_input_channels(layer: nn.Linear | nn.Conv2d, indices: Tensor, input_mean: Tensor) -> None:
    """Remove the input channels outside `indices`.

    If `layer` has a bias, their mean contribution is added to it (FLAP, An et al. 2023).
    """
    bias: Tensor | None = layer.bias
    if bias is not None:
        removed_contribution = layer.weight.float() @ input_mean.index_fill(0, indices, 0)
        bias = bias + removed_contribution.to(bias.dtype)
    reshape_layer(layer, layer.weight[:, indices], bias)


def _measure_input_statistics(draft: Draft) -> dict[str, Tensor]:
    batch_statistics: dict[str, list[Tensor]] = defaultdict(list)

    def record_batch(name: str, inputs: Tensor, _: object) -> None:
        rows = inputs.float().flatten(0, -2)
        batch_statistics[name].append(torch.stack([rows.mean(0), rows.square().mean(0)]))

    with observe_modules(draft.get_backbone_modules(nn.Linear).items(), record_batch):
        draft.workload.run_calibration(draft.model)
    return {name: torch.stack(statistics).mean(0) for name, statistics in batch_statistics.items()}
