"""`generate` over the decode sessions of any runtime."""

# transformers calls inspect.signature, which would evaluate names that are imported for type checks only.
from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from parefront.core.errors import InputError
from parefront.core.private_api import get_pad_token_tensor
from parefront.models.hooks import replace_method
from parefront.runtimes.decoding.session import DecodeSession

if TYPE_CHECKING:
    from transformers import (
        GenerationConfig,
        LogitsProcessor,
        LogitsProcessorList,
        PreTrainedModel,
        PreTrainedTokenizerBase,
        StoppingCriteriaList,
    )
    from transformers.generation import BaseStreamer, GenerateDecoderOnlyOutput

type DecodeStep = Callable[[Tensor], Tensor]  # From each sequence's newest token to the next logits.
type SessionFactory = Callable[[Tensor, Tensor | None, int], DecodeSession]  # Ids, mask, max_new_tokens.

_UNSUPPORTED_ARGUMENTS = (
    "assistant_model",
    "cache",
    "custom_generate",
    "guidance_scale",
    "inputs_embeds",
    "output_attentions",
    "output_hidden_states",
    "past_key_values",
    "penalty_alpha",
    "position_ids",
    "prompt_lookup_num_tokens",
    "token_type_ids",
)


class DecodeLoop:
    """Replaces a model's `generate`. transformers still prepares the config and the stopping criteria.

    Attributes:
        counters: The events that features count.
        custom_prefill: Replaces the prefill of a single prompt. It gets the session and the prompt.
        create_custom_step: Replaces the steps of a single prompt. It also gets max_new_tokens.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        open_session: SessionFactory,
        decode_context: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self._model = model
        self._decode_context = decode_context
        self.open_session = open_session
        self.counters: Counter[str] = Counter()
        self.custom_prefill: Callable[[DecodeSession, list[int]], Tensor] | None = None
        self.create_custom_step: Callable[[DecodeSession, list[int], int], DecodeStep] | None = None

    def attach(self) -> None:
        """Make the model generate through this loop."""
        replace_method(self._model, "generate", self.generate)
        self._model.decode_loop = self
        self._model.decode_counters = self.counters

    def generate(
        self, *args: object, streamer: BaseStreamer | None = None, **kwargs: Any
    ) -> Tensor | GenerateDecoderOnlyOutput:
        reject_arguments({name: kwargs.get(name) for name in _UNSUPPORTED_ARGUMENTS})
        if tokenizer := kwargs.pop("tokenizer", None):
            self._convert_stop_strings(tokenizer, kwargs)
        decode = partial(self._decode, streamer=streamer)
        return type(self._model).generate(self._model, *args, custom_generate=decode, **kwargs)

    def _convert_stop_strings(self, tokenizer: PreTrainedTokenizerBase, kwargs: dict[str, Any]) -> None:
        """Turn stop strings into a criterion: with `custom_generate`, transformers drops the tokenizer."""
        from transformers import StopStringCriteria

        config = kwargs.get("generation_config") or self._model.generation_config
        if stop_strings := kwargs.get("stop_strings") or config.stop_strings:
            user_criteria = kwargs.get("stopping_criteria") or ()
            kwargs["stopping_criteria"] = [*user_criteria, StopStringCriteria(tokenizer, stop_strings)]
            kwargs["stop_strings"] = None

    def _prefill(
        self, input_ids: Tensor, attention_mask: Tensor | None, max_new_tokens: int
    ) -> tuple[Tensor, DecodeStep]:
        """Return the logits of the first new token, and the function that decodes the others."""
        if len(input_ids) > 1 or not (self.custom_prefill or self.create_custom_step):
            session = self.open_session(input_ids, attention_mask, max_new_tokens)
            return session.prefill(), session.decode_step
        prompt_ids = input_ids[0] if attention_mask is None else input_ids[0][attention_mask[0].bool()]
        prompt = prompt_ids.tolist()
        session = self.open_session(input_ids.new_tensor([prompt]), None, max_new_tokens)
        logits = self.custom_prefill(session, prompt) if self.custom_prefill else session.prefill()
        if self.create_custom_step:
            return logits, self.create_custom_step(session, prompt, max_new_tokens)
        return logits, session.decode_step

    def _decode(
        self,
        _model: PreTrainedModel,
        input_ids: Tensor,
        logits_processor: LogitsProcessorList,
        stopping_criteria: StoppingCriteriaList,
        generation_config: GenerationConfig,
        streamer: BaseStreamer | None,
        **model_inputs: Tensor | None,  # transformers would not prepare an input that has a parameter here.
    ) -> Tensor | GenerateDecoderOnlyOutput:
        from transformers.generation import GenerateDecoderOnlyOutput

        config = generation_config
        reject_arguments({name: getattr(config, name, None) for name in _UNSUPPORTED_ARGUMENTS})
        if config.num_beams > 1:
            raise InputError(
                f"This variant does not support `num_beams`={config.num_beams}. Use num_beams=1."
            )
        if streamer:
            streamer.put(input_ids.cpu())
        pads_finished_rows = any(hasattr(criterion, "eos_token_id") for criterion in stopping_criteria)
        pad_token_id = get_pad_token_tensor(config) if pads_finished_rows else None
        is_finished = input_ids.new_zeros(len(input_ids), dtype=torch.bool)
        histories: dict[str, list[Tensor]] = {
            name: [] for name in ("scores", "logits") if getattr(config, f"output_{name}")
        }
        processors = [_optimize_processor(processor) for processor in logits_processor]
        max_new_tokens = config.max_length - input_ids.shape[1]
        with self._decode_context():
            logits, decode_step = self._prefill(input_ids, model_inputs.get("attention_mask"), max_new_tokens)
            while True:
                scores = logits.to(torch.float32, copy=True)
                for processor in processors:
                    scores = processor(input_ids, scores)
                for name, history in histories.items():
                    history.append(scores if name == "scores" else logits.to(torch.float32, copy=True))
                token_ids = (
                    scores.softmax(-1).multinomial(1)[:, 0]
                    if config.do_sample
                    else select_greedy_tokens(scores)
                )
                if pad_token_id is not None:
                    token_ids = token_ids.where(~is_finished, pad_token_id)
                input_ids = torch.cat([input_ids, token_ids[:, None]], dim=1)
                if streamer:
                    streamer.put(token_ids.cpu())
                is_finished |= stopping_criteria(input_ids, scores)
                if is_finished.all():
                    break
                logits = decode_step(token_ids)
        if streamer:
            streamer.end()
        if config.return_dict_in_generate:
            outputs = {name: tuple(history) for name, history in histories.items()}
            return GenerateDecoderOnlyOutput(input_ids, **outputs)
        return input_ids


def _optimize_processor(processor: LogitsProcessor) -> LogitsProcessor:
    """Replace a minimum-length processor, whose search of the whole vocabulary takes a tenth of a step."""
    if type(processor).__name__ == "MinLengthLogitsProcessor":
        min_length = processor.min_length
    elif type(processor).__name__ == "MinNewTokensLengthLogitsProcessor":
        min_length = processor.prompt_length_to_skip + processor.min_new_tokens
    else:
        return processor
    stop_token_ids = processor.eos_token_id.long().flatten()

    def suppress_stop_tokens(input_ids: Tensor, scores: Tensor) -> Tensor:
        if input_ids.shape[1] >= min_length:
            return scores
        return scores.index_fill_(1, stop_token_ids[stop_token_ids < scores.shape[1]], -torch.inf)

    return suppress_stop_tokens


def select_greedy_tokens(scores: Tensor) -> Tensor:
    """Return the index of each row's maximum. On a CPU, numpy finds it ten times as fast as torch."""
    return torch.from_numpy(scores.numpy().argmax(-1)) if scores.is_cpu else scores.argmax(-1)


def reject_arguments(arguments: Mapping[str, object]) -> None:
    """Raise InputError for the first of `arguments` that is neither None nor False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise InputError(
                f"This variant does not take `{name}`. Remove that argument, or use runtime eager "
                "without speculate, reuse_prefix and quantize_kv."
            )
