"""The stages and residual blocks of a UNet."""

from torch import Tensor, nn

from parefront.core.errors import UnsupportedError

type Stage = list[nn.Module]  # The modules between two skip connections.


class ShortcutBlock(nn.Module):
    """Replaces a residual block or an attention, and computes only its shortcut."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.conv_shortcut = getattr(block, "conv_shortcut", None)
        self._divisor = getattr(block, "output_scale_factor", getattr(block, "rescale_output_factor", 1.0))
        self._returns_tuple = type(block).__name__ == "Transformer2DModel"

    def forward(self, hidden_states: Tensor, *_: object, **__: object) -> Tensor | tuple[Tensor]:
        output: Tensor = self.conv_shortcut(hidden_states) if self.conv_shortcut else hidden_states
        output = output / self._divisor
        return (output,) if self._returns_tuple else output


def has_shortcut(module: nn.Module) -> bool:
    """Return whether a `ShortcutBlock` can replace `module`."""
    class_name = type(module).__name__
    if class_name == "ResnetBlock2D":
        return not (module.up or module.down)
    if class_name == "Attention":
        return bool(module.residual_connection)
    return class_name == "Transformer2DModel"


def get_unet_stages(unet: nn.Module) -> tuple[list[Stage], Stage, list[Stage]]:
    """Return the stages of the down blocks, the middle block, and the stages of the up blocks."""
    down_stages: list[Stage] = []
    for block in getattr(unet, "down_blocks", ()):
        down_stages += _get_block_stages(block)
        down_stages += [[downsampler] for downsampler in getattr(block, "downsamplers", None) or ()]
    up_stages: list[Stage] = []
    for block in getattr(unet, "up_blocks", ()):
        up_stages += _get_block_stages(block)
        up_stages[-1] += getattr(block, "upsamplers", None) or ()
    if not down_stages or len(up_stages) != len(down_stages) + 1:
        raise UnsupportedError(
            f"{type(unet).__name__} has neither a UNet's skip connections nor a stack of blocks."
        )
    middle_block = getattr(unet, "mid_block", None)
    return down_stages, [middle_block] if middle_block else [], up_stages


def _get_block_stages(block: nn.Module) -> list[Stage]:
    """Pair each residual block with its attention, if `block` has attentions."""
    module_lists = [getattr(block, name, None) for name in ("resnets", "attentions")]
    return [list(stage) for stage in zip(*filter(None, module_lists), strict=True)]
