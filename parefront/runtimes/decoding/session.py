"""The interface to the KV cache of one `generate` call."""

from collections.abc import Sequence
from typing import Any, Protocol

from torch import Tensor


class DecodeSession(Protocol):
    """Logits have the shape (rows, vocabulary), and the next operation may overwrite them."""

    def prefill(self) -> Tensor:
        """Run the prompts, and return the logits of each one's next token."""

    def decode_step(self, token_ids: Tensor) -> Tensor:
        """Append one token to each sequence, and return the logits of the next."""

    # The other methods need a batch of one sequence without padding.

    def extend(self, start: int, token_ids: Sequence[int], logit_count: int) -> Tensor:
        """Keep the first `start` tokens, append `token_ids`, and return the last `logit_count` logits."""

    def take_snapshot(self) -> list[Any]:
        """Return the prompt's keys and values. Call it directly after running the prompt."""

    def restore_snapshot(self, snapshot: list[Any], length: int) -> None:
        """Start from the first `length` tokens of an earlier session's `snapshot`."""


def get_common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    for index, (first_token, second_token) in enumerate(zip(first, second, strict=False)):
        if first_token != second_token:
            return index
    return min(len(first), len(second))
