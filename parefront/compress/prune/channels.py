"""The method `narrow_resnets`."""

import math
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor, nn

from parefront.compress.draft import Draft
from parefront.compress.method import TargetedMethod
from parefront.compress.method_config import Phase, Ratio
from parefront.compress.no_effect import create_no_effect_error, describe_target
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.tensors import keep_output_channels, observe_modules, reshape_layer, to_float64
from parefront.results.specs import MethodSpec

if TYPE_CHECKING:
    from diffusers.models.resnet import ResnetBlock2D

_CHANNEL_ALIGNMENT = 16  # Kernels process this many channels at a time.
_MAX_UNALIGNED_CHANNELS = 64  # Blocks up to this width are not aligned.


class NarrowResnets(TargetedMethod):
    """Remove inner channels of a UNet's residual blocks, from the convolutions, norm and time projection.

    Whole GroupNorm groups are removed, so the other groups keep their statistics. The second convolution is
    refitted by least squares to reconstruct the removed channels (He et al. 2017). Every runtime gets faster.
    """

    method: str = "narrow_resnets"
    ratio: Ratio
    """The fraction of each block's inner channels to remove."""

    phase = Phase.WEIGHTS
    family = "pruning"
    edits_layers = False
    example: ClassVar[MethodSpec] = {"ratio": 0.25}
    requires = Denoiser

    def check(self, draft: Draft) -> None:
        norms = [block.norm2 for block in self._get_blocks(draft).values()]
        if not self.ratio:
            return
        if not norms:
            raise create_no_effect_error(
                f"{describe_target(self)} covers no residual block of a UNet",
                "Target whole ResnetBlock2D modules.",
            )
        if all(self._count_remaining_groups(norm) == norm.num_groups for norm in norms):
            raise create_no_effect_error(f"ratio={self.ratio:g} selects 0 GroupNorm groups", "Raise ratio.")

    def describe_targets(self, draft: Draft) -> dict[str, str]:
        return dict.fromkeys(self._get_blocks(draft), "narrowed")

    def apply(self, draft: Draft) -> None:
        moments = (
            draft.get_or_compute("resnet moments", lambda: _measure_moments(draft)) if self.ratio else {}
        )
        for name, block in self._get_blocks(draft).items():
            group_count = self._count_remaining_groups(block.norm2)
            if group_count < block.norm2.num_groups:
                _narrow_block(block, group_count, moments[name])
                modules = (block.conv1, block.time_emb_proj, block.norm2, block.conv2)
                draft.edited.update(draft.get_name(module) for module in modules if module)

    def _count_remaining_groups(self, norm: nn.GroupNorm) -> int:
        multiple = 1
        if norm.num_channels > _MAX_UNALIGNED_CHANNELS:
            multiple = _CHANNEL_ALIGNMENT // math.gcd(
                norm.num_channels // norm.num_groups, _CHANNEL_ALIGNMENT
            )
        group_count = multiple * max(round(norm.num_groups * (1 - self.ratio) / multiple), 1)
        return min(norm.num_groups, group_count)

    def _get_blocks(self, draft: Draft) -> dict[str, ResnetBlock2D]:
        return {name: draft.modules[name] for name in self.chosen(draft) if _is_resnet(draft, name)}


def _is_resnet(draft: Draft, name: str) -> bool:
    return type(draft.modules[name]).__name__ == "ResnetBlock2D" and draft.module_index.is_in_backbone(name)


def _measure_moments(draft: Draft) -> dict[str, Tensor]:
    """Return the mean of x xᵀ over the inputs x of each conv2, with a constant 1 as the last channel."""
    sums: dict[str, Tensor] = {}

    def accumulate_inputs(name: str, inputs: Tensor, _: object) -> None:
        rows = nn.functional.pad(inputs.float().movedim(1, -1).flatten(0, -2), (0, 1), value=1)
        sums[name] = sums.get(name, 0) + rows.T @ rows

    convolutions = [
        (name, draft.modules[f"{name}.conv2"]) for name in draft.modules if _is_resnet(draft, name)
    ]
    with observe_modules(convolutions, accumulate_inputs):
        draft.workload.run_calibration(draft.model)
    return {name: (total / total[-1, -1]).cpu() for name, total in sums.items()}


def _narrow_block(block: ResnetBlock2D, group_count: int, moments: Tensor) -> None:
    """Keep the `group_count` most salient groups of inner channels, and refit conv2 to them."""
    norm, convolution = block.norm2, block.conv2
    channel_count = norm.num_channels
    weight = to_float64(convolution.weight)
    moments = moments.to(weight)
    moments = moments + torch.diag(1e-4 * moments.diagonal() + 1e-9)

    # The error from removing a channel once the others compensate for it (Hassibi and Stork 1992).
    saliency = weight.square().sum((0, 2, 3)) / moments.inverse().diagonal()[:-1]
    group_indices = saliency.view(norm.num_groups, -1).sum(1).topk(group_count).indices.sort().values
    channels_by_group = torch.arange(channel_count, device=weight.device).view(norm.num_groups, -1)
    indices = channels_by_group[group_indices].flatten()

    # Regress all channels on the remaining ones and the constant, which goes into the bias.
    regressors = torch.cat([indices, indices.new_tensor([channel_count])])
    coefficients = torch.linalg.solve(moments[regressors][:, regressors], moments[regressors][:, :-1])
    refitted_weight = torch.einsum("oihw,ki->okhw", weight, coefficients).to(convolution.weight.dtype)
    refitted_weight = refitted_weight.to(convolution.weight.device)
    indices = indices.to(convolution.weight.device)
    reshape_layer(convolution, refitted_weight[:, :-1], convolution.bias + refitted_weight[:, -1].sum((1, 2)))
    for module in filter(None, (block.conv1, block.time_emb_proj, norm)):
        # A time projection that gives both a scale and a shift has each channel twice.
        offsets = range(0, len(module.weight), channel_count)
        keep_output_channels(module, torch.cat([indices + offset for offset in offsets]))
