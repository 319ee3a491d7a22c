"""The runtime `eager`: torch modules, with quantized and sparse kernels where a recipe selects them."""

from dataclasses import replace
from functools import partial
from typing import override

from torch import nn

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.compress.feature_set import Feature
from parefront.compress.features import DecodeFeature, FeatureCaching, KVCacheQuantization
from parefront.compress.schemes import NoKernelError, QuantizationScheme
from parefront.models.language.layout import get_cache_argument
from parefront.runtimes.decoding.loop import DecodeLoop
from parefront.runtimes.feature_cache.hook import CacheHook
from parefront.runtimes.feature_cache.region_cache import RegionCache
from parefront.runtimes.torch_engine import TorchEngine
from parefront.runtimes.torch_kernels import (
    apply_quantized_kernels,
    apply_sparse_kernels,
    check_torchao_scheme,
    has_sparse_kernel,
)
from parefront.runtimes.torch_runtime import LoweringOptions, TorchRuntime

_DEFAULT_INT4_GROUP_SIZE = 32


class EagerRuntime(TorchRuntime):
    name = "eager"
    keeps_torch_weights = True

    @override
    def check_feature(self, model: EditableModel, feature_type: type[Feature]) -> None:
        if issubclass(feature_type, DecodeFeature):
            get_cache_argument(model.model)  # Raises UnsupportedError without a plain KV cache.

    @override
    def resolve_scheme(
        self, model: EditableModel, name: str, requested_scheme: QuantizationScheme
    ) -> QuantizationScheme:
        layer = model.modules[name]
        scheme = replace(
            requested_scheme,
            backend=requested_scheme.backend or ("quanto" if isinstance(layer, nn.Conv2d) else "torchao"),
            activations=requested_scheme.activations or "none",
        )
        if isinstance(layer, nn.Embedding):
            if scheme.backend == "quanto" or scheme.weights == "float8":
                raise NoKernelError("embeddings need weights int8 or int4, and backend torchao")
            scheme = replace(scheme, activations="none")
        elif type(layer).forward not in (nn.Linear.forward, nn.Conv2d.forward):
            raise NoKernelError(f"{type(layer).__name__} overrides forward")
        if name.endswith(".dt_proj"):
            raise NoKernelError("state-space models multiply by this weight without calling its layer")
        if scheme.backend == "quanto":
            if scheme.weights == "int4" or scheme.activations != "none" or scheme.group_size:
                raise NoKernelError("backend quanto needs 8-bit weights, activations none and no group_size")
            return scheme
        if isinstance(layer, nn.Conv2d):
            raise NoKernelError("backend torchao has no kernel for Conv2d; use backend quanto")
        if scheme.weights == "int4":
            scheme = replace(scheme, group_size=scheme.group_size or _DEFAULT_INT4_GROUP_SIZE)
        check_torchao_scheme(layer.get_parameter("weight"), scheme)
        return scheme

    @override
    def has_sparse_kernel(self, layer: nn.Module) -> bool:
        return has_sparse_kernel(layer)

    @override
    def lower(
        self, compressed: CompressedModel, instance: EditableModel, options: LoweringOptions
    ) -> TorchEngine:
        workload = compressed.workload
        apply_quantized_kernels(compressed, instance, compressed.schemes)
        apply_sparse_kernels(compressed, instance, has_weight_values=options.saved_directory is None)
        workload.architecture.update_weight_tying(instance.model)
        if caching := compressed.features.find(FeatureCaching):
            CacheHook(instance.backbone, RegionCache.create(instance, caching)).attach()
        engine = TorchEngine(workload, instance.model, _attach_decode_loop(compressed, instance, options))
        if engine.decode_loop:
            engine.scoring_batch_size = workload.batch_size
        return engine


def _attach_decode_loop(
    compressed: CompressedModel, instance: EditableModel, options: LoweringOptions
) -> DecodeLoop | None:
    """Return the model's decode loop, if it needs or has one. The copy of a variant keeps that variant's."""
    loop: DecodeLoop | None = getattr(instance.model, "decode_loop", None)
    if not options.needs_decode_loop:
        return loop

    from parefront.runtimes.decoding.torch_session import TorchDecodeSession  # Imports transformers.

    kv_quantization = compressed.features.find(KVCacheQuantization)
    kv_scheme = kv_quantization.scheme if kv_quantization else None
    open_session = partial(TorchDecodeSession, instance.model, kv_scheme)
    if loop is None:
        loop = DecodeLoop(instance.model, open_session)
        loop.attach()
    elif kv_scheme:
        loop.open_session = open_session
    return loop
