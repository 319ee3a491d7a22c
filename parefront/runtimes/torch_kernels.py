"""Kernels in torch: torchao's for Linear and Embedding, optimum-quanto's for Conv2d, and 2:4 sparsity."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.compress.features import SemiStructuredSparsity
from parefront.compress.schemes import NoKernelError, QuantizationScheme, QuantizedWeight, pack_int4
from parefront.core.errors import UnsupportedError
from parefront.core.private_api import convert_to_int4_tiles
from parefront.models.tensors import set_weight

if TYPE_CHECKING:
    from torchao.core.config import AOBaseConfig
    from torchao.utils import TorchAOBaseTensor

_INNER_TILE_COUNT = 8  # As in torchao's tile_packed_to_4d format.


def check_torchao_scheme(weight: Tensor, scheme: QuantizationScheme) -> None:
    """Raise NoKernelError unless torchao has a kernel for `weight` in `scheme`."""
    row_count, width = weight.shape
    if scheme.group_size and scheme.weights == "float8":
        raise NoKernelError("weights float8 have one scale per row; remove group_size")
    if scheme.group_size and width % scheme.group_size:
        raise NoKernelError(f"group_size={scheme.group_size} does not divide the input width {width}")
    if scheme.activations != "none" and (scheme.activations != scheme.weights or scheme.group_size):
        raise NoKernelError(
            f"in torchao, activations {scheme.activations} need weights {scheme.activations} "
            "and no group_size"
        )
    if scheme.activations == "float8":
        if not weight.is_cuda or torch.cuda.get_device_capability(weight.device) < (8, 9):
            raise NoKernelError("activations float8 need a CUDA GPU of compute capability 8.9 or later")
        if width % 16 or row_count % 16:
            raise NoKernelError("activations float8 need input and output widths that are multiples of 16")


def apply_quantized_kernels(
    compressed: CompressedModel, instance: EditableModel, layer_names: Iterable[str]
) -> None:
    """Give the layers `layer_names` of `instance` the kernels for their schemes in `compressed`."""
    for name in layer_names:
        layer, scheme = instance.modules[name], compressed.schemes[name]
        if scheme.backend == "quanto":
            instance.replace_module(name, _create_quanto_layer(layer, scheme))
        elif scheme.weights == "float8":
            _repair_zero_rows(_convert_with_torchao(layer, scheme))
        else:
            quantized_weight = compressed.get_quantized_weight(name)
            _write_quantized_values(_convert_with_torchao(layer, scheme), quantized_weight, scheme.bits)


def has_sparse_kernel(layer: nn.Module) -> bool:
    """Return whether torch has a 2:4 kernel for the type, device and shape of `layer`."""
    weight = layer.get_parameter("weight")
    if not (isinstance(layer, nn.Linear) and weight.is_cuda and weight.element_size() == 2):
        return False
    has_aligned_shape = all(size % 64 == 0 for size in weight.shape)
    return has_aligned_shape and torch.cuda.get_device_capability(weight.device) >= (8, 0)


def apply_sparse_kernels(
    compressed: CompressedModel, instance: EditableModel, has_weight_values: bool
) -> None:
    """Convert the 2:4 layers that were neither quantized nor dropped.

    `has_weight_values` is False while a saved variant loads: its weights are filled in afterwards.
    """
    layer_names = dict.fromkeys(
        name
        for feature in compressed.features
        if isinstance(feature, SemiStructuredSparsity)
        for name in feature.layer_names
        if name in instance.modules and name not in compressed.schemes
    )
    for name in layer_names:
        layer = instance.modules[name]
        weight = layer.get_parameter("weight")
        if not has_sparse_kernel(layer):
            raise UnsupportedError(
                f"the 2:4 kernel for {name} needs a CUDA GPU of compute capability 8.0 or later, "
                "and widths that are multiples of 64."
            )
        if has_weight_values and (weight.view(-1, 4) != 0).sum(1).max() > 2:
            raise UnsupportedError(
                f"a later method overwrote the 2:4 zeros of {name}. List sparsify after that method."
            )
        set_weight(layer, "weight", torch.sparse.to_sparse_semi_structured(weight.contiguous()))


def _convert_with_torchao(layer: nn.Module, scheme: QuantizationScheme) -> TorchAOBaseTensor:
    """Replace the weight of `layer` with torchao's tensor subclass for `scheme`, and return that."""
    from torchao.quantization import quantize_

    # A tied head gets a separate parameter here, and the embedding keeps the float one.
    set_weight(layer, "weight", layer.get_parameter("weight").contiguous())
    quantize_(layer, _create_torchao_config(layer, scheme), filter_fn=lambda *_: True)
    return layer.weight


