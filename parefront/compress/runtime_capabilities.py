"""What methods may ask of the runtime for which they edit a draft."""

from typing import ClassVar

from torch import nn

from parefront.compress.editable_model import EditableModel
from parefront.compress.feature_set import Feature
from parefront.compress.schemes import NoKernelError, QuantizationScheme
from parefront.core.errors import UnsupportedError


class RuntimeCapabilities:
    """The defaults describe a runtime that executes float weights and no features."""

    name: ClassVar[str]
    supported_features: ClassVar[tuple[type[Feature], ...]] = ()
    keeps_torch_weights: ClassVar[bool] = False  # Whether the loaded model's modules hold its weights.

    def check_model(self, model: EditableModel) -> None:
        """Raise UnsupportedError for a model or device that this runtime cannot run."""

    def check_feature(self, model: EditableModel, feature_type: type[Feature]) -> None:
        """Raise UnsupportedError unless this runtime can execute `feature_type` on `model`."""
        if not issubclass(feature_type, self.supported_features):
            raise UnsupportedError(
                f"runtime {self.name} does not support {feature_type.description}. Use runtime eager."
            )

    def check_custom_changes(
        self, model: EditableModel, written_names: set[str], patched_names: set[str], is_loaded: bool
    ) -> None:
        """Raise UnsupportedError if it would ignore a user's change to these modules' weights or code."""

    def resolve_scheme(
        self, model: EditableModel, name: str, requested_scheme: QuantizationScheme
    ) -> QuantizationScheme:
        """Return the scheme that the layer `name` will have, with its defaults filled in.

        Raises:
            NoKernelError: The layer must stay in float. The message gives the reason.
        """
        raise NoKernelError(f"runtime {self.name} has no quantized kernels")

    def needs_activation_ranges(self, layer: nn.Module, scheme: QuantizationScheme) -> bool:
        """Return whether the kernel for `layer` needs calibrated ranges of its activations."""
        return False

    def has_sparse_kernel(self, layer: nn.Module) -> bool:
        """Return whether `layer` runs on a sparse kernel once it has 2:4 zeros."""
        return False
