"""Perceptual image metrics, from the features of pretrained vision models."""

import functools
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import normalize

from parefront.core.errors import InputError, describe_error
from parefront.core.progress import track_progress
from parefront.measure.metrics.outputs import ModelOutputs
from parefront.measure.metrics.scorer import ScoreValues
from parefront.models.batching import iterate_batches
from parefront.models.tensors import to_float64
from parefront.results.metrics import MIN_DINO_SAMPLES

if TYPE_CHECKING:
    from PIL.Image import Image
    from transformers import PreTrainedModel, ProcessorMixin

DEFAULT_ALIGNMENT_MODEL = "google/siglip-base-patch16-224"
_DINO_MODEL = "facebook/dinov2-small"
_BATCH_SIZE = 8


def score_similarity(outputs: ModelOutputs) -> ScoreValues:
    if len(outputs.samples) < MIN_DINO_SAMPLES:
        raise InputError(
            f"dino and kid need at least {MIN_DINO_SAMPLES} samples, got {len(outputs.samples)}. "
            "Raise --samples."
        )
    features = _get_cached_features(outputs)
    original_features = _get_cached_features(outputs.original)
    cosines = 1 - (features - original_features).square().sum(1) / 2  # Exactly 1 for equal images.
    return {"dino": cosines.tolist(), "kid": compute_kernel_distances(features, original_features).tolist()}


def compute_kernel_distances(features: Tensor, original_features: Tensor) -> Tensor:
    """Return values whose mean is the unbiased squared MMD, with KID's cubic kernel on unit vectors.

    Images from the same noise are not independent, so those pairs are excluded. The values are the
    jackknife's pseudo-values: their spread gives the estimate's interval, as for any per-sample score.
    """

    def apply_kernel(left: Tensor, right: Tensor) -> Tensor:
        return (left @ right.T + 1).pow(3)

    def compute_terms(left: Tensor, right: Tensor) -> Tensor:
        return apply_kernel(left, left) - apply_kernel(left, right)

    pair_terms = compute_terms(features, original_features) + compute_terms(original_features, features)
    image_sums = pair_terms.fill_diagonal_(0).sum(1)
    total = image_sums.sum()
    image_count = len(features)
    return total / (image_count - 1) - (total - 2 * image_sums) / (image_count - 2)


@torch.no_grad()
def score_alignment(outputs: ModelOutputs, model_name: str = DEFAULT_ALIGNMENT_MODEL) -> ScoreValues:
    if not isinstance(outputs.samples[0].content, str):
        raise InputError("alignment needs a pipeline that takes prompts.")
    prompts = [sample.content for sample in outputs.samples]
    values_by_keyframe = [compute_alignments(frames, prompts, model_name) for frames in outputs.keyframes]
    return {"alignment": torch.tensor(values_by_keyframe).mean(0).tolist()}


@torch.no_grad()
def compute_alignments(
    images: list[Image], prompts: list[str], model_name: str = DEFAULT_ALIGNMENT_MODEL
) -> list[float]:
    """Return the cosine similarity of each image and its prompt in the CLIP-type model `model_name`."""
    model, processor = _load_scoring_model(model_name)
    cosines: list[float] = []
    batches = zip(iterate_batches(images, _BATCH_SIZE), iterate_batches(prompts, _BATCH_SIZE), strict=True)
    for image_batch, prompt_batch in batches:
        inputs = processor(
            images=image_batch, text=prompt_batch, padding="max_length", truncation=True, return_tensors="pt"
        )
        output = model(**inputs)
        cosines += torch.cosine_similarity(output.image_embeds, output.text_embeds).tolist()
    return cosines


def _get_cached_features(outputs: ModelOutputs) -> Tensor:
    return outputs.get_or_compute("dino", outputs.samples, partial(_compute_features, outputs))


def _compute_features(outputs: ModelOutputs) -> Tensor:
    """Concatenate the features of a video's keyframes, so that a cosine is the mean over them."""
    return normalize(torch.cat(list(map(_embed_with_dino, outputs.keyframes)), dim=1))


@torch.no_grad()
def _embed_with_dino(images: list[Image]) -> Tensor:
    model, processor = _load_scoring_model(_DINO_MODEL)
    embeddings = [
        model(**processor(images=batch, return_tensors="pt")).pooler_output
        for batch in track_progress(list(iterate_batches(images, _BATCH_SIZE)), "Scoring with DINOv2")
    ]
    return normalize(to_float64(torch.cat(embeddings)))


@functools.cache
def _load_scoring_model(name: str) -> tuple[PreTrainedModel, ProcessorMixin]:
    """Load on the CPU, so that it takes no device memory from the models that are measured."""
    from transformers import AutoModel, AutoProcessor

    try:
        model = AutoModel.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
        return model.eval(), AutoProcessor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        remedy = " To judge images without it, pass --require 'psnr>=30'." if name == _DINO_MODEL else ""
        raise InputError(f"The scoring model {name} does not load. {describe_error(error)}{remedy}") from None
