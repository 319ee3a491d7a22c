"""KL divergence, top-1 agreement and perplexity, with teacher forcing."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from parefront.core.progress import track_progress
from parefront.data.splits import Sample
from parefront.measure.metrics.logit_sketch import LogitSketch, compute_kl, create_sketch, estimate_kl
from parefront.measure.metrics.outputs import ModelOutputs, pad_batch
from parefront.measure.metrics.scorer import ScoreValues
from parefront.models.batching import iterate_batches
from parefront.models.tensors import to_float64
from parefront.runtimes.engine import LogitEngine

_EXACT_POSITION_COUNT = 64  # Of the first sample, whose full logits show the error of the sketch.
_KL_TAIL_DIVISOR = 20  # kl_tail is the mean over the worst twentieth of the positions.


def score_perplexity(outputs: ModelOutputs) -> ScoreValues:
    def score_sample(sample: Sample, logits: Tensor) -> dict[str, float]:
        return {"perplexity": _compute_cross_entropy(outputs, sample, logits)}

    return _score_samples(outputs, "perplexity", score_sample, metric_name="perplexity")


def score_divergence(outputs: ModelOutputs) -> ScoreValues:
    samples = outputs.completed_samples

    def score_sample(sample: Sample, logits: Tensor) -> dict[str, float]:
        sketch, _ = _get_reference(outputs.original, sample)
        kl = estimate_kl(sketch, logits)
        if sample is samples[0]:
            _record_sketch_error(outputs, sample, logits, kl)
        return {
            "kl": float(kl.mean()),
            "kl_tail": float(kl.topk(max(len(kl) // _KL_TAIL_DIVISOR, 1)).values.mean()),
            "top1": float((logits.argmax(1) == sketch["first"]).sum()) / len(logits),
            "perplexity": _compute_cross_entropy(outputs, sample, logits),
        }

    token_counts = [len(outputs.text_generator.get_scored_tokens(sample)) for sample in samples]
    outputs.scalar_metrics["tokens_per_sample"] = sum(token_counts) / len(token_counts)
    if not outputs.is_original:
        return _score_samples(outputs, "divergence", score_sample, metric_name="kl")
    cross_entropies = []
    for sample in track_progress(samples, "Scoring tokens"):
        _, cross_entropy = _get_reference(outputs, sample)
        cross_entropies.append(cross_entropy)
    return {
        "kl": [0.0] * len(samples),
        "kl_tail": [0.0] * len(samples),
        "top1": [1.0] * len(samples),
        "perplexity": cross_entropies,
    }


def _score_samples(
    outputs: ModelOutputs,
    cache_name: str,
    score_sample: Callable[[Sample, Tensor], dict[str, float]],
    metric_name: str,
) -> ScoreValues:
    """Apply `score_sample` to each sample's logits, which come from the kernels that are timed."""
    batch_size = outputs.engine.scoring_batch_size or 1

    def score_batch(batch: list[Sample]) -> list[dict[str, float]]:
        padded_batch = pad_batch(batch, batch_size) if outputs.engine.compiles_on_first_call else batch
        batch_logits = _compute_logits(outputs, padded_batch, metric_name)
        return [score_sample(sample, logits) for sample, logits in zip(batch, batch_logits, strict=False)]

    results: list[dict[str, float]] = []
    batches = list(iterate_batches(outputs.completed_samples, batch_size))
    for batch in track_progress(batches, "Scoring tokens"):
        results += outputs.get_or_compute(cache_name, batch, partial(score_batch, batch))
    return {name: [result[name] for result in results] for name in results[0]}


def _get_reference(original: ModelOutputs, sample: Sample) -> tuple[LogitSketch, float]:
    """Return the original's sketch and cross-entropy for `sample`."""

    def compute_reference() -> tuple[LogitSketch, float]:
        (logits,) = _compute_logits(original, [sample], "kl")
        return create_sketch(logits), _compute_cross_entropy(original, sample, logits)

    return original.get_or_compute("sketch", [sample], compute_reference)


def _record_sketch_error(outputs: ModelOutputs, sample: Sample, logits: Tensor, estimated_kl: Tensor) -> None:
    """Record the relative error of `estimated_kl` on the first positions of `sample`."""
    positions = slice(_EXACT_POSITION_COUNT)

    def compute_original_logits() -> Tensor:
        (original_logits,) = _compute_logits(outputs.original, [sample], "kl")
        return original_logits[positions].clone()

    original_logits = outputs.original.get_or_compute("logits", [sample], compute_original_logits)
    log_p = to_float64(original_logits).log_softmax(1)
    log_q = to_float64(logits[positions]).log_softmax(1)
    exact_kl = float(compute_kl(log_p, log_q).mean())
    if 1e-9 < exact_kl < 1e9:
        outputs.scalar_metrics["kl_sketch_error"] = float(estimated_kl[positions].mean()) / exact_kl - 1


def _compute_logits(outputs: ModelOutputs, samples: list[Sample], metric_name: str) -> list[Tensor]:
    """Return each sample's logits in float32, without the positions after the end of its answer."""
    engine = outputs.engine.require(LogitEngine, f"The metric {metric_name}")
    lengths = [len(outputs.text_generator.get_scored_tokens(sample)) for sample in samples]
    return [
        logits[:length].to(outputs.workload.device, torch.float32)
        for logits, length in zip(engine.compute_logits(samples), lengths, strict=True)
    ]


def _compute_cross_entropy(outputs: ModelOutputs, sample: Sample, logits: Tensor) -> float:
    target_tokens = torch.tensor(outputs.text_generator.get_scored_tokens(sample), device=logits.device)
    return float(torch.nn.functional.cross_entropy(logits, target_tokens))
