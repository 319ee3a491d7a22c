"""Selecting modules by glob pattern or by role."""

import functools
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch import nn

from parefront.core.errors import InputError, UnsupportedError, list_supported, suggest_nearest
from parefront.models.architecture import Architecture
from parefront.models.model import Model

_LAYER_ROLES = ("@attention", "@mlp", "@conv", "@head")
ROLES = (*_LAYER_ROLES, "@embedding", "@denoiser", "@text_encoder", "@vae")


class ModuleIndex:
    """The original's modules by name. Targets always refer to these names, even after blocks are dropped."""

    def __init__(self, model: Model, architecture: Architecture) -> None:
        self._model = model
        self._architecture = architecture
        self.modules: dict[str, nn.Module] = dict(architecture.get_root(model).named_modules())
        names = {module: name for name, module in self.modules.items()}
        self.backbone_name = names[architecture.get_backbone(model)]
        self.layers = [name for name, module in self.modules.items() if is_layer(module)]
        self.stacked_blocks = [names[block] for stack in architecture.get_stacks(model) for block in stack]

    @property
    def blocks(self) -> list[str]:
        """The transformer blocks, or a UNet's down, middle and up blocks."""
        unet_block_name = re.compile(rf"{self.backbone_name}\.(\w+_blocks\.\d+|mid_block)")
        return self.stacked_blocks or [name for name in self.modules if unet_block_name.fullmatch(name)]

    def select(self, patterns: Iterable[str], key: str) -> set[str]:
        """Return the modules that `patterns` match, with their descendants. `key` is the recipe key."""
        return self.get_descendants(name for pattern in patterns for name in self._match(pattern, key))

    def select_role(self, role: str) -> set[str]:
        """Return the modules that have `role`, with their descendants. There may be none."""
        return self.get_descendants(self._match_role(role, "role"))

    def get_descendants(self, names: Iterable[str]) -> set[str]:
        """Return `names` and the names of all modules inside them."""
        ancestor_names = set(names)
        return {name for name in self.modules if not ancestor_names.isdisjoint(_list_prefixes(name))}

    def list_groups(self, per: str, target: tuple[str, ...], exclude: tuple[str, ...]) -> list[str]:
        """Return the blocks, roles or layers, according to `per`, that contain a targeted layer."""
        targeted = self.select(target, "target") if target else self.get_descendants([self.backbone_name])
        layer_names = (targeted - self.select(exclude, "exclude")).intersection(self.layers)
        if per == "role":
            return [role for role in _LAYER_ROLES if layer_names & self.select_role(role)]
        container_names = {prefix for name in layer_names for prefix in _list_prefixes(name)}
        candidates = self.blocks if per == "block" else self.layers
        return [name for name in candidates if name in container_names]

    def is_in_backbone(self, name: str) -> bool:
        return self.backbone_name in _list_prefixes(name)

    def _match(self, pattern: str, key: str) -> list[str]:
        if pattern.startswith("@"):
            return self._match_role(pattern, key)
        if pattern and pattern in self.modules:
            return [pattern]
        return self._match_glob(pattern, key)

    def _match_role(self, role: str, key: str) -> list[str]:
        if role not in ROLES:
            raise InputError(f'{key} "{role}" is not a role. {list_supported(role, ROLES)}')
        matches = [
            name
            for name, module in self.modules.items()
            if self._architecture.has_role(self._model, name, module, role)
        ]
        if not matches and key == "target":
            raise UnsupportedError(f'{key} "{role}": this model has no modules with that role.')
        return matches

    def _match_glob(self, pattern: str, key: str) -> list[str]:
        # Within a denoiser, the component's name is optional.
        prefix = f"{self.backbone_name}."
        spellings_by_name = {name: (name, name.removeprefix(prefix)) for name in self.modules if name}
        matches = [
            name
            for name, spellings in spellings_by_name.items()
            if any(fnmatchcase(spelling, pattern) for spelling in spellings)
        ]
        if matches:
            return matches
        candidates = [spelling for spellings in spellings_by_name.values() for spelling in spellings]
        if "*" in pattern:
            index_globs = [re.sub(r"\b\d+\b", "*", name) for name in candidates]
            candidates = index_globs + [f"{name}.*" for name in candidates]
        raise InputError(f'{key} "{pattern}" matches no module. {suggest_nearest(pattern, candidates)}')


def select_outermost(names: set[str]) -> set[str]:
    """Return the `names` that have no ancestor in `names`."""
    return {name for name in names if names.isdisjoint(_list_prefixes(name)[:-1])}


def is_layer(module: nn.Module) -> bool:
    """Return whether `module` has a weight matrix or kernel to compress."""
    return isinstance(module, nn.Linear | nn.Conv2d) or is_conv1d(module)


def is_conv1d(module: nn.Module) -> bool:
    """Return whether `module` is GPT-2's Conv1D: a Linear whose weight is stored transposed."""
    return type(module).__name__ == "Conv1D"


@functools.cache
def _list_prefixes(name: str) -> list[str]:
    """Return the names of the root, of every other ancestor, and `name` itself."""
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(len(parts) + 1)]
