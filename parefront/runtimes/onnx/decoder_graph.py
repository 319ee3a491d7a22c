"""One fused graph for prefill and decoding, built directly from a language model's weights."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import onnx_ir as ir
import torch
from torch import nn

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.compress.features import KVCacheQuantization
from parefront.compress.schemes import QuantizationScheme
from parefront.core.errors import UnsupportedError
from parefront.models.language.layout import AttentionSublayer, Sublayer, get_decoder_layout
from parefront.models.tensors import set_weight
from parefront.runtimes.onnx.operators import OPSET_VERSION, NodeWriter, Operand, QuantizedMatrix

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_FLOAT, _INT32, _INT64 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64
_CACHE_DTYPES = {8: ir.DataType.INT8, 4: ir.DataType.UINT8}  # By bit width.
_ACTIVATION_OPERATORS: dict[str, tuple[str, dict[str, float]]] = {
    "silu": ("QuickGelu", {"alpha": 1.0}),
    "gelu_new": ("FastGelu", {}),
    "gelu_pytorch_tanh": ("FastGelu", {}),
    "gelu": ("Gelu", {}),
    "relu": ("Relu", {}),
}


def check_decoder(model: PreTrainedModel) -> None:
    """Raise UnsupportedError unless `DecoderGraphBuilder` supports the architecture of `model`."""
    layout = get_decoder_layout(model)
    rope_parameters = getattr(model.config, "rope_parameters", None) or {}
    parameters_by_layer_type = [value for value in rope_parameters.values() if isinstance(value, dict)]
    for parameters in (rope_parameters, *parameters_by_layer_type):
        rope_type = parameters.get("rope_type")
        if rope_type in ("dynamic", "longrope"):
            raise UnsupportedError(
                f'unsupported rope_type "{rope_type}": its frequencies depend on the sequence length. '
                "Use runtime eager."
            )
    if layout.activation not in _ACTIVATION_OPERATORS:
        raise UnsupportedError(
            f'unsupported activation "{layout.activation}". '
            f"Supported: {', '.join(_ACTIVATION_OPERATORS)}. Use runtime eager."
        )
    head_size = layout.attentions[0].head_size
    alignment = 16 if layout.rotary_embedding else 8
    if head_size % alignment:
        raise UnsupportedError(
            f"the attention kernel needs a head size that is a multiple of {alignment}, not {head_size}. "
            "Use runtime eager."
        )


class DecoderGraphBuilder:
    """Sequences are padded on the right. The input `rows` indexes the flattened positions that get logits.

    Attributes:
        tied_embeddings: After `build_graph`, the embeddings that read the quantized values of the head.
    """

    def __init__(self, compressed: CompressedModel, instance: EditableModel) -> None:
        self._compressed = compressed
        self._instance = instance
        self._model = instance.model
        self._layout = get_decoder_layout(instance.model)
        self._quantized_names = {instance.modules[name]: name for name in compressed.schemes}
        kv_quantization = compressed.features.find(KVCacheQuantization)
        self._kv_scheme = kv_quantization.scheme if kv_quantization else None
        self._writer = NodeWriter("decoder")
        self._inputs: dict[str, ir.Value] = {}
        self._outputs: list[ir.Value] = []
        self.tied_embeddings: set[str] = set()

    def build_graph(self) -> ir.Graph:
        head_matrix = self._add_matrix(self._model.get_output_embeddings())
        hidden_states = self._add_blocks(self._add_embedding(head_matrix))
        self._add_output("logits", self._add_head(hidden_states, head_matrix), _FLOAT)
        return ir.Graph(
            list(self._inputs.values()),
            self._outputs,
            nodes=self._writer.nodes,
            initializers=self._writer.constants,
            opset_imports={"": OPSET_VERSION},
            name="decoder",
        )

    def _add_embedding(self, head_matrix: QuantizedMatrix | ir.Value) -> ir.Value:
        add_node = self._writer.add_node
        embedding = self._model.get_input_embeddings()
        token_ids = self._get_input("input_ids", _INT64, ["batch", "length"])
        is_tied = embedding not in self._quantized_names and self._can_tie_embedding()
        matrix = head_matrix if is_tied else self._add_matrix(embedding)
        if isinstance(matrix, QuantizedMatrix):
            embeddings = matrix.add_row_lookup(token_ids)
            if is_tied:
                self.tied_embeddings.add(self._instance.get_name(embedding))
        else:
            embeddings = add_node("Gather", matrix, token_ids)
        if is_tied and self._compressed.head_scales is not None:
            embeddings = add_node("Div", embeddings, self._compressed.head_scales)
        if self._layout.embedding_scale:
            embeddings = add_node("Mul", embeddings, self._layout.embedding_scale)
        if position_embedding := self._layout.position_embedding:
            position_ids = self._get_input("position_ids", _INT64, ["batch", "length"])
            position_embeddings = add_node("Gather", position_embedding.weight, position_ids)
            embeddings = add_node("Add", embeddings, position_embeddings)
        return embeddings

    def _can_tie_embedding(self) -> bool:
        """Return whether the head's matrix, once smoothing is undone, equals the embedding's."""
        head_weight = self._model.get_output_embeddings().weight
        embedding_weight = self._model.get_input_embeddings().weight
        if self._compressed.head_scales is not None:
            embedding_weight = (embedding_weight * self._compressed.head_scales).to(head_weight.dtype)
        return bool(head_weight.equal(embedding_weight))

    def _add_blocks(self, residual: ir.Value) -> ir.Value:
        """Return the output of the final norm. Each norm also adds the pending update to the residual."""
        update: ir.Value | None = None
        # Parallel sublayers, as in Phi, share one norm.
        for norm, sublayers in groupby(self._layout.sublayers, lambda sublayer: sublayer.norm):
            normalized, residual = self._add_norm(norm, residual, update)
            update = None
            for sublayer in sublayers:
                if isinstance(sublayer, AttentionSublayer):
                    output = self._add_attention(sublayer, normalized)
                else:
                    output = self._add_mlp(sublayer, normalized)
                if sublayer.post_norm:
                    output, _ = self._add_norm(sublayer.post_norm, output)
                update = output if update is None else self._writer.add_node("Add", update, output)
        normalized, _ = self._add_norm(self._layout.final_norm, residual, update)
        return normalized

    def _add_head(self, hidden_states: ir.Value, matrix: QuantizedMatrix | ir.Value) -> ir.Value:
        add_node = self._writer.add_node
        head = self._model.get_output_embeddings()
        flat_states = add_node("Reshape", hidden_states, [-1, head.in_features])
        selected_states = add_node("Gather", flat_states, self._get_input("rows", _INT64, ["rows"]))
        if isinstance(matrix, QuantizedMatrix):
            logits = matrix.add_product(selected_states, head.bias)
        else:
            logits = add_node("Gemm", selected_states, matrix, head.bias, transB=1)
        if softcap := getattr(self._model.config, "final_logit_softcapping", None):
            bounded_logits = add_node("Tanh", add_node("Div", logits, float(softcap)))
            logits = add_node("Mul", bounded_logits, float(softcap))
        return logits

    def _add_attention(self, attention: AttentionSublayer, inputs: ir.Value) -> ir.Value:
        projections = self._add_qkv_projections(attention, inputs)
        cache_dtype, head_width = _FLOAT, attention.head_size
        quantization_inputs: list[Operand | None] = []
        quantization_attributes: dict[str, str | int] = {}
        if kv_scheme := self._kv_scheme:
            cache_dtype = _CACHE_DTYPES[kv_scheme.bits]
            head_width = attention.head_size * kv_scheme.bits // 8
            key_scales, value_scales = torch.tensor(kv_scheme.scales[attention.block_index])[:, None, :, None]
            # The three omitted inputs are position_ids, attention_bias and head_sink.
            quantization_inputs = [None, None, None, key_scales, value_scales]
            quantization_attributes = {
                "k_quant_type": "PER_CHANNEL",
                "v_quant_type": "PER_CHANNEL",
                "kv_cache_bit_width": kv_scheme.bits,
            }
        cache_shape: list[str | int] = ["batch", attention.kv_head_count, "capacity", head_width]
        attended, keys, values = self._writer.add_multi_output_node(
            3,
            "GroupQueryAttention",
            *projections,
            self._get_input(f"past_key_{attention.block_index}", cache_dtype, cache_shape),
            self._get_input(f"past_value_{attention.block_index}", cache_dtype, cache_shape),
            self._get_input("last_positions", _INT32, ["batch"]),
            self._get_input("total_length", _INT32, []),
            self._get_rotary_input(f"cos_{attention.rotary_type}"),
            self._get_rotary_input(f"sin_{attention.rotary_type}"),
            *quantization_inputs,
            num_heads=attention.head_count,
            kv_num_heads=attention.kv_head_count,
            scale=float(attention.module.scaling),
            do_rotary=int(self._layout.rotary_embedding is not None),
            local_window_size=attention.sliding_window or -1,
            softcap=float(getattr(attention.module, "attn_logit_softcapping", None) or 0),
            **quantization_attributes,
        )
        self._add_output(f"present_key_{attention.block_index}", keys, cache_dtype)
        self._add_output(f"present_value_{attention.block_index}", values, cache_dtype)
        return self._add_linear_layers([attention.output_projection], attended)

    def _add_qkv_projections(
        self, attention: AttentionSublayer, inputs: ir.Value
    ) -> Sequence[ir.Value | None]:
        """Return the queries, keys and values. Without head norms, all are packed into the first."""
        writer = self._writer
        packed = self._add_linear_layers(attention.input_projections, inputs)
        if not attention.head_norms:
            return [packed, None, None]
        widths = [layer.out_features for layer in attention.input_projections]
        projections = writer.add_multi_output_node(3, "Split", packed, widths, axis=-1)
        for index, norm in enumerate(attention.head_norms):
            heads = writer.add_node("Reshape", projections[index], [0, 0, -1, attention.head_size])
            normalized_heads, _ = self._add_norm(norm, heads)
            projections[index] = writer.add_node("Reshape", normalized_heads, [0, 0, -1])
        return projections

    def _add_mlp(self, mlp: Sublayer, inputs: ir.Value) -> ir.Value:
        writer = self._writer
        operator, attributes = _ACTIVATION_OPERATORS[self._layout.activation]
        projected = self._add_linear_layers(mlp.input_projections, inputs)
        if mlp.is_gated:
            gate, up = writer.add_multi_output_node(2, "Split", projected, axis=-1, num_outputs=2)
            activated = writer.add_node("Mul", writer.add_node(operator, gate, **attributes), up)
        else:
            activated = writer.add_node(operator, projected, **attributes)
        return self._add_linear_layers([mlp.output_projection], activated)

    def _add_linear_layers(self, layers: Sequence[nn.Linear], inputs: ir.Value) -> ir.Value:
        """Return the concatenated outputs of `layers`. Adjacent layers with one scheme share a node."""
        writer = self._writer
        outputs = []
        for scheme, group in groupby(layers, self._get_scheme):
            fused_layers = list(group)
            bias = None if fused_layers[0].bias is None else torch.cat([layer.bias for layer in fused_layers])
            if scheme:
                names = [self._quantized_names[layer] for layer in fused_layers]
                outputs.append(QuantizedMatrix(writer, self._compressed, names).add_product(inputs, bias))
            else:
                weight = torch.cat([layer.weight for layer in fused_layers])
                product = writer.add_node("MatMul", inputs, weight.T)
                outputs.append(product if bias is None else writer.add_node("Add", product, bias))
        # The graph holds these weights now, and a smoothed copy of all of them is large.
        for layer in layers:
            set_weight(layer, "weight", layer.weight.new_empty(0))
        return outputs[0] if len(outputs) == 1 else writer.add_node("Concat", *outputs, axis=-1)

    def _get_scheme(self, layer: nn.Module) -> QuantizationScheme | None:
        name = self._quantized_names.get(layer)
        return None if name is None else self._compressed.schemes[name]

    def _add_matrix(self, layer: nn.Linear | nn.Embedding) -> QuantizedMatrix | ir.Value:
        if layer in self._quantized_names:
            return QuantizedMatrix(self._writer, self._compressed, [self._quantized_names[layer]])
        return self._writer.add_constant(layer.weight)

    def _add_norm(
        self, norm: nn.Module, residual: ir.Value, update: ir.Value | None = None
    ) -> tuple[ir.Value, ir.Value]:
        """Return the norm of `residual` + `update`, and that sum."""
        weights = [weight.float() + self._layout.norm_gain_offset for weight in norm.parameters()]
        operator = "LayerNormalization" if isinstance(norm, nn.LayerNorm) else "SimplifiedLayerNormalization"
        epsilon = float(vars(norm).get("eps") or vars(norm)["variance_epsilon"])
        if update is None:
            return self._writer.add_node(operator, residual, *weights, axis=-1, epsilon=epsilon), residual
        normalized, mean, inverse_deviation, updated_residual = self._writer.add_multi_output_node(
            4, f"Skip{operator}", residual, update, *weights, epsilon=epsilon
        )
        mean.name = inverse_deviation.name = ""  # An output without a name is not computed.
        return normalized, updated_residual

    def _get_rotary_input(self, name: str) -> ir.Value | None:
        if self._layout.rotary_embedding is None:
            return None
        return self._get_input(name, _FLOAT, ["capacity", "pairs"])

    def _get_input(self, name: str, dtype: ir.DataType, shape: list[str | int]) -> ir.Value:
        """Return the graph input `name`, which its first use declares."""
        return self._inputs.setdefault(name, ir.val(name, dtype, shape))

    def _add_output(self, name: str, value: ir.Value, dtype: ir.DataType) -> None:
        value.name = name
        value.dtype = dtype
        self._outputs.append(value)
