"""The outputs of an engine for the samples that are scored."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

from torch import Tensor

from parefront.core.hashing import compute_digest
from parefront.core.progress import track_progress
from parefront.data.splits import Sample, Split
from parefront.measure.machine import get_library_versions
from parefront.models.batching import iterate_batches
from parefront.models.compute_cache import ComputeCache
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.language.generator import TextGenerator
from parefront.models.workload import Workload
from parefront.runtimes.engine import Engine, ImageEngine, TextEngine
from parefront.runtimes.torch_engine import TorchEngine

if TYPE_CHECKING:
    from PIL.Image import Image

_DEFAULT_BATCH_SIZE = 8
_KEYFRAME_POSITIONS = (0, 1 / 3, 2 / 3, 1)


class NonFiniteError(Exception):
    def __init__(self, failure_count: int, sample_count: int) -> None:
        super().__init__(f"{failure_count} of {sample_count} samples gave NaN or infinity")
        self.failure_rate = failure_count / sample_count


class ModelOutputs:
    """Computes outputs on first access. The original's are cached on disk.

    Args:
        workload: Supplies the samples.
        engine: A variant's engine, or None for the original.
        split: The split of the samples.
        sample_count: The samples of the last scoring stage. They determine the batches of every stage.
        stage_sample_count: How many of them to score, by default all.
        variant_cache: The variant's results of earlier stages.

    Attributes:
        samples: The samples to score.
        scalar_metrics: Values that a scorer adds to the variant's record.
    """

    def __init__(
        self,
        workload: Workload,
        engine: Engine | None,
        split: Split,
        sample_count: int,
        stage_sample_count: int | None = None,
        variant_cache: ComputeCache | None = None,
    ) -> None:
        self.workload = workload
        self.is_original = engine is None
        self.engine: Engine = TorchEngine(workload, workload.model) if engine is None else engine
        self.split = split
        self.sample_count = sample_count
        self._all_samples = workload.get_samples(split, sample_count)
        self.samples = self._all_samples[:stage_sample_count]
        self.scalar_metrics: dict[str, float] = {}
        self._variant_cache = variant_cache or ComputeCache()

    @cached_property
    def original(self) -> ModelOutputs:
        """The original's outputs for the same samples."""
        if self.is_original:
            return self
        return ModelOutputs(self.workload, None, self.split, self.sample_count, len(self.samples))

    @property
    def text_generator(self) -> TextGenerator:
        return self.workload.require(TextGenerator)

    @property
    def text_batch_size(self) -> int:
        """The batch size for generating text."""
        return self.engine.scoring_batch_size or _DEFAULT_BATCH_SIZE

    @cached_property
    def completed_samples(self) -> list[Sample]:
        """The samples, each prompt followed by the original's continuation."""
        return self.text_generator.complete_samples(self._all_samples, may_stop=True)[: len(self.samples)]

    @cached_property
    def answers(self) -> list[str]:
        engine = self.engine.require(TextEngine, "A metric of generated answers")
        return list(self._generate_in_batches("answers", self.text_batch_size, engine.generate_answers))

    @cached_property
    def images(self) -> list[Tensor]:
        """Values from 0 to 1 as (channels, height, width), or for a video with frames first."""
        engine = self.engine.require(ImageEngine, "An image metric")
        images = list(self._generate_in_batches("images", self.workload.batch_size, engine.generate_images))
        if failure_count := sum(not image.isfinite().all() for image in images):
            raise NonFiniteError(failure_count, len(images))
        return images

    @property
    def is_video(self) -> bool:
        return self.images[0].ndim == 4

    @cached_property
    def pil_frames(self) -> list[list[Image]]:
        """The frames of each sample. An image is a video of one frame."""
        convert_to_pil = self.workload.require(Denoiser).pipeline.numpy_to_pil
        return [convert_to_pil(image.movedim(-3, -1).numpy()) for image in self.images]

    @property
    def pil_images(self) -> Sequence[Image | list[Image]]:
        """The outputs as the pipeline returns them to a user: an image, or a video's list of frames."""
        if self.is_video:
            return self.pil_frames
        return [frames[0] for frames in self.pil_frames]

    @property
    def keyframes(self) -> list[list[Image]]:
        """For slow scoring models: at each of a few frame indices, the frame of each sample."""
        last_index = len(self.pil_frames[0]) - 1
        indices = sorted({round(position * last_index) for position in _KEYFRAME_POSITIONS})
        return [[frames[index] for frames in self.pil_frames] for index in indices]

    def get_or_compute[T](self, name: str, samples: list[Sample], compute: Callable[[], T]) -> T:
        """Return the cached result `name` for `samples`. It must consist of tensors and plain data."""
        key = compute_digest(
            [name, [(sample.content, sample.seed, sample.row.choices) for sample in samples]]
        )
        if self.is_original:
            return self.workload.cache.get_or_compute([key, get_library_versions()], compute, persist=True)
        return self._variant_cache.get_or_compute(key, compute)

    def _generate_in_batches[T](
        self, name: str, batch_size: int, generate: Callable[[list[Sample]], Iterable[T]]
    ) -> Iterator[T]:
        """Yield the output of each sample. A stage generates whole batches, which the next one reuses."""
        batches = iterate_batches(self._all_samples, batch_size)
        stage_batches = iterate_batches(self.samples, batch_size)
        pairs = list(zip(batches, stage_batches, strict=False))
        for batch, stage_batch in track_progress(pairs, f"Generating {name}"):
            outputs = self.get_or_compute(name, batch, partial(generate, pad_batch(batch, batch_size)))
            yield from islice(outputs, len(stage_batch))


def pad_batch(batch: list[Sample], batch_size: int) -> list[Sample]:
    """Repeat the last sample. A short batch would run other kernels than the rest, or compile again."""
    return batch + batch[-1:] * (batch_size - len(batch))
