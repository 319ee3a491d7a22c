"""The runtime `onnx`."""

from dataclasses import replace
from typing import override

import onnxruntime
from torch import nn

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.compress.schemes import NoKernelError, QuantizationScheme
from parefront.core.errors import UnsupportedError
from parefront.models.language.generator import TextGenerator
from parefront.models.workload import Workload
from parefront.runtimes.eager import EagerRuntime
from parefront.runtimes.onnx.backbone import OnnxBackbone
from parefront.runtimes.onnx.engine import OnnxEngine
from parefront.runtimes.onnx.graph_store import CUDA_PROVIDER, GraphStore
from parefront.runtimes.torch_kernels import apply_quantized_kernels
from parefront.runtimes.torch_runtime import LoweringOptions, TorchRuntime

_DEFAULT_GROUP_SIZE = 32


class OnnxRuntime(TorchRuntime):
    """Runs the language model or the denoiser. Text encoders and the VAE stay in torch."""

    name = "onnx"
    keeps_torch_weights = False

    @override
    def check_model(self, model: EditableModel) -> None:
        workload = model.workload
        backbone_class = _get_backbone_class(workload)
        device_type = workload.device.type
        uses_cuda_provider = device_type == "cuda" and CUDA_PROVIDER in onnxruntime.get_available_providers()
        if device_type != "cpu" and not (uses_cuda_provider and backbone_class.supports_cuda):
            raise UnsupportedError(
                f'unsupported device "{device_type}". Language models need a CPU, and denoisers a CPU or '
                "CUDA with onnxruntime-gpu. Use runtime compile, or --device cpu."
            )
        backbone_class.check_model(model)
        original_backbone = workload.architecture.get_backbone(workload.model)
        for name, module in original_backbone.named_modules():
            if backbone_class.has_unsupported_code(module, is_backbone=module is original_backbone):
                module_name = name or model.module_index.backbone_name or "the model"
                raise UnsupportedError(
                    f"{module_name} has a hook, a replaced method or a custom class, "
                    "which the ONNX graph does not support. Use runtime eager or compile."
                )

    @override
    def check_custom_changes(
        self, model: EditableModel, written_names: set[str], patched_names: set[str], is_loaded: bool
    ) -> None:
        module_index = model.module_index
        if is_loaded:  # The graph is final, but a wrapper around the whole backbone still runs.
            changed_names = written_names | (patched_names - {module_index.backbone_name})
        else:
            backbone_class = _get_backbone_class(model.workload)
            changed_names = backbone_class.select_unsupported_patches(model, patched_names)
        if unsupported_names := set(filter(module_index.is_in_backbone, changed_names)):
            raise UnsupportedError(
                f"runtime onnx does not support the change to {min(unsupported_names) or 'the model'}. "
                "Use runtime eager or compile."
            )

    @override
    def resolve_scheme(
        self, model: EditableModel, name: str, requested_scheme: QuantizationScheme
    ) -> QuantizationScheme:
        if not model.module_index.is_in_backbone(name):
            return EagerRuntime().resolve_scheme(model, name, requested_scheme)
        if model.workload.device.type != "cpu":
            raise NoKernelError("on a GPU, ONNX Runtime runs the denoiser in float; use runtime compile")
        if requested_scheme.backend:
            raise NoKernelError(f"backend {requested_scheme.backend} needs runtime eager or compile")
        activations = requested_scheme.activations or "int8"
        scheme = replace(requested_scheme, activations=activations, backend="onnxruntime")
        if "float8" in (scheme.weights, scheme.activations):
            raise NoKernelError("ONNX Runtime has no float8 kernels on a CPU")
        if isinstance(model.modules[name], nn.Linear | nn.Embedding):
            return replace(scheme, group_size=scheme.group_size or _DEFAULT_GROUP_SIZE)
        if (scheme.weights, scheme.activations) != ("int8", "int8"):
            raise NoKernelError("ONNX Runtime's convolutions need int8 weights and activations")
        return replace(scheme, group_size=None)

    @override
    def needs_activation_ranges(self, layer: nn.Module, scheme: QuantizationScheme) -> bool:
        return isinstance(layer, nn.Conv2d) and scheme.backend == "onnxruntime"

    @override
    def lower(
        self, compressed: CompressedModel, instance: EditableModel, options: LoweringOptions
    ) -> OnnxEngine:
        workload = compressed.workload
        torch_layer_names = [
            name for name in compressed.schemes if not instance.module_index.is_in_backbone(name)
        ]
        apply_quantized_kernels(compressed, instance, torch_layer_names)
        store = GraphStore(workload, options.saved_directory)
        backbone = _get_backbone_class(workload)(compressed, instance, store)
        return OnnxEngine(workload, instance.model, backbone)


def _get_backbone_class(workload: Workload) -> type[OnnxBackbone]:
    """The imports are lazy, since one needs transformers and the other diffusers."""
    if workload.find(TextGenerator):
        from parefront.runtimes.onnx.decoder import OnnxDecoder

        return OnnxDecoder

    from parefront.runtimes.onnx.denoiser import OnnxDenoiser

    return OnnxDenoiser
