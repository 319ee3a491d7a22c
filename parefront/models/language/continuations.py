"""The original's continuations of prompts. A decoding step costs little more for many rows than for one."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from parefront.core.progress import track_progress
from parefront.models.compute_cache import ComputeCache
from parefront.models.language.generation import StopTokens

type LogitsProcessor = Callable[[Tensor, Tensor], Tensor]
type TokenGenerator = Callable[[list[list[int]], dict[str, object], LogitsProcessor], Tensor]

_MAX_BATCH_ROWS = 96
_MAX_BATCH_TOKENS = 12_000  # It bounds the KV cache, and the padding beside a long prompt.


class ContinuationRequest(NamedTuple):
    prompt: list[int]
    max_new_tokens: int
    seed: int | None  # Of sampling at temperature 1. None is greedy.
    may_stop: bool = True  # If False, the continuation has exactly `max_new_tokens`.


class OriginalContinuations:
    """Each row has its own random generator and cache entry, so any rows can share a batch."""

    def __init__(self, generate: TokenGenerator, stop_tokens: StopTokens, cache: ComputeCache) -> None:
        self._generate = generate
        self._stop_tokens = stop_tokens
        self._cache = cache

    def get_continuations(self, requests: Sequence[ContinuationRequest]) -> list[list[int]]:
        """Return the new tokens of each request, up to and including any stop token."""
        continuations: dict[int, list[int]] = {}
        for indices in track_progress(_group_into_batches(requests), "Continuing prompts"):
            rows = self._cache.get_or_compute_batch(
                [requests[index] for index in indices], self._generate_batch
            )
            continuations.update(zip(indices, rows, strict=True))
        return [continuations[index] for index in range(len(requests))]

    def _generate_batch(self, requests: list[ContinuationRequest]) -> list[list[int]]:
        generators = {
            index: torch.Generator().manual_seed(request.seed)
            for index, request in enumerate(requests)
            if request.seed is not None
        }
        may_stop = torch.tensor([request.may_stop for request in requests])

        def adjust_scores(_: Tensor, scores: Tensor) -> Tensor:
            """Add Gumbel noise to the sampled rows, and suppress the end of text where a row may not stop."""
            offsets = torch.zeros(scores.shape)
            for index, generator in generators.items():
                offsets[index] = -(-torch.rand(scores.shape[1], generator=generator).log()).log()
            for token_id in self._stop_tokens.config_ids:
                offsets[~may_stop, token_id : token_id + 1] = -torch.inf
            return scores + offsets.to(scores.device)

        def has_stopped(token_ids: Tensor, _: Tensor) -> Tensor:
            is_stop_token = torch.tensor(
                [token in self._stop_tokens.ids for token in token_ids[:, -1].tolist()]
            )
            return (may_stop & is_stop_token).to(token_ids.device)

        options: dict[str, object] = {
            "max_new_tokens": requests[0].max_new_tokens,
            "min_new_tokens": None,
            "eos_token_id": None,
            "stopping_criteria": [has_stopped],
        }
        rows = self._generate([request.prompt for request in requests], options, adjust_scores).tolist()
        return [
            row[: self._stop_tokens.find_first(row) + 1] if request.may_stop else row
            for request, row in zip(requests, rows, strict=True)
        ]


def _group_into_batches(requests: Sequence[ContinuationRequest]) -> list[list[int]]:
    """Return batches of indices with equal `max_new_tokens` and similar prompt lengths."""
    indices_by_length: dict[int, list[int]] = defaultdict(list)
    for index, request in enumerate(requests):
        indices_by_length[request.max_new_tokens].append(index)
    batches = []
    for max_new_tokens, indices in indices_by_length.items():
        indices.sort(key=lambda index: -len(requests[index].prompt))
        while indices:
            sequence_length = len(requests[indices[0]].prompt) + max_new_tokens
            row_count = min(max(_MAX_BATCH_TOKENS // sequence_length, 1), _MAX_BATCH_ROWS)
            batches.append(indices[:row_count])
            del indices[:row_count]
    return batches
