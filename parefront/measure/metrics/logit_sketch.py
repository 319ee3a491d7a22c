"""A compact summary of next-token distributions, from which KL divergence can be estimated."""

from typing import TypedDict

import torch
from torch import Tensor

from parefront.models.tensors import to_float64

_TOP_TOKEN_COUNT = 192
_TAIL_SAMPLE_COUNT = 64


class LogitSketch(TypedDict):
    """The original's distribution at each position, in 2 kB for any vocabulary. The disk cache stores it."""

    tokens: Tensor  # The most likely tokens, and then tokens sampled from the tail by probability.
    logits: Tensor  # Of `tokens`.
    rest: Tensor  # The log-sum-exp of the tail's logits.
    first: Tensor  # The most likely token.


def create_sketch(logits: Tensor) -> LogitSketch:
    """Summarize `logits` of the shape (positions, vocabulary)."""
    position_count, vocabulary_size = logits.shape
    top_tokens = logits.topk(min(_TOP_TOKEN_COUNT, vocabulary_size - 1)).indices
    tail_logits = logits.scatter(1, top_tokens, -torch.inf)
    quantiles = (torch.arange(_TAIL_SAMPLE_COUNT, device=logits.device) + 0.5) / _TAIL_SAMPLE_COUNT
    tail_cdf = tail_logits.softmax(1).cumsum(1)
    tail_tokens = torch.searchsorted(tail_cdf, quantiles.repeat(position_count, 1))
    tokens = torch.cat([top_tokens, tail_tokens.clamp(max=vocabulary_size - 1)], dim=1)
    return LogitSketch(
        tokens=tokens.int(),
        logits=logits.gather(1, tokens),
        rest=tail_logits.logsumexp(1),
        first=logits.argmax(1),
    )


def estimate_kl(original: LogitSketch, logits: Tensor) -> Tensor:
    """Return the KL divergence of `logits` from `original` at each position.

    It is exact over the top tokens and the tail as one outcome, and estimated within the tail.
    """
    top, tail = slice(None, -_TAIL_SAMPLE_COUNT), slice(-_TAIL_SAMPLE_COUNT, None)
    tokens = original["tokens"].long()
    original_logits = to_float64(original["logits"])
    original_tail_total = to_float64(original["rest"])
    variant_logits = to_float64(logits.gather(1, tokens))
    variant_tail_total = to_float64(logits.scatter(1, tokens[:, top], -torch.inf).logsumexp(1))
    log_p = torch.cat([original_logits[:, top], original_tail_total[:, None]], dim=1).log_softmax(1)
    log_q = torch.cat([variant_logits[:, top], variant_tail_total[:, None]], dim=1).log_softmax(1)
    # A token whose logit is -inf in both gives NaN.
    shifts = (variant_logits - original_logits)[:, tail].nan_to_num(0)
    kl_within_tail = (shifts - shifts.mean(1, keepdim=True)).exp().mean(1).log()
    tail_probability = log_p[:, -1].exp()
    return (compute_kl(log_p, log_q) + tail_probability * kl_within_tail).clamp(min=0)


def compute_kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    """Return KL(p || q) for each row of log-probabilities."""
    return (log_p.exp() * (log_p - log_q).where(log_p > -torch.inf, 0)).sum(1)
