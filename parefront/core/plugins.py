"""Registries of methods, runtimes, exporters and metrics, which other packages extend by entry points."""

import functools
import importlib.metadata
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from importlib.metadata import EntryPoint
from typing import Literal, override

from parefront.core.errors import InputError, describe_error

type PluginGroup = Literal[
    "parefront.methods", "parefront.runtimes", "parefront.exporters", "parefront.metrics"
]


@functools.cache
def _scan_entry_points() -> list[EntryPoint]:
    entry_points = importlib.metadata.entry_points()
    return [entry_point for entry_point in entry_points if entry_point.group.startswith("parefront.")]


def list_entry_points(group: PluginGroup | None = None) -> list[EntryPoint]:
    """Return the installed entry points of `group`, or of all groups, without importing them."""
    return [entry_point for entry_point in _scan_entry_points() if group in (None, entry_point.group)]


class Registry[T](MutableMapping[str, T]):
    """Implementations by name. A plug-in is imported when its name is first looked up.

    Args:
        group: The entry point group of the plug-ins.
        built_in: The implementations of this package. No plug-in may take one of their names.
        adapt: Convert the name and loaded object of an entry point. It raises TypeError for a wrong object.
    """

    def __init__(
        self, group: PluginGroup, built_in: Mapping[str, T], adapt: Callable[[str, object], T]
    ) -> None:
        self.built_in = built_in
        self.registered: dict[str, T] = {}  # Added at run time, so other processes do not have them.
        self._group, self._adapt = group, adapt
        self._loaded: dict[str, T] = {}

    @property
    def entry_points(self) -> list[EntryPoint]:
        return list_entry_points(self._group)

    @override
    def __getitem__(self, name: str) -> T:
        if name in self.registered:
            return self.registered[name]
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    @override
    def __setitem__(self, name: str, implementation: T) -> None:
        self.registered[name] = implementation

    @override
    def __delitem__(self, name: str) -> None:
        del self.registered[name]

    @override
    def __contains__(self, name: object) -> bool:
        return name in self._list_names()

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(self._list_names())

    @override
    def __len__(self) -> int:
        return len(self._list_names())

    def _list_names(self) -> list[str]:
        plugin_names = sorted(entry_point.name for entry_point in self.entry_points)
        return list(dict.fromkeys([*self.built_in, *plugin_names, *self.registered]))

    def _load(self, name: str) -> T:
        entry_points = [entry_point for entry_point in self.entry_points if entry_point.name == name]
        providers = [_get_package_name(entry_point) for entry_point in entry_points]
        if name in self.built_in:
            providers.append("parefront")
        if not providers:
            raise KeyError(name)
        if len(providers) > 1:
            raise InputError(
                f'{self._group}: the packages {" and ".join(providers)} each define "{name}". '
                f"Uninstall {providers[0]}, or rename its entry point."
            )
        if not entry_points:
            return self.built_in[name]
        try:
            return self._adapt(name, entry_points[0].load())
        except Exception as error:
            raise InputError(
                f'{self._group}: "{name}" of the package {providers[0]} failed to load. '
                f"{describe_error(error)}"
            ) from error


def instantiate_plugin[T](base_class: type[T], name: str, plugin: object) -> T:
    """Return an instance of `plugin`, which must be a subclass of `base_class` with the attribute `name`."""
    return check_plugin_class(base_class, name, plugin)()


def check_plugin_class[T](base_class: type[T], name: str, plugin: object) -> type[T]:
    """Return `plugin`. Raise TypeError unless it subclasses `base_class` and is called `name`."""
    if not (isinstance(plugin, type) and issubclass(plugin, base_class)):
        raise TypeError(f"expected a subclass of {base_class.__name__}, got {plugin!r}.")
    class_name = getattr(plugin, "name", None)
    class_name = class_name() if callable(class_name) else class_name
    if class_name != name:
        raise TypeError(f'{plugin.__name__} has the name {class_name!r}, but its entry point is "{name}".')
    return plugin


def _get_package_name(entry_point: EntryPoint) -> str:
    return entry_point.dist.name if entry_point.dist else entry_point.module