def _create_torchao_config(layer: nn.Module, scheme: QuantizationScheme) -> AOBaseConfig:
    from torchao import quantization

    options = {"set_inductor_config": False}  # By default these configs change torch's global settings.
    weight = layer.get_parameter("weight")
    supports_tiles = isinstance(layer, nn.Linear) and weight.is_cuda and weight.dtype == torch.bfloat16
    if supports_tiles and scheme.weights == "int4" and scheme.group_size != 16:
        return quantization.Int4WeightOnlyConfig(
            scheme.group_size, int4_packing_format="tile_packed_to_4d", **options
        )
    if scheme.group_size or isinstance(layer, nn.Embedding):
        granularity = quantization.PerGroup(scheme.group_size or weight.shape[1])
        return quantization.IntxWeightOnlyConfig(getattr(torch, scheme.weights), granularity)
    if scheme.activations == "float8":
        return quantization.Float8DynamicActivationFloat8WeightConfig(
            granularity=quantization.PerRow(), **options
        )
    if scheme.activations == "int8":
        return quantization.Int8DynamicActivationInt8WeightConfig(**options)
    if scheme.weights == "int8":
        return quantization.Int8WeightOnlyConfig(**options)
    return quantization.Float8WeightOnlyConfig(**options)


def _write_quantized_values(weight: TorchAOBaseTensor, quantized_weight: QuantizedWeight, bits: int) -> None:
    """Overwrite torchao's values, so that they equal every other runtime's. Its layout and kernel stay."""
    signed_offset = 2 ** (bits - 1)
    values = quantized_weight.values.flatten(1)
    scales = quantized_weight.scales[..., 0]
    zero_points = quantized_weight.zero_points[..., 0].float() - signed_offset
    if hasattr(weight, "scale_and_zero"):  # Tiles for CUDA's int4 kernel, with padded rows and columns.
        padded_group_count, padded_row_count, _ = weight.scale_and_zero.shape
        row_count, group_count, group_size = quantized_weight.values.shape
        padding = (0, (padded_group_count - group_count) * group_size, 0, padded_row_count - row_count)
        packed_values = pack_int4(nn.functional.pad(values, padding), high_first=True)
        weight.qdata.copy_(convert_to_int4_tiles(packed_values, _INNER_TILE_COUNT))
        offsets = -(zero_points * scales)
        weight.scale_and_zero.zero_()
        weight.scale_and_zero[:group_count, :row_count] = torch.stack([scales.T, offsets.T], -1)
        return
    weight.qdata.copy_(values.short() - signed_offset)
    weight.scale.copy_(scales.view_as(weight.scale))
    if weight.zero_point is not None:
        weight.zero_point.copy_(zero_points.view_as(weight.zero_point))


def _repair_zero_rows(weight: TorchAOBaseTensor) -> None:
    """Clear the NaNs from torchao dividing a row of zeros, such as the padding token's, by a scale of 0."""
    weight.qdata.view(torch.uint8)[weight.scale.flatten() == 0] = 0


def _create_quanto_layer(layer: nn.Module, scheme: QuantizationScheme) -> nn.Module:
    from optimum import quanto

    container = nn.Sequential(layer)
    quanto.quantize(container, weights=quanto.qint8 if scheme.weights == "int8" else quanto.qfloat8)
    quanto.freeze(container)
    return container[0].requires_grad_(False)
