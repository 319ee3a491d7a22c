"""One timed call of `generate`, and the durations of its parts."""

import statistics
import time
from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from parefront.models.language.generator import TextGenerator
from parefront.models.language.tokens import compute_repetition_rate
from parefront.models.workload import Batch
from parefront.results.records import CallMeasurement

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# The time per token counts as known after this many decoding steps and seconds.
_MIN_STEP_COUNT = 4
_MIN_DECODING_S = 0.15


class _TokenTimer:
    """A streamer that records when `generate` emits each new token."""

    def __init__(self) -> None:
        self._timestamps: list[float] = []

    @property
    def token_timestamps(self) -> list[float]:
        return self._timestamps[1:]  # The first call streams the prompt.

    def put(self, _: Tensor) -> None:
        self._timestamps.append(time.perf_counter())

    def end(self) -> None:
        pass

    def has_enough_steps(self, token_ids: Tensor, _: Tensor) -> Tensor:
        """A stopping criterion that holds once the time per token is known."""
        timestamps = self.token_timestamps
        is_known = len(timestamps) > _MIN_STEP_COUNT and timestamps[-1] - timestamps[0] >= _MIN_DECODING_S
        return torch.full((len(token_ids),), is_known, device=token_ids.device)


def time_generation(generator: TextGenerator, model: PreTrainedModel, batch: Batch) -> CallMeasurement:
    """Generate `batch.new_tokens` greedy tokens, and return the durations and counters of the call."""
    new_tokens = batch.new_tokens or generator.new_tokens
    prompts = [sample.content for sample in batch.samples]
    counters = getattr(model, "decode_counters", {})
    initial_counters = dict(counters)
    speculates = "guessed" in counters  # Then the time per token depends on the text.
    timer = _TokenTimer()
    options = {"streamer": timer, "max_new_tokens": new_tokens, "min_new_tokens": new_tokens}
    may_exit_early = batch.allows_early_exit and not speculates
    if may_exit_early:
        options["stopping_criteria"] = [timer.has_enough_steps]

    start_time = time.perf_counter()
    new_ids = generator.generate_tokens(model, prompts, options)[:, generator.get_padded_width(prompts) :]
    timestamps = timer.token_timestamps
    measurement = {"first_token_s": timestamps[0] - start_time}
    decoding_s = timestamps[-1] - timestamps[0]
    if skipped_count := new_tokens - new_ids.shape[1]:
        if not may_exit_early or decoding_s < _MIN_DECODING_S:
            raise RuntimeError(
                f"generation stopped early, after {new_ids.shape[1]} of {new_tokens} tokens, "
                "so its latency is not comparable"
            )
        step_s = statistics.median(later - earlier for earlier, later in pairwise(timestamps))
        measurement["skipped_s"] = skipped_count * step_s
        decoding_s += skipped_count * step_s
    if decoding_s:
        measurement["token_s"] = decoding_s / (new_tokens - 1)
    if speculates:  # Repetitive output inflates the acceptance rate of draft tokens.
        measurement["looping"] = compute_repetition_rate(new_ids[0].tolist())
    return measurement | {name: count - initial_counters[name] for name, count in counters.items()}
