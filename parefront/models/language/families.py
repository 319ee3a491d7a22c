"""The supported decoder families: where each keeps its modules, and how it deviates from Llama."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class SublayerNames:
    """The attribute names of a block's attention or MLP."""

    module: str  # In the block.
    norm: str  # In the block.
    input_projections: tuple[str, ...]  # In the module.
    output_projection: str  # In the module.
    post_norm: str | None = None  # In the block.


@dataclass(frozen=True)
class DecoderFamily:
    attention: SublayerNames
    mlp: SublayerNames
    head_norms: tuple[str, ...] = ()  # The attention module's norms of each query and key head.

    # Attribute names in `model.base_model`.
    blocks: str = "layers"
    final_norm: str = "norm"
    position_embedding: str | None = None
    rotary_embedding: str | None = "rotary_emb"

    activation_key: str = "hidden_act"  # The config key that names the MLP's activation function.
    norm_gain_offset: float = 0.0  # A norm multiplies by its weight plus this offset.
    scales_embedding: bool = False  # By the square root of the hidden size.
    has_rotary_per_layer_type: bool = False  # Sliding and full attention use different frequencies.
    # `config.sliding_window` applies to every block. Otherwise each attention module may have its own.
    has_global_sliding_window: bool = False
    # The fused QKV output is split by head counts, which the attention module or its config stores.
    has_head_counts_in_module: bool = False
    has_head_count_in_config: bool = False


_LLAMA = DecoderFamily(
    attention=SublayerNames("self_attn", "input_layernorm", ("q_proj", "k_proj", "v_proj"), "o_proj"),
    mlp=SublayerNames("mlp", "post_attention_layernorm", ("gate_proj", "up_proj"), "down_proj"),
)
_GEMMA = replace(_LLAMA, norm_gain_offset=1.0, scales_embedding=True)
_GEMMA_2 = replace(
    _GEMMA,
    attention=replace(_GEMMA.attention, post_norm="post_attention_layernorm"),
    mlp=replace(_GEMMA.mlp, norm="pre_feedforward_layernorm", post_norm="post_feedforward_layernorm"),
    activation_key="hidden_activation",
)

# By `config.model_type`.
FAMILIES = {
    "gemma": _GEMMA,
    "gemma2": _GEMMA_2,
    "gemma3_text": replace(_GEMMA_2, head_norms=("q_norm", "k_norm"), has_rotary_per_layer_type=True),
    "gpt2": DecoderFamily(
        attention=SublayerNames("attn", "ln_1", ("c_attn",), "c_proj"),
        mlp=SublayerNames("mlp", "ln_2", ("c_fc",), "c_proj"),
        blocks="h",
        final_norm="ln_f",
        position_embedding="wpe",
        rotary_embedding=None,
        activation_key="activation_function",
        has_head_counts_in_module=True,
    ),
    "llama": _LLAMA,
    "mistral": replace(_LLAMA, has_global_sliding_window=True),
    # Phi's attention and MLP run in parallel on the output of one norm.
    "phi": DecoderFamily(
        attention=replace(_LLAMA.attention, output_projection="dense"),
        mlp=SublayerNames("mlp", "input_layernorm", ("fc1",), "fc2"),
        final_norm="final_layernorm",
    ),
    "phi3": DecoderFamily(
        attention=replace(_LLAMA.attention, input_projections=("qkv_proj",)),
        mlp=replace(_LLAMA.mlp, input_projections=("gate_up_proj",)),
        has_global_sliding_window=True,
        has_head_counts_in_module=True,
        has_head_count_in_config=True,
    ),
    "qwen2": _LLAMA,
    "qwen3": replace(_LLAMA, head_norms=("q_norm", "k_norm")),
}
