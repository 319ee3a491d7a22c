"""The method `smooth`."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from parefront.compress.activations import get_input_energy
from parefront.compress.draft import Draft
from parefront.compress.method import TargetedMethod
from parefront.compress.method_config import Phase
from parefront.compress.no_effect import create_no_effect_error, describe_target
from parefront.models.language.generator import TextGenerator
from parefront.models.language.layout import AttentionSublayer, get_decoder_layout
from parefront.models.tensors import set_weight


@dataclass(frozen=True)
class _SmoothingGroup:
    """A norm or projection whose last output channels can be scaled, and all layers that read them."""

    producer: nn.Module
    consumers: list[nn.Linear]
    gain_offset: float = 0.0  # What the producer adds to its stored weight.

    @property
    def modules(self) -> list[nn.Module]:
        return [self.producer, *self.consumers]


class Smooth(TargetedMethod):
    """Scale down outlier input channels, and scale up their weights (SmoothQuant, Xiao et al. 2022; AWQ).

    The float model computes the same function. Its quantization error is lower, above all with int8
    activations.
    """

    method: str = "smooth"
    alpha: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The migration strength: how much of the activations' range moves into the weights."""

    phase = Phase.WEIGHTS
    family = "quantization"
    requires = TextGenerator

    def check(self, draft: Draft) -> None:
        if not self._list_groups(draft):
            raise create_no_effect_error(
                f"{describe_target(self)} covers no complete group of layers that read one input",
                'Target whole sublayers, such as "@attention" or "@mlp".',
            )

    def describe_targets(self, draft: Draft) -> dict[str, str]:
        groups = self._list_groups(draft)
        return {draft.get_name(module): "rescaled" for group in groups for module in group.modules}

    def apply(self, draft: Draft) -> None:
        input_energy = get_input_energy(draft)
        plan = draft.quantization
        for group in self._list_groups(draft):
            scales = self._compute_scales(input_energy[draft.get_name(group.consumers[0])], group.consumers)
            for layer in group.consumers:
                set_weight(layer, "weight", (layer.weight * scales).to(layer.weight.dtype))
            _divide_outputs(group.producer, scales, group.gain_offset)
            draft.edited.update(map(draft.get_name, group.modules))
            if group.consumers[0] is draft.model.get_output_embeddings():
                plan.head_scales = scales if plan.head_scales is None else scales * plan.head_scales

    def _compute_scales(self, input_energy: Tensor, layers: list[nn.Linear]) -> Tensor:
        """Return the factor that each input channel moves from the activations into the weights."""
        activation_rms = input_energy.sqrt()
        weight_energy = torch.cat([layer.weight.float().square().mean(0, keepdim=True) for layer in layers])
        weight_rms = weight_energy.mean(0).sqrt()
        scales = (activation_rms + 1e-8) ** self.alpha / (weight_rms + 1e-8) ** (1 - self.alpha)
        return (scales / scales.median()).clamp(1 / 16, 64)

    def _list_groups(self, draft: Draft) -> list[_SmoothingGroup]:
        """Return the groups whose consumers are all targeted."""
        layout = get_decoder_layout(draft.model)
        consumers_by_norm: dict[nn.Module, list[nn.Linear]] = {}
        for sublayer in layout.sublayers:  # Two sublayers may share a norm.
            consumers_by_norm.setdefault(sublayer.norm, []).extend(sublayer.input_projections)
        groups = [
            _SmoothingGroup(norm, consumers, layout.norm_gain_offset)
            for norm, consumers in consumers_by_norm.items()
        ]
        groups += [
            _SmoothingGroup(sublayer.input_projections[-1], [sublayer.output_projection])
            for sublayer in layout.sublayers
            if not isinstance(sublayer, AttentionSublayer) and sublayer.is_gated
        ]
        head = draft.model.get_output_embeddings()
        groups.append(_SmoothingGroup(layout.final_norm, [head], layout.norm_gain_offset))
        target_modules = {draft.modules[name] for name in self.chosen(draft)}
        return [group for group in groups if target_modules.issuperset(group.consumers)]


def _divide_outputs(module: nn.Module, scales: Tensor, gain_offset: float) -> None:
    """Divide the last `len(scales)` output channels of a norm or projection by `scales`."""
    for name, weight in list(module.named_parameters()):
        divisors = nn.functional.pad(scales, (len(weight) - len(scales), 0), value=1)
        if weight.ndim == 2:
            divisors = divisors[:, None]
        set_weight(module, name, ((weight + gain_offset) / divisors - gain_offset).to(weight.dtype))
