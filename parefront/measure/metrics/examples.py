"""The outputs that users read: a few examples for the report, and all of them for --save-outputs."""

import base64
import io
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from parefront.measure.metrics.outputs import ModelOutputs, pad_batch
from parefront.results.metrics import get_metric
from parefront.results.records import Example, SampleOutput, Scores
from parefront.runtimes.engine import TextEngine

if TYPE_CHECKING:
    from PIL.Image import Image

_MAX_IMAGE_SIDE = 384
_MAX_PROMPT_CHARACTERS = 400
_LEADING_IMAGE_COUNT = 4


def create_examples(outputs: ModelOutputs, metric_name: str, scores: Scores) -> list[Example]:
    """Return the median and the worst sample by `scores`, or nothing if the engine generates no text.

    Images are already generated, so the first few are added.
    """
    is_image = outputs.workload.defaults.output_type == "image"
    if not is_image and not isinstance(outputs.engine, TextEngine):
        return []
    sign = 1 if scores.maximize else -1
    changes = np.array(scores.values) - np.array(scores.original or 0)  # A sample may be hard for both.
    worst_first = np.lexsort([sign * np.array(scores.values), sign * changes]).tolist()
    labels = {worst_first[len(worst_first) // 2]: "typical", worst_first[0]: "worst"}
    if is_image:
        for index in range(min(_LEADING_IMAGE_COUNT, len(outputs.samples))):
            labels.setdefault(index, "other")
    format_output = _format_image if is_image else _format_text
    # One engine after the other, since a switch may offload weights.
    variant_outputs = {index: format_output(outputs, index) for index in labels}
    original_outputs = {index: format_output(outputs.original, index) for index in labels}
    return [
        Example(
            label=label,
            prompt=outputs.samples[index].row.text
            if is_image
            else _decode_prompt(outputs, index)[-_MAX_PROMPT_CHARACTERS:],
            metric=metric_name,
            is_image=is_image,
            score=scores.values[index],
            output=variant_outputs[index],
            original=original_outputs[index],
        )
        for index, label in labels.items()
    ]


def list_sample_outputs(outputs: ModelOutputs, scores_by_metric: Mapping[str, Scores]) -> list[SampleOutput]:
    """Return the prompt, the complete output and the scores of each sample."""
    contents: Sequence[str | list[str]]
    if outputs.workload.defaults.output_type == "image":
        videos = [list(map(_encode_png, frames)) for frames in outputs.pil_frames]
        contents = videos if outputs.is_video else [frames[0] for frames in videos]
    else:
        contents = outputs.answers
    return [
        SampleOutput(
            index=index,
            prompt=_decode_prompt(outputs, index) if sample.is_window else sample.row.text,
            category=sample.row.category,
            output=content,
            scores={
                name: scores.values[index]
                for name, scores in scores_by_metric.items()
                if index < len(scores.values) and not get_metric(name).is_whole_set
            },
        )
        for index, (sample, content) in enumerate(zip(outputs.samples, contents, strict=True))
    ]


def _decode_prompt(outputs: ModelOutputs, index: int) -> str:
    generator = outputs.text_generator
    prompt: str = generator.tokenizer.decode(generator.get_prompt(outputs.samples[index]))
    return prompt


def _format_text(outputs: ModelOutputs, index: int) -> str:
    samples = [outputs.samples[index]]
    # A compiled engine would compile again for another batch size than the timed one.
    batch_size = outputs.workload.batch_size if outputs.engine.compiles_on_first_call else 1
    engine = outputs.engine.require(TextEngine, "An example output")
    generate_preview = partial(engine.generate_preview, pad_batch(samples, batch_size))
    return outputs.get_or_compute("example", samples, generate_preview)


def _format_image(outputs: ModelOutputs, index: int) -> str:
    keyframes = outputs.keyframes
    return _encode_thumbnail(keyframes[len(keyframes) // 2][index])


def _encode_thumbnail(image: Image) -> str:
    """Return a downscaled copy of `image` as a PNG in base 64."""
    thumbnail = image.copy()
    thumbnail.thumbnail((_MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE))
    return _encode_png(thumbnail)


def _encode_png(image: Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return base64.b64encode(buffer.getvalue()).decode()
