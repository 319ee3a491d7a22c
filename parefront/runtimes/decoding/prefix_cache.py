"""Reusing the keys and values of the prefix that a prompt shares with the previous one."""

from collections import Counter
from typing import NamedTuple

from torch import Tensor

from parefront.runtimes.decoding.loop import DecodeLoop
from parefront.runtimes.decoding.session import DecodeSession, get_common_prefix_length


def attach_prefix_cache(loop: DecodeLoop) -> None:
    """Make `loop` prefill only the tokens of a single prompt that follow the shared prefix."""
    loop.custom_prefill = PrefixCache(loop.counters).prefill
    loop.counters.update(reused_tokens=0)


class _CacheEntry(NamedTuple):
    prompt: list[int]
    reused_length: int
    snapshot: list[object]


class PrefixCache:
    """Keeps the KV cache of the most recent prompt."""

    def __init__(self, counters: Counter[str]) -> None:
        self._counters = counters
        self._entry = _CacheEntry([], 0, [])  # One value, so that threads read and replace it atomically.

    def prefill(self, session: DecodeSession, prompt: list[int]) -> Tensor:
        entry = self._entry
        if prompt == entry.prompt:
            # A repeated prompt reuses no more than it did the first time, or timing would skip its prefill.
            reused_length = entry.reused_length
        else:
            reused_length = get_common_prefix_length(entry.prompt, prompt[:-1])
        if reused_length:
            session.restore_snapshot(entry.snapshot, reused_length)
        logits = session.extend(reused_length, prompt[reused_length:], 1)
        self._entry = _CacheEntry(prompt, reused_length, session.take_snapshot())
        self._counters["reused_tokens"] += reused_length
        return logits
