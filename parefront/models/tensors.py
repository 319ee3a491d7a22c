"""Utilities for the tensors in modules, in their arguments and in their outputs."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from parefront.core.private_api import tree_leaves, tree_map_only
from parefront.models.hooks import MethodCall, add_hook

_DEVICES_WITHOUT_FLOAT64 = ("mps",)


def get_plain_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return every weight and buffer. Quantized tensors are flattened, and shared tensors appear once."""
    entries_by_address: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        for plain_name, plain_tensor in _flatten_tensor(name, tensor):
            if plain_tensor.numel():
                entries_by_address.setdefault(plain_tensor.data_ptr(), (plain_name, plain_tensor))
    return dict(entries_by_address.values())


def _flatten_tensor(name: str, tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Yield the inner tensors of a tensor subclass, or else `tensor` itself."""
    if hasattr(tensor, "__tensor_flatten__"):
        for attribute in tensor.__tensor_flatten__()[0]:
            yield from _flatten_tensor(f"{name}.{attribute}", getattr(tensor, attribute))
    else:
        yield name, tensor


def reallocate_weights(module: nn.Module) -> None:
    """Copy the plain CPU weights of `module` to newly allocated memory."""
    weights = [weight for weight in module.parameters() if weight.is_cpu and type(weight.data) is Tensor]
    # All are copied before any is freed, or each copy would reuse the pages of the previous weight.
    copies = [weight.data.clone() for weight in weights]
    for weight, data in zip(weights, copies, strict=True):
        weight.data = data


def get_bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def hash_tensors(tensors: Mapping[str, Tensor]) -> str:
    """Return a digest of the names, dtypes, shapes and values of `tensors`."""
    hasher = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hasher.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        hasher.update(get_bytes(tensor))
    return hasher.hexdigest()[:16]


def to_float64(tensor: Tensor) -> Tensor:
    """Convert `tensor`, on the CPU if its device has no float64."""
    return (tensor.cpu() if tensor.device.type in _DEVICES_WITHOUT_FLOAT64 else tensor).double()


def list_tensors(value: object) -> list[Tensor]:
    """Return the tensors in a nested structure of containers."""
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def set_weight(module: nn.Module, name: str, value: Tensor) -> None:
    """Replace the parameter `name`, without writing into storage that the original may share."""
    setattr(module, name, nn.Parameter(value, requires_grad=False))


def create_linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    set_weight(layer, "weight", weight)
    if bias is not None:
        set_weight(layer, "bias", bias)
    return layer.eval()


def reshape_layer(layer: nn.Linear | nn.Conv2d | nn.GroupNorm, weight: Tensor, bias: Tensor | None) -> None:
    """Give `layer` weights of another shape, and update its size attributes."""
    if isinstance(layer, nn.GroupNorm):
        layer.num_groups = layer.num_groups * len(weight) // layer.num_channels
        layer.num_channels = len(weight)
    elif isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = weight.shape
    else:
        layer.out_channels = len(weight)
        layer.in_channels = weight.shape[1] * layer.groups
    set_weight(layer, "weight", weight.contiguous())
    if bias is not None:
        set_weight(layer, "bias", bias)


def keep_output_channels(layer: nn.Linear | nn.Conv2d | nn.GroupNorm, indices: Tensor) -> None:
    """Remove all output channels of `layer` except `indices`."""
    reshape_layer(layer, layer.weight[indices], None if layer.bias is None else layer.bias[indices])


def enable_gradients(
    module: nn.Module, callback: Callable[[Tensor, dict[str, Any]], None]
) -> AbstractContextManager[object]:
    """Run `module` with gradients inside a pipeline, which disables them. Use it as a context manager.

    After each forward pass, `callback(output, arguments)` runs. The pipeline receives a detached output.
    """

    def forward_with_gradients(call_next: MethodCall, /, *args: object, **kwargs: object) -> object:
        with torch.enable_grad():
            output = call_next(*args, **kwargs)
            callback(output[0], bind_arguments(module, args, kwargs))
        return tree_map_only(Tensor, Tensor.detach, output)

    return add_hook(module, "forward", forward_with_gradients)


@contextmanager
def observe_modules(
    modules: Iterable[tuple[str, nn.Module]], callback: Callable[[str, Tensor, Any], None]
) -> Iterator[None]:
    """Call `callback(name, input, output)` after each forward pass of one of the named `modules`."""

    def observe_call(
        name: str, _: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor], output: object
    ) -> None:
        callback(name, args[0] if args else kwargs["hidden_states"], output)

    with ExitStack() as hooks:
        for name, module in modules:
            hooks.enter_context(module.register_forward_hook(partial(observe_call, name), with_kwargs=True))
        yield


def bind_arguments(module: nn.Module, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
    """Return the arguments of a call to `module` by name, in the order of its signature."""
    names = list(inspect.signature(type(module).forward).parameters)[1:]
    arguments = {**dict(zip(names, args, strict=False)), **kwargs}
    return {name: arguments[name] for name in [*names, *arguments] if name in arguments}


def slice_batch(arguments: dict[str, Any], rows: slice) -> dict[str, Any]:
    """Return a denoiser's `arguments` for `rows` of the batch. The first argument sets the batch size."""
    batch_shape = next(iter(arguments.values())).shape[:1]

    def slice_tensor(tensor: Tensor) -> Tensor:
        return tensor[rows] if tensor.shape[:1] == batch_shape else tensor

    return dict(tree_map_only(Tensor, slice_tensor, arguments))


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
