"""The interface of a runtime."""

from abc import ABC, abstractmethod

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.runtime_capabilities import RuntimeCapabilities
from parefront.runtimes.engine import Engine


class Runtime(RuntimeCapabilities, ABC):
    """Says what it supports, and loads engines. A subclass sets `name`, which recipes give as `runtime`."""

    @abstractmethod
    def load(self, compressed: CompressedModel) -> Engine:
        """Return an engine that runs `compressed`, which stays unchanged."""
