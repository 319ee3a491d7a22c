"""Simulated quantization: float layers that compute what quantized kernels would, without a runtime."""

from functools import partial

import torch
from torch import Tensor, nn

from parefront.compress.draft import Draft
from parefront.compress.schemes import (
    QuantizationScheme,
    ValueRange,
    compute_activation_parameters,
    quantize_filters,
    split_into_groups,
)
from parefront.core.private_api import convolve
from parefront.models.hooks import replace_method
from parefront.models.tensors import set_weight

_FLOAT8_MAX = 448
_INT8_MAX = 127


def simulate_quantization(draft: Draft) -> None:
    """Replace each layer that has a scheme with its fake-quantized equivalent."""
    plan = draft.quantization
    for name, layer in draft.layers(name for name in plan.schemes if name in draft.modules).items():
        scheme, weight = plan.schemes[name], layer.weight
        if isinstance(layer, nn.Conv2d) and scheme.ranges:
            forward = partial(simulate_convolution, layer, scheme.ranges, plan.bias_corrections[name])
            replace_method(layer, "forward", forward)
            continue
        is_float8 = scheme.weights == "float8"
        if is_float8 or isinstance(layer, nn.Conv2d):
            values = _fake_quantize_rows(weight.flatten(1), is_float8).view_as(weight)
        else:
            values = draft.get_quantized_weight(name).dequantize(weight.shape[1])
        set_weight(layer, "weight", values.to(weight.dtype))
        if scheme.activations != "none":
            layer.register_forward_pre_hook(partial(_fake_quantize_inputs, scheme))


def fake_quantize_filters(layer: nn.Conv2d) -> Tensor:
    """Return the weight of `layer` after quantization and dequantization."""
    values, scales = quantize_filters(layer.weight)
    return values * scales[:, None, None, None]


def simulate_convolution(
    layer: nn.Conv2d, ranges: tuple[ValueRange, ValueRange], bias_correction: Tensor, inputs: Tensor
) -> Tensor:
    """Run `layer` with statically quantized inputs, filters and outputs."""
    input_range, output_range = ranges
    output = convolve(
        layer, _fake_quantize_to_range(inputs, input_range), fake_quantize_filters(layer), layer.bias
    )
    return _fake_quantize_to_range(output + bias_correction[:, None, None], output_range)


def _fake_quantize_to_range(values: Tensor, value_range: ValueRange) -> Tensor:
    scale, zero_point = compute_activation_parameters(value_range)
    return torch.fake_quantize_per_tensor_affine(values, scale, zero_point, 0, 255)


def _fake_quantize_inputs(scheme: QuantizationScheme, _: nn.Module, args: tuple[Tensor]) -> Tensor:
    (inputs,) = args
    groups = split_into_groups(inputs.flatten(0, -2), scheme.group_size)
    groups = _fake_quantize_rows(groups, is_float8=scheme.activations == "float8")
    return groups.flatten(1)[:, : inputs.shape[-1]].reshape(inputs.shape).to(inputs.dtype)


def _fake_quantize_rows(rows: Tensor, is_float8: bool) -> Tensor:
    """Quantize symmetrically to float8 or int8, with one scale per row, and dequantize."""
    magnitudes = rows.float().abs().amax(-1, keepdim=True).clamp(min=1e-12)
    if is_float8:
        scales = magnitudes / _FLOAT8_MAX
        return (rows / scales).to(torch.float8_e4m3fn).float() * scales
    scales = magnitudes / _INT8_MAX
    return (rows / scales).round() * scales
