"""Code that was attached to a model's modules after loading. No config or weight file holds it."""

from collections.abc import Iterator

from torch import nn

from parefront.core.code_digest import get_captured_values
from parefront.core.private_api import get_forward_hooks
from parefront.models.hooks import expand_hooks

_PATCHABLE_METHODS = ("forward", "generate")
_ADAPTER_ATTRIBUTES = ("scaling", "active_adapters", "disable_adapters")
_FREEU_ATTRIBUTES = ("s1", "s2", "b1", "b2")
_LIBRARIES = ("torch", "transformers", "diffusers", "parefront")


def get_patches(module: nn.Module) -> list[object]:
    """Return the replaced methods and the hooks of `module`."""
    return [*_get_replaced_methods(module), *get_hooks(module)]


def get_hooks(module: nn.Module) -> list[object]:
    """Return the forward hooks of `module`, except those with which transformers collects outputs."""
    return [hook for hook in get_forward_hooks(module) if _get_package(hook) != "transformers"]


def get_live_settings(module: nn.Module) -> list[object]:
    """Return the attributes that FreeU and PEFT adapters set on `module`."""
    names = _ADAPTER_ATTRIBUTES if hasattr(module, "base_layer") else _FREEU_ATTRIBUTES
    values = [getattr(module, name, None) for name in names]
    return [value for value in values if isinstance(value, int | float | list | dict)]


def has_library_class(module: nn.Module) -> bool:
    return _get_package(type(module)) in _LIBRARIES


def find_patch_bound_to(source: nn.Module, copy: nn.Module) -> str | None:
    """Return the name of a module of `copy` with a replaced method that still runs `source`, or None.

    That happens because deepcopy does not copy closures.
    """
    source_modules = set(source.modules())
    for name, module in copy.named_modules():
        if not source_modules.isdisjoint(_find_captured_modules(_get_replaced_methods(module), set())):
            return name or type(module).__name__
    return None


def _get_replaced_methods(module: nn.Module) -> list[object]:
    """Return the methods that are set on the instance. A hook chain is expanded into its functions."""
    methods = [vars(module)[name] for name in _PATCHABLE_METHODS if name in vars(module)]
    return [function for method in methods for function in expand_hooks(method)]


def _find_captured_modules(values: list[object], visited_ids: set[int]) -> Iterator[nn.Module]:
    for value in values:
        if isinstance(value, nn.Module):
            yield value
        elif id(value) not in visited_ids:
            visited_ids.add(id(value))
            yield from _find_captured_modules(get_captured_values(value), visited_ids)


def _get_package(value: object) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]
