"""The result of a recipe's methods, which runtimes load and exporters write."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from parefront.compress.editable_model import EditableModel
from parefront.compress.feature_set import Feature, FeatureSet
from parefront.compress.schemes import QuantizationScheme, QuantizedWeight, quantize_nearest
from parefront.core.hashing import compute_digest
from parefront.models.fingerprint import compute_fingerprint
from parefront.models.sampling import SamplingConfig
from parefront.models.tensors import hash_tensors
from parefront.models.workload import Workload


@dataclass(frozen=True)
class CompressedModel:
    """Float weights, their quantization and features. It has no kernels, and nothing may change it.

    Modules are named as in the original.
    """

    _float_model: EditableModel = field(repr=False)
    schemes: Mapping[str, QuantizationScheme]  # By layer. Other layers stay in float.
    calibrated_weights: Mapping[str, QuantizedWeight]  # Where the values are not the nearest ones.
    bias_corrections: Mapping[str, Tensor]  # They offset the mean quantization error of convolutions.
    head_scales: Tensor | None  # The factors by which smoothing multiplied the output head's columns.
    features: FeatureSet
    dropped: tuple[str, ...]
    edited: frozenset[str]
    structure_key: str  # With the weights' shapes, it identifies the graph that tracing would give.
    sampling_config: SamplingConfig | None

    @property
    def workload(self) -> Workload:
        return self._float_model.workload

    def instantiate(self) -> EditableModel:
        """Return a new float model that shares storage with this one, for a runtime or exporter to edit."""
        return EditableModel(self.workload, self._float_model)

    def get_float_weight(self, name: str) -> Tensor:
        return self._float_model.modules[name].get_parameter("weight").detach()

    def get_quantized_weight(self, name: str) -> QuantizedWeight:
        """Return the integer values of a layer in `schemes`. Every runtime and format uses these."""
        calibrated_weight = self.calibrated_weights.get(name)
        return calibrated_weight or quantize_nearest(self.get_float_weight(name), self.schemes[name])

    def compute_fingerprint(self) -> str:
        """Hash the content. Equal fingerprints give equal outputs on one runtime."""
        tensors = {f"{name}.bias": correction for name, correction in self.bias_corrections.items()}
        for name, weight in self.calibrated_weights.items():
            tensors |= {f"{name}.{key}": tensor for key, tensor in vars(weight).items()}
        return compute_digest(
            [
                compute_fingerprint(self._float_model.root, self.workload.get_configured_components()),
                hash_tensors(tensors),
                dict(self.schemes),
                list(map(_describe_feature, self.features)),
                self.sampling_config,
            ]
        )


def _describe_feature(feature: Feature) -> list[object]:
    values = [
        value.compute_fingerprint() if isinstance(value, CompressedModel) else value
        for value in vars(feature).values()
    ]
    return [type(feature).__name__, *values]
