"""The current step of a pipeline's call, for the methods that act only at some steps."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from torch import nn

from parefront.models.hooks import MethodCall, add_hook

if TYPE_CHECKING:
    from diffusers import DiffusionPipeline


class StepTracker:
    """Tracks steps only once a method has called `add_counter`.

    Attributes:
        counters: Event counts, accumulated over all calls.
        step_index: The index of the current step among the distinct timesteps.
        branch_index: The index of the current denoiser call within its step.
        is_guided: Whether the guidance scale of the current call exceeds 1.
        state: Storage for methods. It is cleared after each call, even one that raises.
    """

    def __init__(self) -> None:
        self.counters: Counter[str] = Counter()
        self._reset(None, is_guided=False)

    def add_counter(self, denoiser: nn.Module, counter_name: str) -> None:
        """Add a counter, and start to track the steps of `denoiser`. All counters share one hook."""
        if not self.counters:
            denoiser.register_forward_pre_hook(self._advance)
        self.counters[counter_name] = 0

    @contextmanager
    def track_call(self, pipeline: DiffusionPipeline, is_guided: bool) -> Iterator[None]:
        with ExitStack() as cleanup:
            self._reset(pipeline, is_guided)
            cleanup.callback(self._reset, None, is_guided=False)
            if self.counters:
                cleanup.enter_context(add_hook(pipeline.scheduler, "step", self._count_scheduler_step))
            yield

    @property
    def is_active(self) -> bool:
        """Whether a pipeline call is in progress."""
        return self._pipeline is not None

    def is_within(self, window: tuple[float, float]) -> bool:
        """Return whether the fraction of completed steps is in the half-open interval `window`."""
        return window[0] <= self.step_index / len(set(self._timesteps)) < window[1]

    def _reset(self, pipeline: DiffusionPipeline | None, is_guided: bool) -> None:
        self._pipeline = pipeline
        self.is_guided = is_guided
        self.step_index = -1
        self.branch_index = 0
        self.state: dict[object, Any] = {}
        self._scheduler_step_count = 0
        self._timesteps: list[float] = []
        self._previous_timestep = float("nan")

    def _count_scheduler_step(self, call_next: MethodCall, /, *args: object, **kwargs: object) -> object:
        self._scheduler_step_count += 1
        return call_next(*args, **kwargs)

    def _advance(self, *_: object) -> None:
        """Count a denoiser call: as the next step, or as another guidance branch if the timestep repeats.

        The timestep is the scheduler's. The denoiser may receive it in bfloat16, where neighbours collide.
        """
        if self._pipeline is None:
            return
        if not self._timesteps:
            self._timesteps = self._pipeline.scheduler.timesteps.flatten().tolist()
        timestep = self._timesteps[min(self._scheduler_step_count, len(self._timesteps) - 1)]
        if timestep == self._previous_timestep:
            self.branch_index += 1
        else:
            self.step_index += 1
            self.branch_index = 0
        self._previous_timestep = timestep
