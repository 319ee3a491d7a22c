"""The method `quantize`."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from pydantic import AfterValidator, PositiveFloat
from torch import nn

from parefront.compress.draft import Draft
from parefront.compress.method import TargetedMethod
from parefront.compress.method_config import Phase
from parefront.compress.no_effect import create_no_effect_error, describe_target
from parefront.compress.quantize.calibration import calibrate_convolutions, estimate_convolution_errors
from parefront.compress.quantize.gptq import quantize_layers_gptq
from parefront.compress.schemes import NoKernelError, QuantizationScheme
from parefront.core.errors import UnsupportedError
from parefront.results.specs import MethodSpec

_DEFAULT_MAX_ERROR = 1.5e-4  # The default of `max_error`: a relative squared error of the denoiser's output.
_SCHEME_KEYS = ("group_size", "activations", "backend", "rounding", "max_error")  # Unused with weights: none.


def _validate_group_size(group_size: int) -> int:
    if group_size not in (16, 32, 64, 128, 256):
        raise ValueError(f"{group_size} is not one of 16, 32, 64, 128, 256.")
    return group_size


@dataclass
class _Resolution:
    """What the runtime does with each layer that one entry targets."""

    schemes: dict[str, QuantizationScheme] = field(default_factory=dict)
    skip_reasons: dict[str, str] = field(default_factory=dict)

    def list_static_layers(self, draft: Draft) -> list[str]:
        """Return the layers whose kernels need calibrated activation ranges."""
        return [
            name
            for name, scheme in self.schemes.items()
            if draft.runtime.needs_activation_ranges(draft.modules[name], scheme)
        ]


class Quantize(TargetedMethod):
    """Quantize Linear and Conv2d layers. It lowers latency where the runtime has integer kernels.

    If two entries target a layer, the later one applies, so `weights: none` makes an exception.
    """

    method: str = "quantize"
    weights: Literal["none", "int8", "int4", "float8"] = "int8"
    """With none, the layers stay in float despite an earlier entry."""
    group_size: Annotated[int, AfterValidator(_validate_group_size)] | None = None
    """The weights per scale, 16 to 256. The default is 32 on onnx and for int4, and otherwise a whole row."""
    activations: Literal["auto", "none", "int8", "float8"] = "auto"
    backend: Literal["auto", "torchao", "quanto"] = "auto"
    rounding: Literal["nearest", "gptq"] = "nearest"
    """With gptq, the remaining weights compensate for each weight's error (Frantar et al. 2022)."""
    max_error: PositiveFloat | None = None
    """On onnx: the relative squared error that convolutions may add. 0.00015, or no limit with a `target`."""

    phase = Phase.FORMAT
    family = "quantization"

    def to_spec(self) -> MethodSpec:
        spec = super().to_spec()
        if self.weights != "none":
            return spec
        return {key: value for key, value in spec.items() if key not in _SCHEME_KEYS}

    def check(self, draft: Draft) -> None:
        resolution = self._resolve_schemes(draft)
        if self.weights != "none" and not resolution.schemes:
            raise self._create_no_layer_error(
                resolution.skip_reasons | self.get_unsupported_parameters(draft)
            )
        if self.max_error and resolution.schemes and not resolution.list_static_layers(draft):
            raise UnsupportedError(
                f"max_error={self.max_error:g} limits convolutions on onnx, "
                f"and {describe_target(self)} covers none. Remove max_error."
            )

    def describe_targets(self, draft: Draft) -> dict[str, str]:
        resolution = self._resolve_schemes(draft)
        effects = dict.fromkeys(draft.layers(self.chosen(draft)), "stays in float")
        for name, scheme in resolution.schemes.items():
            effects[name] = scheme.weights
        for name in resolution.list_static_layers(draft):
            effects[name] += ", unless too sensitive"
        return effects | {name: f"skipped: {reason}" for name, reason in resolution.skip_reasons.items()}

    def get_unsupported_parameters(self, draft: Draft) -> dict[str, str]:
        return {} if self.weights == "none" else super().get_unsupported_parameters(draft)

    def apply(self, draft: Draft) -> None:
        plan = draft.quantization
        resolution = self._resolve_schemes(draft)
        if static_names := resolution.list_static_layers(draft):
            self._calibrate_static_layers(draft, static_names, resolution)
        if self.weights == "none":
            for name in self.chosen(draft):
                plan.schemes.pop(name, None)
        elif not resolution.schemes:
            raise self._create_no_layer_error(resolution.skip_reasons)
        plan.schemes |= resolution.schemes
        earlier_names = plan.schemes.keys() - resolution.schemes
        plan.calibrated_weights = {
            name: weight for name, weight in plan.calibrated_weights.items() if name in earlier_names
        }
        if self.rounding == "gptq":
            plan.calibrated_weights |= quantize_layers_gptq(draft, resolution.schemes)
        skip_reasons = draft.skipped | resolution.skip_reasons
        draft.skipped = {name: reason for name, reason in skip_reasons.items() if name not in plan.schemes}

    def _resolve_schemes(self, draft: Draft) -> _Resolution:
        target_names = self.chosen(draft)
        resolution = _Resolution()
        if self.weights == "none":
            return resolution
        requested_scheme = QuantizationScheme(
            self.weights,
            self.group_size,
            activations=None if self.activations == "auto" else self.activations,
            backend=None if self.backend == "auto" else self.backend,
        )
        layer_names = list(draft.layers(target_names))
        if self.target:  # An embedding is a lookup, so quantizing it saves no time and needs a `target`.
            embedding_names = draft.module_index.select_role("@embedding")
            layer_names = [name for name in target_names if name in embedding_names] + layer_names
        for name in layer_names:
            try:
                resolution.schemes[name] = self._resolve_scheme(draft, name, requested_scheme)
            except NoKernelError as error:
                resolution.skip_reasons[name] = str(error)
        return resolution

    def _resolve_scheme(
        self, draft: Draft, name: str, requested_scheme: QuantizationScheme
    ) -> QuantizationScheme:
        scheme = draft.runtime.resolve_scheme(draft, name, requested_scheme)
        is_backbone_linear = isinstance(draft.modules[name], nn.Linear) and draft.module_index.is_in_backbone(
            name
        )
        supports_gptq = is_backbone_linear and scheme.weights != "float8" and scheme.backend != "quanto"
        if self.rounding == "gptq" and not supports_gptq:
            raise NoKernelError(
                "gptq needs a Linear layer of the backbone, integer weights and a backend other than quanto"
            )
        return scheme

    def _calibrate_static_layers(self, draft: Draft, names: list[str], resolution: _Resolution) -> None:
        """Accept convolutions by ascending error per multiplication, up to `max_error` in total."""
        calibrations = calibrate_convolutions(draft)
        if self.target and not self.max_error:  # Layers that the user names have no limit by default.
            errors = dict.fromkeys(calibrations, 0.0)
        else:
            errors = estimate_convolution_errors(draft)

        def get_error_per_multiplication(name: str) -> float:
            return errors[name] / calibrations[name]["multiplication_count"] if name in calibrations else 0

        remaining_error = self.max_error or _DEFAULT_MAX_ERROR
        for name in sorted(names, key=get_error_per_multiplication):
            scheme = resolution.schemes.pop(name)
            if name not in calibrations:
                resolution.skip_reasons[name] = "the pipeline does not run it"
            elif errors[name] > remaining_error:
                resolution.skip_reasons[name] = "too sensitive to quantization; raise max_error to include it"
            else:
                remaining_error -= errors[name]
                resolution.schemes[name] = replace(scheme, ranges=calibrations[name]["ranges"])
                draft.quantization.bias_corrections[name] = calibrations[name]["bias_correction"]

    def _create_no_layer_error(self, skip_reasons: dict[str, str]) -> UnsupportedError:
        if not skip_reasons:
            return create_no_effect_error(
                f"{describe_target(self)} covers no Linear or Conv2d layer",
                "Target layers that exist after pruning.",
            )
        name, reason = next(iter(skip_reasons.items()))
        return create_no_effect_error(
            f"{describe_target(self)} covers no layer that can be quantized to {self.weights}",
            f"Skipped {name}: {reason}.",
        )
