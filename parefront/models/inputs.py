"""A workload's samples: the user's data or the built-in data, divided into splits."""

from abc import ABC, abstractmethod
from functools import cached_property

from parefront.data.rows import Dataset, read_data
from parefront.data.splits import Sample, Split, split_samples
from parefront.models.config import WorkloadConfig


class WorkloadInputs(ABC):
    """Data is read on first use."""

    def __init__(self, config: WorkloadConfig) -> None:
        self._config = config

    @cached_property
    def dataset(self) -> Dataset | None:
        """The user's data, or None without --data."""
        return read_data(self._config.data, self._config.column) if self._config.data else None

    @cached_property
    def splits(self) -> dict[Split, list[Sample]]:
        return split_samples(
            self._user_samples, self._load_built_in_samples, self._config.score_all, self._config.seed
        )

    @cached_property
    def _user_samples(self) -> list[Sample]:
        return self._load_user_samples()

    @abstractmethod
    def get_samples(self, split: Split, count: int) -> list[Sample]:
        """Return up to `count` seeded samples. A larger `count` only appends to the result."""

    @abstractmethod
    def _load_user_samples(self) -> list[Sample]:
        """Return the samples of `dataset`, or an empty list if there is none."""

    @abstractmethod
    def _load_built_in_samples(self) -> list[Sample]: ...
