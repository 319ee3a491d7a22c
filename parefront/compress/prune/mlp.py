"""The method `narrow_mlp`."""

from collections import defaultdict
from typing import ClassVar

import torch
from torch import nn

from parefront.compress.activations import get_input_statistics, keep_input_channels
from parefront.compress.draft import Draft
from parefront.compress.method import TargetedMethod
from parefront.compress.method_config import Phase, Ratio
from parefront.compress.no_effect import create_no_effect_error, describe_target
from parefront.models.tensors import keep_output_channels
from parefront.results.specs import MethodSpec

type MlpLayerNames = list[str]  # The up projections, then the down projection.


class NarrowMlp(TargetedMethod):
    """Remove the MLP channels with the least product of activation magnitude and outgoing weight norm.

    The score is that of FLAP (An et al. 2023). The projections shrink, so every runtime gets faster.
    """

    method: str = "narrow_mlp"
    ratio: Ratio
    """The fraction of channels to remove. Widths are rounded to multiples of 64, or of 8 below 1,024."""

    phase = Phase.WEIGHTS
    family = "pruning"
    example: ClassVar[MethodSpec] = {"ratio": 0.25}

    def check(self, draft: Draft) -> None:
        widths = [draft.layers(names)[names[-1]].weight.shape[1] for names in self._list_targeted_mlps(draft)]
        if not self.ratio:
            return
        if not widths:
            raise create_no_effect_error(
                f"{describe_target(self)} covers no whole MLP of two or three Linear layers",
                "Target all layers of such an MLP.",
            )
        if all(self._compute_new_width(width) == width for width in widths):
            raise create_no_effect_error(
                f"ratio={self.ratio:g} selects 0 of {max(widths)} channels after alignment", "Raise ratio."
            )

    def describe_targets(self, draft: Draft) -> dict[str, str]:
        return {name: "narrowed" for names in self._list_targeted_mlps(draft) for name in names}

    def get_unsupported_parameters(self, draft: Draft) -> dict[str, str]:
        mlp_names = draft.module_index.select_role("@mlp")
        supported_names = {name for names in _list_supported_mlps(draft) for name in names}
        unsupported_layers = draft.layers(
            name for name in self.chosen(draft) if name in mlp_names and name not in supported_names
        )
        reasons = dict.fromkeys(unsupported_layers, "narrow_mlp handles MLPs of two or three Linear layers")
        for name, reason in super().get_unsupported_parameters(draft).items():
            if _get_parent_name(name) in mlp_names:
                reasons[name] = reason
        return reasons

    def apply(self, draft: Draft) -> None:
        if not self.ratio:
            return
        statistics = get_input_statistics(draft)
        for names in self._list_targeted_mlps(draft):
            *up_projections, down_projection = draft.layers(names).values()
            width = down_projection.weight.shape[1]
            new_width = self._compute_new_width(width)
            if new_width == width:
                draft.skipped[names[-1]] = (
                    f"ratio={self.ratio:g} selects 0 of {width} channels after alignment"
                )
                continue
            mean, energy = statistics[names[-1]]
            if down_projection.bias is not None:  # The bias will absorb the mean.
                energy = energy - mean.square()
            scores = energy * down_projection.weight.float().square().sum(0)
            indices = scores.topk(new_width).indices.sort().values
            keep_input_channels(down_projection, indices, mean)
            for projection in up_projections:
                # A fused gate and up projection has each channel twice, `width` rows apart.
                offsets = range(0, len(projection.weight), width)
                keep_output_channels(projection, torch.cat([indices + offset for offset in offsets]))
            draft.edited.update(names)

    def _compute_new_width(self, width: int) -> int:
        multiple = 64 if width >= 1024 else 8  # Whole quantization groups and vector registers.
        new_width = round(width * (1 - self.ratio) / multiple) * multiple
        return min(width, max(multiple, new_width))

    def _list_targeted_mlps(self, draft: Draft) -> list[MlpLayerNames]:
        target_names = set(self.chosen(draft))
        return [names for names in _list_supported_mlps(draft) if target_names.issuperset(names)]


def _list_supported_mlps(draft: Draft) -> list[MlpLayerNames]:
    mlp_names = draft.module_index.select(["@mlp"], "target")
    names_by_mlp = defaultdict(list)
    for name, module in draft.modules.items():
        if name in mlp_names and list(module.parameters(recurse=False)):
            outermost_name = _get_parent_name(name)
            while _get_parent_name(outermost_name) in mlp_names:
                outermost_name = _get_parent_name(outermost_name)
            names_by_mlp[outermost_name].append(name)
    return [
        names for names in names_by_mlp.values() if _is_supported([draft.modules[name] for name in names])
    ]


def _is_supported(modules: list[nn.Module]) -> bool:
    """Return whether `modules` are the two or three Linear layers of a plain or gated MLP."""
    layers = [module for module in modules if type(module) is nn.Linear]
    if len(layers) != len(modules) or len(layers) not in (2, 3):
        return False
    *up_projections, down_projection = layers
    return sum(layer.out_features for layer in up_projections) / down_projection.in_features in (1, 2)


def _get_parent_name(name: str) -> str:
    return name.rpartition(".")[0]
