"""Quantization schemes, and the arithmetic that gives every runtime and exporter the same integer values."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

type WeightType = Literal["int8", "int4", "float8"]
type ActivationType = Literal["none", "int8", "float8"]
type Backend = Literal["torchao", "quanto", "onnxruntime"]
type ValueRange = tuple[float, float]  # The minimum and the maximum.

BIT_WIDTHS: dict[WeightType, int] = {"int8": 8, "int4": 4, "float8": 8}
_ROWS_PER_CHUNK = 4096  # Bounds the temporary memory that a large matrix needs.


@dataclass(frozen=True)
class QuantizationScheme:
    """How one layer is quantized. The runtime resolves the fields that are None."""

    weights: WeightType
    group_size: int | None = None
    activations: ActivationType | None = None
    backend: Backend | None = None
    ranges: tuple[ValueRange, ValueRange] | None = None  # Of the input and the output, if calibrated.

    @property
    def bits(self) -> int:
        return BIT_WIDTHS[self.weights]


@dataclass(frozen=True)
class KVCacheScheme:
    """Symmetric quantization of the KV cache."""

    bits: int
    scales: list[list[list[list[float]]]]  # Indexed by block, keys or values, head and channel.


class NoKernelError(Exception):
    """A runtime cannot quantize one layer. The message gives the reason."""


@dataclass(frozen=True)
class QuantizedWeight:
    """A matrix as (values - zero_points) * scales. Its rows are padded to whole groups."""

    values: Tensor  # uint8, of shape (rows, groups, group size).
    scales: Tensor  # Of shape (rows, groups, 1).
    zero_points: Tensor  # uint8, in the shape of `scales`. At 8 bits they are always 128.

    def dequantize(self, width: int) -> Tensor:
        """Return the float32 matrix, cut to `width` columns to remove the padding."""
        return ((self.values.float() - self.zero_points) * self.scales).flatten(1)[:, :width]


def split_into_groups(weight: Tensor, group_size: int | None) -> Tensor:
    """Return `weight` in float32 as (rows, groups, group size), zero-padded. None means one group per row."""
    row_count, width = weight.shape
    group_size = group_size or width
    return pad(weight.float(), (0, -width % group_size)).reshape(row_count, -1, group_size)


def compute_quantization_parameters(
    groups: Tensor, bits: int, clip_ratio: float = 1
) -> tuple[Tensor, Tensor]:
    """Return the scales and zero points that cover the fraction `clip_ratio` of each group's range."""
    low, high = (bound * clip_ratio for bound in groups.aminmax(dim=-1, keepdim=True))
    if bits == 8:
        # int8 has one more negative value than positive ones, so the largest magnitude maps to -128.
        scales = torch.where(high > -low, high, low) / -128
        return scales.where(scales != 0, 1), torch.full_like(scales, 128)
    low, high = low.clamp(max=0), high.clamp(min=0)
    scales = ((high - low) / (2**bits - 1)).clamp(min=1e-12)
    return scales, (-low / scales).round()


def quantize_values(values: Tensor, scales: Tensor, zero_points: Tensor, bits: int) -> Tensor:
    """Return the nearest unsigned integers, in a float tensor."""
    return (values / scales).round_().add_(zero_points).clamp_(0, 2**bits - 1)


def quantize_nearest(weight: Tensor, scheme: QuantizationScheme) -> QuantizedWeight:
    """Quantize a matrix by round-to-nearest."""
    chunks = []
    for rows in weight.split(_ROWS_PER_CHUNK):
        groups = split_into_groups(rows, scheme.group_size)
        scales, zero_points = compute_quantization_parameters(groups, scheme.bits)
        values = quantize_values(groups, scales, zero_points, scheme.bits).to(torch.uint8)
        chunks.append((values, scales, zero_points.to(torch.uint8)))
    return QuantizedWeight(*(torch.cat(tensors) for tensors in zip(*chunks, strict=True)))


def quantize_filters(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the int8 values of a convolution's `weight`, and one scale per filter.

    Values are limited to 63: on x86 without VNNI, the sum of two larger products overflows 16 bits.
    """
    scales = weight.abs().amax(dim=(1, 2, 3)).clamp(min=1e-12) / 63
    return (weight / scales[:, None, None, None]).round().to(torch.int8), scales


def compute_activation_parameters(value_range: ValueRange) -> tuple[float, int]:
    """Return the scale and the zero point that map `value_range`, extended to include 0, to uint8."""
    low, high = min(value_range[0], 0), max(value_range[1], 0)
    scale = max(high - low, 1e-12) / 255
    return scale, round(-low / scale)


def pack_int4(values: Tensor, high_first: bool = False) -> Tensor:
    """Pack uint8 `values` below 16 two to a byte along the last axis, which is zero-padded if odd.

    The first value of a pair takes the low nibble, or with `high_first` the high one.
    """
    if values.shape[-1] % 2:
        values = pad(values, (0, 1))
    first, second = values[..., ::2], values[..., 1::2]
    return (first << 4) | second if high_first else first | (second << 4)


def unpack_int4(packed: Tensor) -> Tensor:
    """Invert `pack_int4` in its default order. Padding is not removed."""
    return torch.stack([packed & 15, packed >> 4], dim=-1).flatten(-2)
