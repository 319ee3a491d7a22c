"""The capability of a diffusion workload: generating images, and recording the denoiser's calls."""

import contextlib
import itertools
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from parefront.data.rows import Row
from parefront.data.splits import Sample
from parefront.models.architecture import Architecture
from parefront.models.batching import iterate_batches
from parefront.models.capability import Capability
from parefront.models.compute_cache import ComputeCache
from parefront.models.diffusion.call_arguments import get_call_parameters, get_guidance_parameter
from parefront.models.diffusion.inputs import PipelineInputs
from parefront.models.diffusion.rendering import render_images
from parefront.models.diffusion.trajectory import Trajectory, attach_trajectory_recorder
from parefront.models.hooks import MethodCall, add_hook
from parefront.models.tensors import bind_arguments, list_tensors, slice_batch

if TYPE_CHECKING:
    from diffusers import DiffusionPipeline

_MAX_CALIBRATION_SAMPLES = 8
_EXAMPLE_BATCH_SIZE = 2  # A batch of one would be exported as a fixed batch size.


class _EarlyExit(Exception):
    """Ends a pipeline's call once the required part of it has run."""


def _exit_early(*_: object, **__: object) -> NoReturn:
    raise _EarlyExit


class Denoiser(Capability):
    """`pipeline` is the original. Methods with a `model` parameter also accept any variant of it."""

    task = "diffusion"
    description = "a denoiser"

    def __init__(
        self,
        pipeline: DiffusionPipeline,
        architecture: Architecture,
        inputs: PipelineInputs,
        cache: ComputeCache,
        batch_size: int,
    ) -> None:
        self.pipeline = pipeline
        self._architecture = architecture
        self._inputs = inputs
        self._cache = cache
        self._batch_size = batch_size
        self._retained_images: WeakKeyDictionary[DiffusionPipeline, dict[tuple[int, ...], Tensor]]
        self._retained_images = WeakKeyDictionary()

    @property
    def guidance_parameter(self) -> str | None:
        """The name of the pipeline's parameter that sets the guidance scale, if it has one."""
        return get_guidance_parameter(get_call_parameters(self.pipeline))

    def accepts_argument(self, name: str) -> bool:
        return name in get_call_parameters(self.pipeline)

    def render(self, model: DiffusionPipeline, samples: list[Sample]) -> Tensor:
        """Return values in [0, 1] of shape (batch, channels, height, width). A video's frames are axis 1."""
        return render_images(model, self._inputs.create_call_arguments(samples))

    def retain_images(self, model: DiffusionPipeline, samples: list[Sample], images: Tensor) -> None:
        """Keep the `images` of a timed call for one call of `generate_images`."""
        self._retained_images.setdefault(model, {})[_get_seeds(samples)] = images

    def generate_images(self, model: DiffusionPipeline, samples: list[Sample]) -> Tensor:
        """Return the images that a timed call retained for `samples`, or else render them."""
        images = self._retained_images.get(model, {}).pop(_get_seeds(samples), None)
        return self.render(model, samples) if images is None else images

    def run_denoising_steps(self, model: DiffusionPipeline, samples: list[Sample]) -> None:
        """Run all steps for a scheduler or hooks to observe, and exit before the VAE decodes."""
        decoder = getattr(getattr(model, "vae", None), "decoder", nn.Identity())
        with decoder.register_forward_pre_hook(_exit_early), contextlib.suppress(_EarlyExit):
            self.render(model, samples)

    def run_first_steps(self, model: DiffusionPipeline, samples: list[Sample], step_count: int) -> None:
        """Run the denoiser for `step_count` steps, and exit before the scheduler takes the last of them."""
        step_numbers = itertools.count(1)

        def step_or_exit(call_next: MethodCall, /, *args: object, **kwargs: object) -> object:
            if next(step_numbers) == step_count:
                raise _EarlyExit
            return call_next(*args, **kwargs)

        with add_hook(model.scheduler, "step", step_or_exit):
            self.run_denoising_steps(model, samples)

    def get_example_call(self) -> dict[str, Any]:
        """Return the denoiser's arguments at the first step, for two images."""
        return self._get_first_step_calls()[0]

    def get_guidance_layout(self) -> Literal["two calls", "batch"] | None:
        """Return how the pipeline runs its unconditional pass, or None if it runs none."""
        calls = self._get_first_step_calls()
        if len(calls) == 2:
            return "two calls"
        row_count = len(next(iter(calls[0].values())))
        return "batch" if row_count == 2 * _EXAMPLE_BATCH_SIZE else None

    def find_conditional_branch(self) -> int | None:
        """Return which of two calls, or of two halves of the batch, receives the prompt. None if unclear."""
        conditions = ["a red cube", "two dogs"] if self._inputs.has_prompts else [0, 1]
        samples = [Sample(condition, Row("")) for condition in conditions]  # They have the same seed.
        branches = self._cache.get_or_compute("two conditions", partial(self._capture_first_step, samples))
        if not isinstance(next(iter(branches[0].values())), Tensor):
            return None
        if len(branches) == 1:
            branches = [slice_batch(branches[0], rows) for rows in (slice(2), slice(2, None))]
        indices = [index for index, arguments in enumerate(branches) if _has_distinct_rows(arguments)]
        return indices[0] if len(indices) == 1 else None

    def _get_first_step_calls(self) -> list[dict[str, Any]]:
        return self._cache.get_or_compute(
            "first step",
            lambda: self._capture_first_step(self._inputs.get_samples("calibration", _EXAMPLE_BATCH_SIZE)),
        )

    def _capture_first_step(self, samples: list[Sample]) -> list[dict[str, Any]]:
        """Return the arguments of each denoiser call that precedes the first scheduler step."""
        model = self._architecture.copy_model(self.pipeline)
        calls = []

        def record_call(denoiser: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
            calls.append(bind_arguments(denoiser, args, kwargs))

        self._architecture.get_backbone(model).register_forward_pre_hook(record_call, with_kwargs=True)
        self.run_first_steps(model, samples, step_count=1)
        return calls

    def get_calibration_samples(self) -> list[Sample]:
        """Return the samples of `get_trajectory`. A larger image has more values, so fewer suffice."""
        value_count = next(iter(self.get_example_call().values()))[0].numel()
        if value_count < 10_000:
            sample_count = _MAX_CALIBRATION_SAMPLES
        elif value_count < 1_000_000:
            sample_count = 4
        else:
            sample_count = 2
        return self._inputs.get_samples("calibration", sample_count)

    def iterate_calibration_batches(self) -> Iterator[list[Sample]]:
        """Yield calibration batches indefinitely. They exclude the samples of `get_calibration_samples`."""
        for start in itertools.count(_MAX_CALIBRATION_SAMPLES, self._batch_size):
            yield self._inputs.get_samples("calibration", start + self._batch_size)[start:]

    def get_trajectory(self) -> Trajectory:
        """Return the original's trajectory on the calibration samples. It is cached on disk and in memory."""

        def load_trajectory() -> Trajectory:
            return self._cache.get_or_compute(
                "trajectory", lambda: self.record_trajectory(self.get_calibration_samples()), persist=True
            )

        return self._cache.get_or_compute("loaded trajectory", load_trajectory)

    def get_calibration_states(self, count: int | None) -> tuple[list[Sample], list[Tensor]]:
        """Return `count` calibration samples, or the default number, and their states at each step."""
        default_count = len(self.get_calibration_samples())
        states_by_batch = [self.get_trajectory()["states"]]
        samples = self._inputs.get_samples("calibration", count or default_count)
        for batch in iterate_batches(samples[default_count:], default_count):
            trajectory = self._cache.get_or_compute(
                ["states", _get_seeds(batch)], partial(self.record_trajectory, batch), persist=True
            )
            states_by_batch.append(trajectory["states"])
        return samples, [torch.cat(states)[: len(samples)] for states in zip(*states_by_batch, strict=True)]

    def record_trajectory(self, samples: list[Sample]) -> Trajectory:
        """Run the original on `samples`, and return its trajectory."""
        model = self._architecture.copy_model(self.pipeline)
        denoiser = self._architecture.get_backbone(model)
        trajectory = attach_trajectory_recorder(model.scheduler, denoiser, len(samples))
        self.run_denoising_steps(model, samples)
        trajectory["init_noise_sigma"] = float(getattr(model.scheduler, "init_noise_sigma", 1.0))
        return trajectory

    def iterate_projections(self, model: DiffusionPipeline) -> Iterator[Tensor]:
        """Yield random projections of the denoiser's output. The resulting error is relative and squared.

        Each projection includes a constant per channel, since a colour bias accumulates over the steps,
        whereas noise averages out.
        """
        calls = self.get_trajectory()["calls"][::2]
        generator = torch.Generator().manual_seed(0)
        for arguments in calls:
            output = self._architecture.get_backbone(model)(**arguments)[0].float()
            noise = torch.randn(output.shape, generator=generator)
            channel_bias = torch.randn(*output.shape[:2], *[1] * (output.ndim - 2), generator=generator)
            mean_norm = output.detach().flatten(1).norm(dim=1).mean()
            normalizer = mean_norm * (len(calls) * len(output)) ** 0.5
            yield (output * (noise + channel_bias).to(output.device)).sum() / normalizer


def _get_seeds(samples: list[Sample]) -> tuple[int, ...]:
    return tuple(sample.seed for sample in samples)


def _has_distinct_rows(arguments: object) -> bool:
    """Return whether a tensor in the arguments for a batch of two differs between its rows."""
    tensors = list_tensors(arguments)
    return any(tensor.shape[:1] == (2,) and not tensor[0].equal(tensor[1]) for tensor in tensors)
