"""A model, its inputs and the call that is measured."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import torch
from pydantic import JsonValue

from parefront.core.errors import UnsupportedError
from parefront.core.hashing import compute_digest
from parefront.data.rows import Dataset
from parefront.data.splits import Sample, Split
from parefront.models.architecture import Architecture
from parefront.models.capability import Capability
from parefront.models.compute_cache import ComputeCache
from parefront.models.config import WorkloadConfig
from parefront.models.disk_cache import DiskCache
from parefront.models.fingerprint import compute_fingerprint, compute_format_1_fingerprint
from parefront.models.inputs import WorkloadInputs
from parefront.models.model import Model
from parefront.models.module_index import ModuleIndex
from parefront.models.sampling import SamplingConfig
from parefront.models.search_space import SearchSpaceBuilder, StartPoint
from parefront.models.serializer import ModelSerializer
from parefront.models.storage_dtype import narrow_losslessly
from parefront.models.task_defaults import TaskDefaults
from parefront.models.tensors import get_plain_tensors
from parefront.results.conditions import Conditions
from parefront.results.records import CallMeasurement
from parefront.results.specs import RecipeSpec

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_CACHE_VERSION = 6  # Increment whenever a persisted value would be computed or stored differently.


@dataclass(frozen=True)
class Batch:
    """The inputs of one timed call."""

    samples: list[Sample]
    keep_outputs: bool = False  # Whether scoring will request the outputs for these samples again.
    new_tokens: int | None = None  # To generate for each sample of a language model.
    # The call may end once its cost per step is known. It then reports the estimated rest as `skipped_s`.
    allows_early_exit: bool = False


class Workload(ABC):
    """Everything that depends on the task. `model` is the original, which is never modified."""

    task: ClassVar[str]  # A label for records and saved variants.
    defaults: ClassVar[TaskDefaults]

    # Set by the constructor of each subclass.
    batch_size: int
    architecture: Architecture
    inputs: WorkloadInputs
    serializer: ModelSerializer
    _capabilities: list[Capability]

    def __init__(
        self,
        name: str,
        model: Model,
        config: WorkloadConfig,
        tokenizer: PreTrainedTokenizerBase | None = None,
    ) -> None:
        self.name = name
        self.model = model
        self.config = config
        self.cache = ComputeCache()
        self.commit: str | None = None  # Of a model from the hub.
        self.storage_dtypes: dict[str, torch.dtype | None] = {}  # Of the checkpoint, by pipeline component.
        self.scratch_directory: Path | None = None
        # As the model was given, before a reference scheduler replaced a stochastic one.
        self.original_sampling_config: SamplingConfig | None = None

    @staticmethod
    @abstractmethod
    def load_pretrained(
        name: str, dtype: torch.dtype, trust_remote_code: bool, revision: str | None
    ) -> Model:
        """Load a model from a directory or from the hub."""

    @staticmethod
    @abstractmethod
    def load_from_configs(directory: Path, dtype: torch.dtype, trust_remote_code: bool) -> Model:
        """Create the model that `ModelSerializer.save_configs` described, with uninitialized weights."""

    @abstractmethod
    def get_timed_batch(self, split: Split, iteration: int) -> Batch:
        """Return the inputs of a timed call. They depend only on `split` and `iteration`."""

    @abstractmethod
    def run_batch(self, model: Model, batch: Batch) -> CallMeasurement:
        """Make the call that is timed, and return the durations and counters of its parts."""

    @abstractmethod
    def run_calibration(self, model: Model, use_corpus: bool = False) -> None:
        """Run the backbone on the calibration split, for hooks to observe."""

    @abstractmethod
    def iterate_projections(self, model: Model) -> Iterator[torch.Tensor]:
        """Yield random projections of the backbone's output. Their squared changes sum to its error."""

    @abstractmethod
    def get_call_settings(self) -> dict[str, JsonValue]:
        """Return the settings of the timed call, with every default resolved."""

    @abstractmethod
    def describe_original(self) -> str:
        """Return one sentence that describes the original's call and what is scored."""

    @abstractmethod
    def get_default_metrics(self, split: Split) -> list[str]:
        """Return the names of the quality metrics that are always computed on `split`."""

    @abstractmethod
    def estimate_scoring_calls(self, sample_count: int) -> float:
        """Estimate the duration of calibration and of scoring `sample_count` samples, in timed calls."""

    @abstractmethod
    def create_search_space(
        self, builder: SearchSpaceBuilder, conditions: Conditions, preset: RecipeSpec
    ) -> list[StartPoint]:
        """Add the task's default methods to `builder`, and return the points to evaluate first."""

    @abstractmethod
    def get_configured_components(self) -> list[object]:
        """Return the objects whose configs, together with the weights, identify the model."""

    def _get_format_1_call_settings(self) -> dict[str, JsonValue]:
        """Return the values that format 1 implied for the call settings that it did not record."""
        return {}

    def estimate_latency(self) -> float | None:
        """Return a rough latency of the original, or None if that takes as long as a timed call."""
        return None

    def prefetch_outputs(self, sample_counts: Mapping[Split, int], timed_splits: Iterable[Split]) -> None:  # noqa: B027
        """Compute together the original's outputs for these samples and timed calls, if that is faster."""

    def check_reference(self) -> None:  # noqa: B027
        """Raise InputError if, with `config`, the original is no valid reference for a measurement."""

    def get_sampling_config(self, model: Model) -> SamplingConfig | None:
        """Return the sampling settings of `model`, or None if the task has none."""
        return None

    def set_sampling_config(self, model: Model, config: SamplingConfig | None) -> None:  # noqa: B027
        """Apply a result of `get_sampling_config` to `model`."""

    def find[C: Capability](self, capability: type[C]) -> C | None:
        """Return the component that provides `capability`, or None."""
        for component in self._capabilities:
            if isinstance(component, capability):
                return component
        return None

    def require[C: Capability](self, capability: type[C]) -> C:
        """Return the component that provides `capability`, or raise UnsupportedError."""
        component = self.find(capability)
        if component is None:
            raise UnsupportedError(
                f"requires {capability.description}, which only {capability.task} models have, "
                f"but {self.name} is a {self.task} model."
            )
        return component

    @cached_property
    def module_index(self) -> ModuleIndex:
        return ModuleIndex(self.model, self.architecture)

    @property
    def dataset(self) -> Dataset | None:
        return self.inputs.dataset

    @property
    def splits(self) -> dict[Split, list[Sample]]:
        return self.inputs.splits

    def get_samples(self, split: Split, count: int) -> list[Sample]:
        """Return up to `count` seeded samples. A larger `count` only appends to the result."""
        return self.inputs.get_samples(split, count)

    @property
    def device(self) -> torch.device:
        return self.architecture.get_device(self.model)

    @cached_property
    def dtype(self) -> torch.dtype:
        """The dtype of most of the backbone's weights. Some models keep a few small layers in float32."""
        element_counts: Counter[torch.dtype] = Counter()
        for weight in self.architecture.get_backbone(self.model).parameters():
            if weight.is_floating_point():
                element_counts[weight.dtype] += weight.numel()
        return element_counts.most_common(1)[0][0]

    def copy_model(self, model: Model | None = None) -> Model:
        """Copy `model`, by default the original. The weights share storage, so never write into them."""
        return self.architecture.copy_model(self.model if model is None else model)

    def get_stored_tensors(self, model: Model) -> Iterator[tuple[str, torch.Tensor]]:
        """Yield the tensors of `model` as they are saved: in the checkpoint's dtype if that is lossless."""
        for name, tensor in get_plain_tensors(self.architecture.get_root(model)).items():
            yield name, self.narrow_for_storage(name, tensor)

    def narrow_for_storage(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """Return the tensor `name` in the checkpoint's dtype if that is lossless, and otherwise unchanged."""
        component_name = name.partition(".")[0]
        storage_dtype = self.storage_dtypes.get(component_name, self.storage_dtypes.get(""))
        return narrow_losslessly(tensor, storage_dtype)

    def compute_fingerprint(self) -> str:
        return compute_fingerprint(self.architecture.get_root(self.model), self.get_configured_components())

    def migrate_conditions(
        self, conditions: dict[str, JsonValue], transformers_version: str
    ) -> dict[str, JsonValue]:
        """Return `conditions` of format 1 in the current format, or unchanged if they are another model's."""
        format_1_fingerprint = compute_format_1_fingerprint(
            self.architecture.get_root(self.model), self.get_configured_components(), transformers_version
        )
        if conditions["model"] != format_1_fingerprint:
            return conditions
        return {**conditions, "model": self.compute_fingerprint(), **self._get_format_1_call_settings()}

    def enable_disk_cache(
        self, cache_directory: Path, conditions: Conditions, scratch_directory: Path, max_bytes: float
    ) -> None:
        """Persist cached values in a subdirectory of `cache_directory` that is specific to `conditions`."""
        directory = cache_directory / compute_digest([_CACHE_VERSION, conditions.to_dict()])
        self.cache.disk_cache = DiskCache(directory, max_bytes, self.device)
        self.scratch_directory = scratch_directory
