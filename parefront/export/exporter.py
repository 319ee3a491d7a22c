"""The interface of an exporter."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.feature_set import Feature
from parefront.compress.method import Method
from parefront.compress.steps.sampler import Sampler
from parefront.core.errors import UnsupportedError


class Exporter(ABC):
    """Writes a `CompressedModel` in one format. A subclass sets `name`, which users give as `--format`.

    It writes the values of `get_quantized_weight`, and never quantizes again.
    """

    name: ClassVar[str]
    supported_features: ClassVar[tuple[type[Feature], ...]] = ()

    def check_methods(self, methods: Sequence[Method]) -> None:
        """Raise UnsupportedError if the format cannot hold what `methods` will do. Nothing is built yet."""
        for method in methods:
            if method.phase.is_after_loading and not isinstance(method, Sampler):
                raise self.create_error(f"{method.method}, which edits the loaded model")

    def check(self, compressed: CompressedModel) -> None:
        """Raise UnsupportedError, with the exact reason, if the format cannot hold `compressed`."""
        for feature in compressed.features:
            if not isinstance(feature, self.supported_features):
                raise self.create_error(feature.description)

    def create_error(self, content: str) -> UnsupportedError:
        """Return the error for a variant with `content`, a noun phrase."""
        return UnsupportedError(f"format {self.name} cannot hold {content}. Omit --format.")

    @abstractmethod
    def export(self, compressed: CompressedModel, directory: Path) -> str:
        """Write `compressed`, which has passed `check`, into the empty `directory`.

        Returns:
            Python code that loads the files from the working directory, for the model card.
        """
