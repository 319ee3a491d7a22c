"""The module structure of a diffusion pipeline."""

from typing import TYPE_CHECKING

from torch import nn

from parefront.models.architecture import Architecture
from parefront.models.diffusion.unet import ShortcutBlock

if TYPE_CHECKING:
    from diffusers import DiffusionPipeline

_STACK_NAMES = ("blocks", "layers", "transformer_blocks", "single_transformer_blocks")


class PipelineArchitecture(Architecture):
    """The backbone is the denoiser: the pipeline's component `denoiser_name`."""

    independent_axes = 1
    can_drop_blocks_in_config = False

    def __init__(self, denoiser_name: str) -> None:
        self._denoiser_name = denoiser_name

    def get_root(self, model: DiffusionPipeline) -> nn.Module:
        components = model.components.items()
        return nn.ModuleDict(
            {name: network for name, network in components if isinstance(network, nn.Module)}
        )

    def get_backbone(self, model: DiffusionPipeline) -> nn.Module:
        denoiser: nn.Module = getattr(model, self._denoiser_name)
        return denoiser

    def get_stacks(self, model: DiffusionPipeline) -> list[nn.ModuleList]:
        candidates = [getattr(self.get_backbone(model), name, None) for name in _STACK_NAMES]
        return [stack for stack in candidates if isinstance(stack, nn.ModuleList) and len(stack)]

    def create_pruned_module(self, module: nn.Module) -> nn.Module:
        return ShortcutBlock(module)

    def has_role(self, model: DiffusionPipeline, name: str, module: nn.Module, role: str) -> bool:
        if role == "@denoiser":
            return name == self._denoiser_name
        if role == "@head":
            return name in (f"{self._denoiser_name}.conv_out", f"{self._denoiser_name}.proj_out")
        return super().has_role(model, name, module, role)

    def _is_in_backbone(self, name: str) -> bool:
        return name.partition(".")[0] == self._denoiser_name
