"""The estimated duration of the final measurement."""

import math
import statistics
from dataclasses import dataclass

from parefront.measure.timer import estimate_timing_duration
from parefront.results.records import Record
from parefront.results.summary import compute_metrics

_CACHED_BUILD_S = 5


@dataclass(frozen=True)
class FinalCost:
    original_latency_s: float = 0
    sample_ratio: float = 2  # a finalist's number of samples, divided by a trial's
    original_scoring_s: float = 0  # for the held-out outputs that are not yet computed

    def estimate_duration(self, finalists: list[Record]) -> float:
        """Return the seconds needed to build, warm up, time and score the recipes of these trials."""
        latencies_s = [
            self.original_latency_s / compute_metrics(record)["speedup"].value for record in finalists
        ]
        duration_s = estimate_timing_duration(self.original_latency_s, latencies_s)
        duration_s += self.original_scoring_s + sum(1 + 3 * latency_s for latency_s in latencies_s)
        for record, latency_s in zip(finalists, latencies_s, strict=True):
            build_s = min(record.scalar_metrics["build_s"], _CACHED_BUILD_S)
            decoding_s = _estimate_decode_scoring_duration(record)
            scoring_s = max(record.scalar_metrics["score_s"], latency_s, decoding_s) * self.sample_ratio
            duration_s += build_s + scoring_s
        return duration_s


def _estimate_decode_scoring_duration(record: Record) -> float:
    """Return the seconds to score the trial's samples by decoding, as the final measurement does."""
    scoring_batch_size, new_tokens = (
        record.scalar_metrics.get("scoring_batch_size"),
        record.conditions.new_tokens,
    )
    if not (scoring_batch_size and new_tokens and record.timing and record.scores):
        return 0
    # Forced tokens rarely match the draft tokens, so speculation saves no steps in scoring.
    token_s = statistics.fmean(
        call["latency_s"] / max(call.get("new_tokens", new_tokens) - call.get("accepted", 0), 1)
        for calls in record.timing.rounds
        for call in calls
    )
    call_s = token_s * new_tokens
    batch_s = call_s * math.sqrt(scoring_batch_size / record.conditions.batch_size)
    sample_count = len(next(iter(record.scores.values())).values)
    return math.ceil(sample_count / scoring_batch_size) * batch_s
