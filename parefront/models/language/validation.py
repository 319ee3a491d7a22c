"""Rejecting, from its config, a model whose metrics as a causal language model would be meaningless."""

import re

from transformers import PreTrainedConfig
from transformers.models.auto import modeling_auto

from parefront.core.errors import InputError

_NON_GENERATIVE_HEAD = re.compile(r"For(?!CausalLM|ConditionalGeneration|Multimodal)[A-Z]")


def check_causal_config(config: PreTrainedConfig) -> None:
    """Raise InputError unless `config` describes a decoder that generates text from text alone."""
    model_type = config.model_type
    is_speech_model = model_type in modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES
    if config.is_encoder_decoder or is_speech_model or getattr(config, "add_cross_attention", False):
        raise InputError(
            f'model_type "{model_type}" is an encoder-decoder model, whose decoder needs the output of '
            "its encoder. Parefront measures causal language models."
        )
    is_encoder = model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not (
        getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    )
    text_config = config.get_text_config()
    is_bidirectional = getattr(text_config, "use_bidirectional_attention", False) in (True, "all")
    if is_encoder or is_bidirectional or getattr(text_config, "is_causal", True) is False:
        raise InputError(
            f'model_type "{model_type}" is configured as a bidirectional encoder, which sees the tokens '
            "that it would predict. Parefront measures causal language models."
        )
    architectures = config.architectures or []
    if architectures and all(map(_NON_GENERATIVE_HEAD.search, architectures)):
        raise InputError(
            f"The architecture {architectures[0]} is trained for another task than generating text. "
            "Parefront measures causal language models."
        )
