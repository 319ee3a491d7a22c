"""Small trainable wrappers of a layer, which are merged into it after training."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

from parefront.compress.draft import Draft
from parefront.compress.schemes import QuantizedWeight
from parefront.core.private_api import convolve
from parefront.models.tensors import set_weight

type Adapter = LowRankAdapter | ScaleAdapter


class LowRankAdapter(nn.Module):
    """Trains a low-rank update of a float layer (LoRA, Hu et al. 2021). Pruned weights stay zero."""

    def __init__(self, draft: Draft, name: str, rank: int, generator: torch.Generator) -> None:
        super().__init__()
        self.learning_rate = draft.workload.defaults.adapter_learning_rate
        self.layer = draft.layers([name])[name]
        weight = self.layer.weight
        row_count, column_count = weight.flatten(1).shape
        down = torch.randn(rank, column_count, generator=generator) / column_count**0.5
        self.down = nn.Parameter(down.to(weight.device))
        self.up = nn.Parameter(torch.zeros(row_count, rank, device=weight.device))
        is_sparse = name in draft.edited and any(method.method == "sparsify" for method in draft.methods)
        self._nonzero_mask = weight != 0 if is_sparse else None

    def forward(self, inputs: Tensor) -> Tensor:
        is_masked = self._nonzero_mask is not None  # A masked update is no longer of low rank.
        overrides = {"weight": self._compute_merged_weight()} if is_masked else {}
        output: Tensor = torch.func.functional_call(self.layer, overrides, inputs)
        if is_masked:
            return output
        if isinstance(self.layer, nn.Linear):
            update = linear(linear(inputs.float(), self.down), self.up)
        else:
            down_filters = self.down.view(-1, *self.layer.weight.shape[1:])
            update = conv2d(
                convolve(self.layer, inputs.float(), down_filters, None), self.up[..., None, None]
            )
        return output + update.to(output.dtype)

    def merge_into(self, draft: Draft, name: str) -> None:
        set_weight(self.layer, "weight", self._compute_merged_weight())
        draft.edited.add(name)

    def _compute_merged_weight(self) -> Tensor:
        weight = self.layer.weight
        update = (self.up @ self.down).view(weight.shape)
        if self._nonzero_mask is not None:
            update = update * self._nonzero_mask
        merged_weight: Tensor = weight + update
        return merged_weight.to(weight.dtype)


class ScaleAdapter(nn.Module):
    """Trains the group scales of a quantized layer, and keeps its values (EfficientQAT, Chen et al. 2024)."""

    learning_rate = 2e-3

    def __init__(self, draft: Draft, name: str) -> None:
        super().__init__()
        self.layer = draft.layers([name])[name]
        self._quantized_weight = draft.get_quantized_weight(name)
        self.gains = nn.Parameter(torch.ones_like(self._quantized_weight.scales))

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self._rescale_weight(self.gains).dequantize(inputs.shape[-1])
        return linear(inputs, weight.to(inputs.dtype), self.layer.bias)

    def merge_into(self, draft: Draft, name: str) -> None:
        draft.quantization.calibrated_weights[name] = self._rescale_weight(self.gains.detach())

    def _rescale_weight(self, gains: Tensor) -> QuantizedWeight:
        return replace(self._quantized_weight, scales=self._quantized_weight.scales * gains)
