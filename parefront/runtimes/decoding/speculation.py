"""Speculative decoding: propose several draft tokens, and verify them in one forward pass."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from parefront.runtimes.decoding.loop import DecodeLoop, DecodeStep, select_greedy_tokens
from parefront.runtimes.decoding.session import DecodeSession, get_common_prefix_length

type ProposeTokens = Callable[[list[int], int], list[int]]  # From the sequence and max_tokens.

_MIN_DRAFT_PROBABILITY = 0.4  # A draft model stops after its first token that is less probable.


@dataclass(frozen=True)
class DraftModel:
    """A small model with the target model's tokenizer."""

    decode_loop: DecodeLoop
    device: torch.device
    context_length: int
    vocabulary_size: int  # The target model's, which may be padded differently.


def attach_speculation(loop: DecodeLoop, max_draft_tokens: int, draft_model: DraftModel | None) -> None:
    """Make `loop` speculate on single prompts: with `draft_model`, or else by prompt lookup."""
    loop.create_custom_step = partial(_create_speculative_step, max_draft_tokens, draft_model, loop.counters)
    loop.counters.update(guessed=0, accepted=0)


def _create_speculative_step(
    max_draft_tokens: int,
    draft_model: DraftModel | None,
    counters: Counter[str],
    session: DecodeSession,
    prompt: list[int],
    max_new_tokens: int,
) -> DecodeStep:
    propose_tokens: ProposeTokens = propose_from_prompt
    if draft_model:
        propose_tokens = DraftProposer(draft_model, prompt, max_new_tokens).propose_tokens
    verifier = DraftVerifier(session, prompt, max_new_tokens, propose_tokens, max_draft_tokens, counters)
    return verifier.decode_step


def propose_from_prompt(token_ids: list[int], max_tokens: int) -> list[int]:
    """Return what followed the longest earlier match of a suffix of `token_ids`: two tokens per match."""
    match_ends = [index for index, token_id in enumerate(token_ids[:-1]) if token_id == token_ids[-1]]
    reversed_suffix = token_ids[: -max_tokens - 2 : -1]
    best_length = continuation_start = 0
    for match_end in reversed(match_ends):
        length = get_common_prefix_length(token_ids[match_end::-1][: max_tokens + 1], reversed_suffix)
        if length > best_length:
            best_length = length
            continuation_start = match_end + 1
    return token_ids[continuation_start:][: min(max_tokens, 2 * best_length)]


class DraftProposer:
    """Decodes greedily with a draft model, for one `generate` call."""

    def __init__(self, draft_model: DraftModel, prompt: list[int], max_new_tokens: int) -> None:
        prompt_ids = torch.tensor([prompt], device=draft_model.device)
        self._session = draft_model.decode_loop.open_session(prompt_ids, None, max_new_tokens)
        self._context_length = draft_model.context_length
        self._vocabulary_size = draft_model.vocabulary_size
        self._cached_ids: list[int] = []  # The tokens in the session's KV cache.

    def propose_tokens(self, token_ids: list[int], max_tokens: int) -> list[int]:
        sequence = list(token_ids)
        max_length = min(len(token_ids) + max_tokens, self._context_length)
        while len(sequence) < max_length:
            cached_length = get_common_prefix_length(self._cached_ids, sequence[:-1])
            logits = self._session.extend(cached_length, sequence[cached_length:], 1)
            logits = logits[0, : self._vocabulary_size]
            self._cached_ids = list(sequence)
            sequence.append(int(select_greedy_tokens(logits[None])))
            if logits.softmax(0)[sequence[-1]] < _MIN_DRAFT_PROBABILITY:
                break
        return sequence[len(token_ids) :]


class DraftVerifier:
    """Returns logits one step at a time. They are precomputed while the sampled tokens match the draft."""

    def __init__(
        self,
        session: DecodeSession,
        prompt: list[int],
        max_new_tokens: int,
        propose_tokens: ProposeTokens,
        max_draft_tokens: int,
        counters: Counter[str],
    ) -> None:
        self._session = session
        self._sequence = list(prompt)
        self._max_length = len(prompt) + max_new_tokens
        self._propose_tokens = propose_tokens
        self._max_draft_tokens = max_draft_tokens
        self._counters = counters
        self._draft_ids: list[int] = []
        self._pending_logits: list[Tensor] = []

    def decode_step(self, token_ids: Tensor) -> Tensor:
        token_id = int(token_ids)
        self._sequence.append(token_id)
        if self._draft_ids and self._draft_ids.pop(0) == token_id:
            self._counters["accepted"] += 1
        else:
            max_tokens = min(self._max_draft_tokens, self._max_length - len(self._sequence) - 1)
            self._draft_ids = self._propose_tokens(self._sequence, max_tokens)
            self._counters["guessed"] += len(self._draft_ids)
            input_ids = [token_id, *self._draft_ids]
            logits = self._session.extend(len(self._sequence) - 1, input_ids, len(input_ids))
            self._pending_logits = list(logits)
        return self._pending_logits.pop(0)[None]
