"""The original's engine, and which engines have their weights in memory."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from parefront.data.splits import Split
from parefront.measure.memory import get_available_bytes
from parefront.measure.offload import WeightOffloader
from parefront.measure.timer import TimingTarget
from parefront.models.workload import Workload
from parefront.results.records import CallMeasurement
from parefront.runtimes.engine import Engine
from parefront.runtimes.torch_engine import TorchEngine

type ProcessReporter = Callable[[tuple[int, ...]], None]

# In multiples of the original's size: a copy, and the working memory of building and calling it.
BUILD_SIZE_MULTIPLE = 2


class EngineManager:
    """Keeps all engines in memory while they fit, and otherwise only the active one.

    Args:
        workload: Its model is the original.
        offload_directory: For the weights of inactive engines.
        always_offloads: Whether to act as if no second engine fits (`--alternate`).
        report_processes: Receives the process ids of each engine that has any, before it runs.
    """

    def __init__(
        self,
        workload: Workload,
        offload_directory: Path,
        always_offloads: bool,
        report_processes: ProcessReporter,
    ) -> None:
        self.original: Engine = TorchEngine(workload, workload.model)
        self.original_resources = self.original.get_resources()
        self._workload = workload
        self._offload_directory = offload_directory
        self._always_offloads = always_offloads
        self._report_processes = report_processes
        self._reported_process_ids: set[int] = set()
        self._offloader: WeightOffloader | None = None

    @property
    def is_offloading(self) -> bool:
        return self._offloader is not None

    def has_capacity(self, size_multiple: int) -> bool:
        """Return whether the device has free memory for `size_multiple` times the original's weights."""
        required_bytes = size_multiple * self.original_resources.resident_bytes
        return not self._always_offloads and get_available_bytes(self._workload.device) >= required_bytes

    def prepare_build(self) -> None:
        """Load the original, and start offloading if another variant would not fit."""
        self.load_weights(self.original)
        if not self._offloader and not self.has_capacity(BUILD_SIZE_MULTIPLE):
            self._offloader = WeightOffloader(self.original, self._offload_directory)

    def load_weights(self, engine: Engine) -> bool:
        """Make `engine` ready to run. Return whether it had been offloaded."""
        was_offloaded = self._offloader is not None and self._offloader.load_weights(engine)
        process_ids = engine.get_process_ids()
        if not self._reported_process_ids.issuperset(process_ids):
            self._reported_process_ids.update(process_ids)
            self._report_processes(process_ids)
        return was_offloaded

    def load_original_temporarily(self) -> AbstractContextManager[None]:
        return self._offloader.load_temporarily(self.original) if self._offloader else nullcontext()

    def close_engine(self, engine: Engine) -> None:
        if self._offloader:
            self._offloader.remove_engine(engine)
        engine.close()

    def stop_offloading(self) -> None:
        """Load the original. Call it after all other engines are closed."""
        self.load_weights(self.original)
        self._offloader = None

    def create_timing_target(self, engine: Engine, split: Split) -> TimingTarget:
        self._workload.get_timed_batch(split, 0)  # It may run the original, which must not be timed.

        def run_batch(iteration: int, allows_early_exit: bool = False) -> CallMeasurement:
            batch = self._workload.get_timed_batch(split, iteration)
            measurement = engine.run_batch(replace(batch, allows_early_exit=allows_early_exit))
            return measurement | {"new_tokens": batch.new_tokens} if batch.new_tokens else measurement

        run_with_early_exit = partial(run_batch, allows_early_exit=True)

        def prepare() -> None:
            if self.load_weights(engine):
                run_with_early_exit(0)

        def reallocate() -> None:
            """The addresses of its weights can bias an engine's speed, and rounds must see that as noise."""
            if not self.is_offloading and self.has_capacity(BUILD_SIZE_MULTIPLE):
                engine.reallocate_weights()

        return TimingTarget(run_batch, prepare, reallocate, engine.get_process_ids, run_with_early_exit)
