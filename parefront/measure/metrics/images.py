"""Pixel-wise comparison of images with the original's, and the legibility of text in them."""

import difflib
import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from parefront.core.errors import InputError
from parefront.data.rows import Row
from parefront.measure.metrics.outputs import ModelOutputs
from parefront.measure.metrics.scorer import ScoreValues
from parefront.models.tensors import to_float64
from parefront.results.summary import limit_saturated_psnr

if TYPE_CHECKING:
    from PIL.Image import Image
    from rapidocr import RapidOCR

_MAX_PSNR = 100.0
_QUOTED_TEXT = re.compile(r"""["“](.+?)["”]|(?<!\w)['‘](.+?)['’](?!\w)""")


def score_fidelity(outputs: ModelOutputs) -> ScoreValues:
    """Return PSNR and SSIM. A video's score is the mean over its frames."""
    frame_psnrs = _compare_frames(outputs, compute_psnr)
    frame_ssims = _compare_frames(outputs, compute_ssim)
    return {
        "psnr": [float(np.mean(limit_saturated_psnr(values))) for values in frame_psnrs],
        "ssim": [float(np.mean(values)) for values in frame_ssims],
    }


def score_temporal_fidelity(outputs: ModelOutputs) -> ScoreValues:
    if not outputs.is_video or len(outputs.images[0]) < 2:
        raise InputError("psnr_worst and flicker need a video. Use --frames 2 or more, or remove the metric.")
    pairs = zip(outputs.images, outputs.original.images, strict=True)
    errors = (video - original for video, original in pairs)
    return {
        "psnr_worst": list(map(min, _compare_frames(outputs, compute_psnr))),
        "flicker": [float(error.diff(dim=0).square().mean().sqrt()) for error in errors],
    }


def _compare_frames(outputs: ModelOutputs, compare: Callable[[Tensor, Tensor], float]) -> list[list[float]]:
    """Return the value of each frame of each sample. An image is a video of one frame."""
    pairs = zip(outputs.images, outputs.original.images, strict=True)
    if outputs.is_video:
        return [list(map(compare, video, original, strict=True)) for video, original in pairs]
    return [[compare(image, original)] for image, original in pairs]


def compute_psnr(image: Tensor, original: Tensor) -> float:
    mean_squared_error = to_float64(image - original).square().mean()
    return min(float(-10 * mean_squared_error.log10()), _MAX_PSNR)


def compute_ssim(image: Tensor, original: Tensor) -> float:
    if image.equal(original):
        return 1.0
    from torchmetrics.functional.image import structural_similarity_index_measure

    sigma = min(1.5, (min(image.shape[1:]) - 2) / 8)  # The window must fit in the image.
    ssim = structural_similarity_index_measure(image[None], original[None], sigma=sigma, data_range=1.0)
    assert isinstance(ssim, Tensor)
    return float(ssim)


def score_text_accuracy(outputs: ModelOutputs) -> ScoreValues:
    expected_texts = [_get_expected_text(sample.row) for sample in outputs.samples]
    values_by_keyframe = [
        list(map(compute_legibility, frames, expected_texts, strict=True)) for frames in outputs.keyframes
    ]
    return {"text_accuracy": np.mean(values_by_keyframe, axis=0).tolist()}


def compute_legibility(image: Image, expected_text: str) -> float:
    """Return the fraction of the word characters of `expected_text` that OCR finds in `image`."""
    bgr_pixels = np.asarray(image)[..., ::-1].copy()
    recognized = _normalize_text("".join(_load_ocr_model()(bgr_pixels).txts or ()))
    expected = _normalize_text(expected_text)
    matches = difflib.SequenceMatcher(None, expected, recognized, autojunk=False).get_matching_blocks()
    return sum(match.size for match in matches) / len(expected)


def _normalize_text(text: str) -> str:
    return re.sub(r"\W", "", text.casefold())


def _get_expected_text(row: Row) -> str:
    quotations = ["".join(groups) for groups in _QUOTED_TEXT.findall(row.text)]
    expected_text = row.references[0] if row.references else " ".join(quotations)
    if not re.search(r"\w", expected_text):
        raise InputError(
            f'text_accuracy needs quoted text in each prompt, or a "reference": see "{row.text:.60}".'
        )
    return expected_text


@functools.cache
def _load_ocr_model() -> RapidOCR:
    try:
        from rapidocr import RapidOCR
    except ImportError as error:
        raise InputError(f"text_accuracy needs an extra: pip install 'parefront[ocr]'. ({error})") from None
    return RapidOCR(params={"Global.log_level": "critical"})
