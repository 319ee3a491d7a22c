"""Writing ONNX nodes, and the integer kernels that decoders and denoisers share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.schemes import (
    QuantizationScheme,
    compute_activation_parameters,
    pack_int4,
    quantize_filters,
)

type Operand = ir.Value | Tensor | ArrayLike

OPSET_VERSION = 20
_MICROSOFT_OPERATORS = {
    "FastGelu",
    "GroupQueryAttention",
    "MatMulNBits",
    "QuickGelu",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
}
# MatMulNBits' accuracy_level, which is the type in which it computes.
_ACCURACY_FLOAT32 = 1
_ACCURACY_INT8 = 4
_INT8_ZERO_POINT = 128.0


class NodeWriter:
    """Collects nodes. An input that is not an `ir.Value` becomes a constant, and None is an omitted input."""

    def __init__(self, name_prefix: str) -> None:
        self.nodes: list[ir.Node] = []
        self.constants: list[ir.Value] = []
        self._name_prefix = name_prefix

    def add_node(self, operator: str, *inputs: Operand | None, **attributes: Any) -> ir.Value:
        return self.add_multi_output_node(1, operator, *inputs, **attributes)[0]

    def add_multi_output_node(
        self, output_count: int, operator: str, *inputs: Operand | None, **attributes: Any
    ) -> list[ir.Value]:
        name = f"{self._name_prefix}/{operator}_{len(self.nodes)}"
        values = [None if operand is None else self.add_constant(operand) for operand in inputs]
        outputs = [ir.Value(name=f"{name}:{index}") for index in range(output_count)]
        domain = "com.microsoft" if operator in _MICROSOFT_OPERATORS else ""
        self.nodes.append(ir.node(operator, values, attributes, domain=domain, outputs=outputs, name=name))
        return outputs

    def add_constant(self, operand: Operand) -> ir.Value:
        """Return `operand` as a value of the graph. Floating-point tensors and scalars become float32."""
        if isinstance(operand, ir.Value):
            return operand
        if isinstance(operand, Tensor):
            tensor = operand.float() if operand.is_floating_point() else operand
            array = tensor.detach().contiguous().numpy()
        else:
            array = np.asarray(operand, dtype=np.float32 if isinstance(operand, float) else None)
        name = f"{self._name_prefix}/constant_{len(self.constants)}"
        self.constants.append(ir.val(name, const_value=ir.tensor(array, name=name)))
        return self.constants[-1]


class QuantizedMatrix:
    """The weights of layers with one scheme, concatenated by rows, in the layout of MatMulNBits."""

    def __init__(self, writer: NodeWriter, compressed: CompressedModel, layer_names: Sequence[str]) -> None:
        weights = [compressed.get_quantized_weight(name) for name in layer_names]
        values = torch.cat([weight.values for weight in weights])
        self._writer = writer
        self._scheme = compressed.schemes[layer_names[0]]
        self._row_count = len(values)
        self._width = compressed.get_float_weight(layer_names[0]).shape[1]
        self._scales = writer.add_constant(torch.cat([weight.scales[..., 0] for weight in weights]))
        self._zero_points: ir.Value | None = None  # At 8 bits they are the operator's default.
        if self._scheme.bits == 4:
            zero_points = torch.cat([weight.zero_points[..., 0] for weight in weights])
            self._zero_points = writer.add_constant(pack_int4(zero_points))
            values = pack_int4(values)
        self._values = writer.add_constant(values)

    def add_product(self, inputs: ir.Value | None, bias: Tensor | None) -> ir.Value:
        """Add the node that applies the layers to `inputs`."""
        group_indices = None
        return self._writer.add_node(
            "MatMulNBits",
            inputs,
            self._values,
            self._scales,
            self._zero_points,
            group_indices,
            bias,
            K=self._width,
            N=self._row_count,
            bits=self._scheme.bits,
            block_size=self._scheme.group_size,
            accuracy_level=_ACCURACY_INT8 if self._scheme.activations == "int8" else _ACCURACY_FLOAT32,
        )

    def add_row_lookup(self, token_ids: ir.Value) -> ir.Value:
        """Add nodes that dequantize the rows at (batch, length) ids, so a tied embedding needs no table."""
        add_node = self._writer.add_node
        zero_points: Operand = _INT8_ZERO_POINT
        if self._zero_points is not None:
            group_count = math.ceil(self._width / (self._scheme.group_size or 1))
            padded_zero_points = self._gather_rows(self._zero_points, token_ids, last_axis=2)
            group_zero_points = add_node("Slice", padded_zero_points, [0], [group_count], [2])
            zero_points = add_node("Unsqueeze", group_zero_points, [-1])
        signed_values = add_node("Sub", self._gather_rows(self._values, token_ids, last_axis=3), zero_points)
        scales = add_node("Unsqueeze", add_node("Gather", self._scales, token_ids), [-1])
        padded_rows = add_node("Reshape", add_node("Mul", signed_values, scales), [0, 0, -1])
        return add_node("Slice", padded_rows, [0], [self._width], [2])

    def _gather_rows(self, table: ir.Value, token_ids: ir.Value, last_axis: int) -> ir.Value:
        """Return the rows of `table` at `token_ids` as floats, unpacked along `last_axis`."""
        add_node = self._writer.add_node
        values = add_node("Gather", table, token_ids)
        if self._scheme.bits == 4:
            low_nibbles = add_node("BitwiseAnd", values, np.uint8(15))
            high_nibbles = add_node("BitShift", values, np.uint8(4), direction="RIGHT")
            columns = [add_node("Unsqueeze", nibbles, [-1]) for nibbles in (low_nibbles, high_nibbles)]
            values = add_node("Reshape", add_node("Concat", *columns, axis=-1), [0] * last_axis + [-1])
        return add_node("Cast", values, to=ir.DataType.FLOAT)


def add_integer_convolution(
    writer: NodeWriter,
    inputs: ir.Value | None,
    weight: Tensor,
    bias: Tensor,
    scheme: QuantizationScheme,
    attributes: Mapping[str, ir.Attr],
) -> ir.Value:
    """Add a QLinearConv, between nodes that quantize its input and dequantize its output."""
    assert scheme.ranges
    input_parameters, output_parameters = (
        (np.float32(scale), np.uint8(zero_point))
        for scale, zero_point in map(compute_activation_parameters, scheme.ranges)
    )
    input_scale = float(input_parameters[0])
    nearest_values, nearest_scales = quantize_filters(weight)
    # A filter of nearly zero needs a larger scale, or its bias would overflow 32 bits.
    scales = torch.maximum(nearest_scales, bias.abs() / (input_scale * 2**30))
    values = (nearest_values * (nearest_scales / scales)[:, None, None, None]).round().to(torch.int8)
    zero_points = np.zeros(len(values), np.int8)
    quantized_bias = (bias / (scales * input_scale)).round().to(torch.int32)
    quantized_inputs = writer.add_node("QuantizeLinear", inputs, *input_parameters)
    quantized_outputs = writer.add_node(
        "QLinearConv",
        *(quantized_inputs, *input_parameters),
        *(values, scales, zero_points),
        *output_parameters,
        quantized_bias,
        **attributes,
    )
    return writer.add_node("DequantizeLinear", quantized_outputs, *output_parameters)
