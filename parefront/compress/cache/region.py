"""The consecutive modules of a denoiser that a cache hit skips."""

from dataclasses import dataclass

from torch import nn

from parefront.compress.editable_model import EditableModel
from parefront.core.errors import UnsupportedError
from parefront.models.diffusion.unet import get_unet_stages


@dataclass(frozen=True)
class CachedRegion:
    """Both lists are in execution order."""

    skipped: list[nn.Module]
    leading: list[nn.Module]  # The blocks of a transformer that precede `skipped`. Empty for a UNet.


def find_cached_region(model: EditableModel, depth: int) -> CachedRegion:
    """Return the region below the first `depth` transformer blocks or UNet skip connections."""
    if model.module_index.stacked_blocks:
        blocks = list_cacheable_modules(model)
        if depth >= len(blocks):
            raise UnsupportedError(
                f"depth={depth} leaves none of the {len(blocks)} blocks to skip. Use depth < {len(blocks)}."
            )
        return CachedRegion(skipped=blocks[depth:], leading=blocks[:depth])
    down_stages, middle_stage, up_stages = get_unet_stages(model.backbone)
    if depth > len(down_stages):
        raise UnsupportedError(f"depth={depth} is too large for this UNet. Use depth <= {len(down_stages)}.")
    # The first skip connection comes from conv_in, and each up stage consumes one.
    skipped_stages = [*down_stages[depth - 1 :], middle_stage, *up_stages[:-depth]]
    return CachedRegion(skipped=[module for stage in skipped_stages for module in stage], leading=[])


def list_cacheable_modules(model: EditableModel) -> list[nn.Module]:
    """Return every module at which a cached region can start or end, in execution order."""
    if model.module_index.stacked_blocks:
        return [block for stack in model.workload.architecture.get_stacks(model.model) for block in stack]
    try:
        down_stages, middle_stage, up_stages = get_unet_stages(model.backbone)
    except UnsupportedError:
        return []
    return [module for stage in [*down_stages, middle_stage, *up_stages] for module in stage]
