"""Every use of a private API of torch, transformers or diffusers. Check this file on each upgrade.

Two storage layouts are undocumented too: torchao's tensors (runtimes/torch_kernels.py), and Optuna's SQL
tables (search/storage.py and search/storage_repair.py).
"""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_map, tree_map_only

if TYPE_CHECKING:
    from diffusers import DiffusionPipeline
    from transformers import CompileConfig, GenerationConfig, PreTrainedConfig, PreTrainedModel

__all__ = ["keystr", "tree_flatten_with_path", "tree_leaves", "tree_map", "tree_map_only"]


def get_forward_hooks(module: nn.Module) -> list[object]:
    """Return the forward pre-hooks and forward hooks of `module`."""
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def get_non_persistent_buffer_names(module: nn.Module) -> set[str]:
    return module._non_persistent_buffers_set


def get_tensor_version(tensor: Tensor) -> int:
    """Return the counter that each in-place write to `tensor` increments."""
    return tensor._version


def convolve(layer: nn.Conv2d, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Run `layer` with another `weight` and `bias`, and without its hooks."""
    output: Tensor = layer._conv_forward(inputs, weight, bias)
    return output


def convert_to_int4_tiles(packed_values: Tensor, inner_tile_count: int) -> Tensor:
    """Convert 4-bit values, two to a byte, to the layout of CUDA's int4 kernel."""
    tiles: Tensor = torch.ops.aten._convert_weight_to_int4pack(packed_values, inner_tile_count)
    return tiles


def set_recompile_limit(limit: int) -> AbstractContextManager[None]:
    """Return a context in which torch.compile recompiles one code object up to `limit` times."""
    context: AbstractContextManager[None] = torch._dynamo.config.patch(
        recompile_limit=limit, accumulated_recompile_limit=limit
    )
    return context


def can_compile_full_graph(model: PreTrainedModel) -> bool:
    return bool(model._can_compile_fullgraph)


def enable_compile_on_all_devices(config: CompileConfig) -> None:
    """By default, `generate` compiles on a GPU only."""
    config._compile_all_devices = True


def clear_compiled_forward(model: object) -> None:
    """Drop the compiled forward pass that transformers caches. In a copy it would run the source."""
    vars(model).pop("_compiled_call", None)


def get_pad_token_tensor(config: GenerationConfig) -> Tensor:
    """Return the padding token that `generate` has prepared."""
    token: Tensor = config._pad_token_tensor
    return token


def get_default_generation_options(config: GenerationConfig) -> dict[str, object]:
    return dict(config._get_default_generation_params())


def has_remote_code(model: PreTrainedModel) -> bool:
    """Return whether the class of `model` came with its checkpoint."""
    return bool(model._auto_class)


def create_model_from_config(
    model_class: type[PreTrainedModel], config: PreTrainedConfig, dtype: torch.dtype
) -> PreTrainedModel:
    return model_class._from_config(config, dtype=dtype)


def get_float32_module_names(network: nn.Module) -> set[str]:
    """Return the names of the submodules that `from_pretrained` keeps in float32."""
    return set(getattr(network, "_keep_in_fp32_modules", None) or ())


def get_progress_bar_config(pipeline: DiffusionPipeline) -> dict[str, object]:
    return dict(getattr(pipeline, "_progress_bar_config", {}))
