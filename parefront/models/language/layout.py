"""The sublayers of a decoder, located through the table of families."""

import copy
import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from parefront.core.errors import UnsupportedError
from parefront.models.language.families import FAMILIES, DecoderFamily, SublayerNames

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

CACHE_ARGUMENTS = ("cache", "past_key_values")  # The name depends on the version of transformers.


class PrunedSublayer(nn.Module):
    """Replaces a block's attention or MLP, and adds zero to the residual stream."""

    def __init__(self, layer_idx: int | None) -> None:
        super().__init__()
        self.layer_idx = layer_idx  # None for an MLP.

    def forward(self, hidden_states: Tensor, *_: object, **kwargs: Any) -> Tensor | tuple[Tensor, None]:
        if self.layer_idx is None:
            return torch.zeros_like(hidden_states)
        # Attention masks are sized by one layer of the KV cache, so every layer must track the length.
        for name in CACHE_ARGUMENTS:
            if (cache := kwargs.get(name)) is not None:
                placeholder = torch.zeros_like(hidden_states[:, None, :, :1])
                cache.update(placeholder, placeholder, self.layer_idx)
        return torch.zeros_like(hidden_states), None


@dataclass(frozen=True)
class Sublayer:
    """A block's attention or MLP. It reads the residual stream through `norm`, and adds its output to it."""

    module: Any
    norm: nn.Module  # Phi's two sublayers share one.
    input_projections: list[nn.Linear]  # Query, key and value, or gate and up. They may be fused.
    output_projection: nn.Linear
    post_norm: nn.Module | None

    @property
    def input_width(self) -> int:
        """The total number of output features of `input_projections`."""
        return sum(layer.out_features for layer in self.input_projections)

    @property
    def is_gated(self) -> bool:
        return self.input_width == 2 * self.output_projection.in_features


@dataclass(frozen=True)
class AttentionSublayer(Sublayer):
    block_index: int  # Also the index of its layer in a KV cache.
    sliding_window: int | None
    head_norms: list[nn.Module]  # Of queries and keys, or empty.
    rotary_type: str  # The layer type that selects the rotary frequencies, or "" if all layers share them.

    @property
    def head_size(self) -> int:
        return int(self.module.head_dim)

    @property
    def head_count(self) -> int:
        return self.output_projection.in_features // self.head_size

    @property
    def kv_head_count(self) -> int:
        return (self.input_width // self.head_size - self.head_count) // 2


@dataclass(frozen=True)
class DecoderLayout:
    sublayers: list[Sublayer]  # In execution order, without the pruned ones.
    final_norm: nn.Module
    position_embedding: nn.Embedding | None
    rotary_embedding: nn.Module | None  # Computes the cosines and sines.
    activation: str  # The name of the MLP's activation function.
    embedding_scale: float | None  # The factor on the token embeddings.
    norm_gain_offset: float  # A norm multiplies by its weight plus this offset.

    @property
    def attentions(self) -> list[AttentionSublayer]:
        return [sublayer for sublayer in self.sublayers if isinstance(sublayer, AttentionSublayer)]


def get_decoder_layout(model: PreTrainedModel) -> DecoderLayout:
    """Return the layout of `model`. Raise UnsupportedError if its family is not in `FAMILIES`."""
    family = _get_family(model)
    config = model.config
    base_model = model.base_model
    sublayers: list[Sublayer] = []
    for block_index, block in enumerate(getattr(base_model, family.blocks)):
        if attention := _get_sublayer(block, family.attention):
            sublayers.append(_add_attention_fields(attention, block_index, family, config))
        if mlp := _get_sublayer(block, family.mlp):
            sublayers.append(mlp)
    return DecoderLayout(
        sublayers=sublayers,
        final_norm=getattr(base_model, family.final_norm),
        position_embedding=getattr(base_model, family.position_embedding)
        if family.position_embedding
        else None,
        rotary_embedding=getattr(base_model, family.rotary_embedding) if family.rotary_embedding else None,
        activation=str(getattr(config, family.activation_key)),
        embedding_scale=config.hidden_size**0.5 if family.scales_embedding else None,
        norm_gain_offset=family.norm_gain_offset,
    )


def get_cache_argument(model: PreTrainedModel) -> str:
    """Return the keyword under which `model` takes a KV cache that can be truncated and quantized."""
    parameter_names = inspect.signature(type(model).forward).parameters.keys()
    layer_types = getattr(model.config.get_text_config(), "layer_types", None) or ()
    if set(layer_types) <= {"full_attention", "sliding_attention"}:
        for name in CACHE_ARGUMENTS:
            if {name, "position_ids", "logits_to_keep"} <= parameter_names:
                return name
    raise UnsupportedError(
        f"{type(model).__name__} has no plain KV cache: every layer must use full or sliding attention, "
        "and forward must accept past_key_values, position_ids and logits_to_keep."
    )


def fit_attention_to_weights(model: PreTrainedModel) -> None:
    """Update the head counts by which GPT-2 and Phi-3 split their fused projection, after pruning."""
    family = FAMILIES.get(model.config.model_type)
    if family is None or not family.has_head_counts_in_module:
        return
    for attention in get_decoder_layout(model).attentions:
        module = attention.module
        module.num_heads = attention.head_count
        module.num_key_value_heads = attention.kv_head_count
        module.split_size = attention.head_count * attention.head_size
        if family.has_head_count_in_config:
            module.config = copy.copy(module.config)
            module.config.num_attention_heads = attention.head_count


def _get_family(model: PreTrainedModel) -> DecoderFamily:
    config = getattr(model, "config", None)
    model_type = getattr(config, "model_type", type(model).__name__)
    if model_type not in FAMILIES:
        raise UnsupportedError(f'unsupported model_type "{model_type}". Supported: {", ".join(FAMILIES)}.')
    if getattr(config, "qk_layernorm", False):
        raise UnsupportedError(f'model_type "{model_type}" is supported only with qk_layernorm=False.')
    return FAMILIES[model_type]


def _get_sublayer(block: nn.Module, names: SublayerNames) -> Sublayer | None:
    """Return the sublayer of `block` that `names` describes, or None if it is pruned."""
    module = getattr(block, names.module)
    if isinstance(module, PrunedSublayer):
        return None
    return Sublayer(
        module=module,
        norm=getattr(block, names.norm),
        input_projections=[getattr(module, name) for name in names.input_projections],
        output_projection=getattr(module, names.output_projection),
        post_norm=getattr(block, names.post_norm) if names.post_norm else None,
    )


def _add_attention_fields(
    sublayer: Sublayer, block_index: int, family: DecoderFamily, config: PreTrainedConfig
) -> AttentionSublayer:
    module = sublayer.module
    global_window = config.sliding_window if family.has_global_sliding_window else None
    return AttentionSublayer(
        **vars(sublayer),
        block_index=block_index,
        sliding_window=getattr(module, "sliding_window", global_window),
        head_norms=[getattr(module, name) for name in family.head_norms],
        rotary_type=str(module.layer_type) if family.has_rotary_per_layer_type else "",
    )
