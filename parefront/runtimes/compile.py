"""The runtime `compile`: torch.compile over the modules of the runtime `eager`."""

import functools
import os
import shutil
from typing import TYPE_CHECKING, override

import torch
from torch import nn

from parefront.compress.cache.region import list_cacheable_modules
from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.compress.feature_set import Feature
from parefront.compress.features import DecodeFeature
from parefront.core.errors import UnsupportedError
from parefront.core.private_api import (
    can_compile_full_graph,
    enable_compile_on_all_devices,
    set_recompile_limit,
)
from parefront.models.hooks import HookChain, HookOrder, MethodCall, add_hook, replace_method
from parefront.models.language.generator import TextGenerator
from parefront.runtimes.eager import EagerRuntime
from parefront.runtimes.torch_engine import TorchEngine
from parefront.runtimes.torch_runtime import LoweringOptions

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# Variants share code objects. At torch's default limit, the ninth variant would silently run eagerly.
_RECOMPILE_LIMIT = 4096
# By device type, the environment variable that names the compiler, and its default.
_COMPILERS = {"cpu": ("CXX", "g++"), "cuda": ("CC", "gcc")}


class CompileRuntime(EagerRuntime):
    """Its wrappers are closures over the model, which is how `EditableModel` detects and rejects a copy."""

    name = "compile"

    @override
    def check_model(self, model: EditableModel) -> None:
        device_type = model.workload.device.type
        if device_type not in _COMPILERS:
            raise UnsupportedError(
                f'unsupported device "{device_type}". Supported: cpu, cuda. Use runtime eager.'
            )
        variable, default_compiler = _COMPILERS[device_type]
        compiler = os.environ.get(variable, default_compiler)
        if not shutil.which(compiler):
            raise UnsupportedError(
                f"torch.compile needs the compiler {compiler}. Install it, or set {variable} to another."
            )
        if model.workload.find(TextGenerator) and not can_compile_full_graph(model.model):
            raise UnsupportedError(
                f"transformers cannot compile {type(model.model).__name__}. Use runtime eager."
            )

    @override
    def check_feature(self, model: EditableModel, feature_type: type[Feature]) -> None:
        if issubclass(feature_type, DecodeFeature):
            raise UnsupportedError(
                "runtime compile has static shapes for the KV cache and each decoding step, so it does not "
                f"support {feature_type.description}. Use runtime onnx or eager."
            )

    @override
    def lower(
        self, compressed: CompressedModel, instance: EditableModel, options: LoweringOptions
    ) -> TorchEngine:
        engine = super().lower(compressed, instance, options)
        workload = compressed.workload
        if workload.find(TextGenerator):
            _compile_decoder(instance.model, workload.device, is_quantized=bool(compressed.schemes))
        else:
            _compile_denoiser(instance)
        engine.compiles_on_first_call = True
        engine.scoring_batch_size = workload.batch_size
        return engine


def _compile_decoder(model: PreTrainedModel, device: torch.device, is_quantized: bool) -> None:
    """Make `generate` compile its decoding step, over a static KV cache."""
    from transformers import CompileConfig

    is_cuda = device.type == "cuda"
    # Only with coordinate descent does torch fuse a token's matrix product with unpacking the weights.
    inductor_options = {"triton.cudagraphs": is_cuda, "coordinate_descent_tuning": is_cuda and is_quantized}
    config = model.generation_config
    config.cache_implementation = "static"
    config.compile_config = CompileConfig(mode=None, options=inductor_options)
    enable_compile_on_all_devices(config.compile_config)
    generate = model.generate.__wrapped__ if isinstance(model.generate, HookChain) else model.generate

    @functools.wraps(generate)
    def generate_compiled(*args: object, **kwargs: object) -> object:
        with set_recompile_limit(_RECOMPILE_LIMIT):
            return generate(*args, **kwargs)

    replace_method(model, "generate", generate_compiled)


def _compile_denoiser(instance: EditableModel) -> None:
    if instance.module_index.stacked_blocks:
        # A transformer's blocks share their code, so one compilation serves all of them.
        for block in list_cacheable_modules(instance):
            _compile_forward(block)
    else:
        _compile_forward(instance.backbone)


def _compile_forward(module: nn.Module) -> None:
    def call_compiled(call_next: MethodCall, /, *args: object, **kwargs: object) -> object:
        attributes = vars(module)
        if "compiled_forward" not in attributes:
            attributes["compiled_forward"] = torch.compile(call_next)
        with set_recompile_limit(_RECOMPILE_LIMIT):
            return attributes["compiled_forward"](*args, **kwargs)

    add_hook(module, "forward", call_compiled, HookOrder.COMPILE)
