"""Saving a model in the format of its own library."""

from abc import ABC, abstractmethod
from pathlib import Path

from parefront.models.model import Model
from parefront.models.sampling import SamplingConfig


class ModelSerializer(ABC):
    def can_save_pretrained(self, sampling_config: SamplingConfig | None) -> bool:
        """Return whether the library's format can describe a variant that has `sampling_config`."""
        return True

    @abstractmethod
    def save_pretrained(self, model: Model, sampling_config: SamplingConfig | None, directory: Path) -> str:
        """Save `model` for `from_pretrained`, and return the code that loads it.

        Save nothing and return "" unless `can_save_pretrained`.
        """

    @abstractmethod
    def save_configs(self, directory: Path) -> None:
        """Save everything of the original except its weights: configs, tokenizers and scheduler."""
