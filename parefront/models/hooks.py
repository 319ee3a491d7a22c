"""The one mechanism that wraps or replaces a method of a module, a model or a scheduler."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any, Self

type MethodCall = Callable[..., Any]


class HookOrder(IntEnum):
    """A hook of a higher order wraps those of a lower one. Within an order, a later hook wraps an earlier."""

    TOKEN_MERGING = 1
    COMPILE = 2
    FEATURE_CACHE = 3
    GUIDANCE = 4
    OBSERVER = 5  # Recording, counting and training see what the caller sees.


@dataclass(frozen=True, eq=False)
class HookHandle:
    """Removes a hook, through `remove` or at the end of a `with` block."""

    chain: HookChain
    order: HookOrder
    hook: MethodCall

    def remove(self) -> None:
        self.chain.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class HookChain:
    """Stands in for a method on one instance. A deep copy of the instance gets a chain of its own."""

    def __init__(self, target: object, method_name: str) -> None:
        self.__wrapped__: MethodCall = getattr(target, method_name)  # inspect.signature follows it.
        self.handles: list[HookHandle] = []
        self._target, self._method_name = target, method_name
        self._is_instance_attribute = method_name in vars(target)
        self._call = self.__wrapped__

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._call(*args, **kwargs)

    def add(self, hook: MethodCall, order: HookOrder) -> HookHandle:
        handle = HookHandle(self, order, hook)
        self.handles = sorted([*self.handles, handle], key=lambda handle: handle.order)
        self._compose()
        return handle

    def remove(self, handle: HookHandle) -> None:
        self.handles.remove(handle)
        self._compose()
        attributes = vars(self._target)
        if self.handles or attributes.get(self._method_name) is not self:
            return
        if self._is_instance_attribute:
            attributes[self._method_name] = self.__wrapped__
        else:
            del attributes[self._method_name]

    def set_implementation(self, implementation: MethodCall) -> None:
        self.__wrapped__, self._is_instance_attribute = implementation, True
        self._compose()

    def _compose(self) -> None:
        self._call = self.__wrapped__
        for handle in self.handles:
            self._call = partial(handle.hook, self._call)


def add_hook(
    target: object, method_name: str, hook: MethodCall, order: HookOrder = HookOrder.OBSERVER
) -> HookHandle:
    """Make `target.method_name(...)` call `hook(call_next, ...)`. The method keeps its signature.

    A hook that outlives a deep copy of `target` must be a bound method, a partial or a callable object:
    a closure would still refer to the source.
    """
    return _get_chain(target, method_name).add(hook, order)


def replace_method(target: object, method_name: str, implementation: MethodCall) -> None:
    """Replace the method below all hooks of `target.method_name`. It takes the new signature."""
    _get_chain(target, method_name).set_implementation(implementation)


def add_method(target: object, method_name: str, implementation: MethodCall) -> None:
    """Give `target` a method that its class lacks."""
    vars(target)[method_name] = implementation


def expand_hooks(method: object) -> list[object]:
    """Return the implementation and the hooks of a hooked `method`, or else `method` alone."""
    if not isinstance(method, HookChain):
        return [method]
    return [method.__wrapped__, *(handle.hook for handle in method.handles)]


def _get_chain(target: object, method_name: str) -> HookChain:
    chain = vars(target).get(method_name)
    if not isinstance(chain, HookChain):
        chain = vars(target)[method_name] = HookChain(target, method_name)
    return chain
