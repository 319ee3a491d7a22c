"""Offloading weights to disk, for engines that do not fit in memory together."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from parefront.runtimes.engine import Engine


class WeightOffloader:
    """Offloads the weights of all inactive engines to `directory`."""

    def __init__(self, active_engine: Engine, directory: Path) -> None:
        self._active_engine: Engine | None = active_engine
        self._directory = directory
        self._offloaded_engines: dict[int, Engine] = {}  # By id, since an engine may define equality.

    def load_weights(self, engine: Engine) -> bool:
        """Activate `engine`, and offload the previous one. Return whether `engine` had been offloaded."""
        previous_engine = self._active_engine
        if previous_engine is not None and previous_engine is not engine:
            previous_engine.offload_weights(self._directory)
            self._offloaded_engines[id(previous_engine)] = previous_engine
        self._active_engine = engine
        if id(engine) not in self._offloaded_engines:
            return False
        engine.load_weights()
        del self._offloaded_engines[id(engine)]
        return True

    @contextmanager
    def load_temporarily(self, engine: Engine) -> Iterator[None]:
        """Make `engine` the active one for the block, and then restore the previous one."""
        previous_engine = engine if self._active_engine is None else self._active_engine
        self.load_weights(engine)
        try:
            yield
        finally:
            self.load_weights(previous_engine)

    def remove_engine(self, engine: Engine) -> None:
        """Drop all references to `engine`, without offloading or loading it."""
        if self._active_engine is engine:
            self._active_engine = None
        self._offloaded_engines.pop(id(engine), None)
