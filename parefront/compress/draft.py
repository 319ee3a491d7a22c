"""A variant while methods edit it."""

import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TypedDict

from pydantic import with_config
from torch import Tensor

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.compress.feature_set import Feature, FeatureSet
from parefront.compress.features import GuidanceLayout
from parefront.compress.method_config import MethodConfig
from parefront.compress.runtime_capabilities import RuntimeCapabilities
from parefront.compress.schemes import QuantizationScheme, QuantizedWeight, quantize_nearest
from parefront.core.hashing import compute_digest
from parefront.models.workload import Workload


@dataclass
class QuantizationPlan:
    """The mutable form of the fields that `CompressedModel` documents."""

    schemes: dict[str, QuantizationScheme] = field(default_factory=dict)
    calibrated_weights: dict[str, QuantizedWeight] = field(default_factory=dict)
    bias_corrections: dict[str, Tensor] = field(default_factory=dict)
    head_scales: Tensor | None = None


@dataclass
class EditHistory:
    """What has changed the float model so far, as JSON data for cache keys."""

    edits: list[object] = field(default_factory=list)
    custom_edits: list[object] = field(default_factory=list)  # The content of users' own methods' edits.
    save_error: str = ""  # Why saving would lose one of those.


@with_config(extra="allow")  # A user's method may add keys.
class MethodState(TypedDict, total=False):
    """What methods derived in `apply` and need in `restore`. A saved variant stores it under these keys."""

    sparse: list[str]  # The layers on 2:4 kernels.
    merged: list[dict[str, int]]  # For each merge_tokens entry, the merged percentage by module.
    guidance: GuidanceLayout | None
    steps: list[int]  # The indices of the original's steps that the fitted solver takes.


class Draft(EditableModel):
    """A copy of the original, and the decisions that methods have made about it.

    Attributes:
        methods: All methods of the recipe.
        edited: The names of the modules whose float weights or code have changed. A method adds to it.
        skipped: The targeted modules that stay unchanged, each with the reason.
        notes: Sentences for the report.
    """

    def __init__(
        self,
        workload: Workload,
        runtime: RuntimeCapabilities,
        methods: Sequence[MethodConfig] = (),
        parent: Draft | None = None,
    ) -> None:
        """Start from the float weights of `parent`, or by default of the original."""
        super().__init__(workload, parent)
        self.runtime, self.methods = runtime, methods
        self.quantization = QuantizationPlan()
        self.features = FeatureSet()
        self.history: EditHistory = EditHistory(list(parent.history.edits) if parent else [])
        self.method_state = MethodState()
        self.dropped: list[str] = []
        self.edited: set[str] = set()
        self.skipped: dict[str, str] = {}
        self.notes: list[str] = []

    def get_methods_before(self, method: MethodConfig) -> list[MethodConfig]:
        return list(itertools.takewhile(lambda candidate: candidate is not method, self.methods))

    def get_quantized_weight(self, name: str) -> QuantizedWeight:
        """Return the integer values of a layer that has a scheme. The nearest are too cheap to cache."""
        weight, plan = self.modules[name].get_parameter("weight"), self.quantization
        return plan.calibrated_weights.get(name) or quantize_nearest(weight, plan.schemes[name])

    def drop_modules(self, names: list[str]) -> None:
        """Remove blocks or sublayers, and record that."""
        self.remove_modules(names)
        self.dropped += names

    def check_feature(self, feature_type: type[Feature]) -> None:
        """Raise UnsupportedError unless the runtime can execute `feature_type` on this model."""
        self.runtime.check_feature(self, feature_type)

    def add_feature(self, feature: Feature) -> None:
        self.check_feature(type(feature))
        self.features = FeatureSet([*self.features, feature])

    def get_or_compute[T](self, key: object, compute: Callable[[], T]) -> T:
        """Share a statistic of the float model, on disk, among all drafts with the same edits."""
        return self.workload.cache.get_or_compute([key, self.history.edits], compute, persist=True)

    def freeze(self) -> CompressedModel:
        """Return the result so far. It takes over `model`, which must not be edited afterwards."""
        plan = self.quantization
        schemes = {name: scheme for name, scheme in plan.schemes.items() if name in self.modules}
        structure = [self.dropped, self.history.custom_edits, self.method_state.get("merged")]
        return CompressedModel(
            copy.copy(self),
            schemes=MappingProxyType(schemes),
            calibrated_weights=MappingProxyType(plan.calibrated_weights),
            bias_corrections=MappingProxyType(plan.bias_corrections),
            head_scales=plan.head_scales,
            features=self.features,
            dropped=tuple(self.dropped),
            edited=frozenset(self.edited),
            structure_key=compute_digest(structure),
            sampling_config=self.workload.get_sampling_config(self.model),
        )

    def switch_to(self, loaded_model: EditableModel) -> None:
        """Continue on the model that a runtime loaded from the result of `freeze`."""
        self.model, self.modules = loaded_model.model, loaded_model.modules
        self.quantization = QuantizationPlan(dict(self.quantization.schemes))
