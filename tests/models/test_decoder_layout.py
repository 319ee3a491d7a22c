"""Each entry in the table of decoder families describes the modules that transformers runs."""

import pytest
import tiny
import torch
from helpers import TOKEN_IDS, build
from torch import nn

from parefront.core.errors import UnsupportedError
from parefront.models.language.families import FAMILIES
from parefront.models.language.layout import get_decoder_layout


@pytest.mark.parametrize("model_type", FAMILIES)
def test_the_layout_covers_every_weight_of_the_blocks(model_type):
    model = build(model_type).model  # A variant has Linear layers instead of GPT-2's Conv1D.
    layout = get_decoder_layout(model)
    modules = [model.get_input_embeddings(), layout.final_norm, layout.position_embedding]
    for sublayer in layout.sublayers:
        modules += [
            sublayer.norm,
            *sublayer.input_projections,
            sublayer.output_projection,
            sublayer.post_norm,
        ]
    for attention in layout.attentions:
        modules += attention.head_norms
    assert set(nn.ModuleList(filter(None, modules)).parameters()) == set(model.base_model.parameters())


@pytest.mark.parametrize("model_type", FAMILIES)
def test_the_head_counts_match_the_config(model_type):
    model = build(model_type).model
    head_count = model.config.num_attention_heads
    expected = (head_count, getattr(model.config, "num_key_value_heads", head_count))
    attentions = get_decoder_layout(model).attentions
    assert {(attention.head_count, attention.kv_head_count) for attention in attentions} == {expected}


@pytest.mark.parametrize("model_type", FAMILIES)
def test_the_embedding_scale_and_gain_offset_reproduce_the_modules(model_type):
    model = tiny.create_language_model(model_type).requires_grad_(False)
    layout = get_decoder_layout(model)
    embedding = model.get_input_embeddings()
    assert torch.allclose(embedding(TOKEN_IDS), embedding.weight[TOKEN_IDS] * (layout.embedding_scale or 1))
    norm = layout.final_norm
    normalized_input = torch.tensor([1.0, -1.0]).repeat(model.config.hidden_size // 2)
    gain = (norm(normalized_input) - norm(-normalized_input)) / (2 * normalized_input)
    assert torch.allclose(gain, norm.weight + layout.norm_gain_offset, atol=1e-4)


@pytest.mark.parametrize(
    ("model_type", "expected"),
    [("llama", [None] * 3), ("mistral", [6] * 3), ("qwen2", [None, None, 5]), ("gemma2", [5, None, 5])],
)
def test_the_sliding_window_is_resolved_for_each_block(model_type, expected):
    attentions = get_decoder_layout(tiny.create_language_model(model_type)).attentions
    assert [attention.sliding_window for attention in attentions] == expected


def test_an_unknown_family_is_unsupported():
    with pytest.raises(UnsupportedError, match='model_type "gpt_neox"'):
        get_decoder_layout(tiny.create_language_model("gpt_neox"))
