"""A model's identity. It depends on the model alone, not on its location or on a library's version."""

import contextlib
import hashlib
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from torch import nn

from parefront.core.code_digest import digest_code
from parefront.core.hashing import compute_digest
from parefront.core.private_api import get_non_persistent_buffer_names
from parefront.models.patches import get_live_settings, get_patches, has_library_class
from parefront.models.tensors import get_bytes, get_plain_tensors, hash_tensors

_INCIDENTAL_KEYS = ("transformers_version", "architectures", "dtype", "torch_dtype")


def compute_fingerprint(root: nn.Module, components: Iterable[object]) -> str:
    """Hash the weights of `root`, the code attached to it, and the configs of `components`."""
    # Non-persistent buffers, such as rotary frequencies, are computed by the library from the config.
    derived_names = {
        f"{prefix}.{name}".lstrip(".")
        for prefix, module in root.named_modules()
        for name in get_non_persistent_buffer_names(module)
    }
    tensors = {name: tensor for name, tensor in get_plain_tensors(root).items() if name not in derived_names}
    attached_code = {name: code for name, module in root.named_modules() if (code := _describe_code(module))}
    configs = [config for component in components if (config := _get_non_default_config(component))]
    return compute_digest([hash_tensors(tensors), attached_code, sorted(map(compute_digest, configs))])


def compute_format_1_fingerprint(
    root: nn.Module, components: Iterable[object], transformers_version: str
) -> str:
    """Return the fingerprint that format 1 stored for this model under `transformers_version`."""

    def set_version(config: object) -> object:
        if not isinstance(config, Mapping):
            return config
        return {
            key: transformers_version if key == "transformers_version" else set_version(value)
            for key, value in config.items()
        }

    configs = []
    for component in components:
        config: Any = getattr(component, "config", component if hasattr(component, "to_diff_dict") else {})
        values = config if isinstance(config, Mapping) else config.to_diff_dict()
        if isinstance(root, nn.ModuleDict):  # A pipeline.
            values = {key: value for key, value in values.items() if not key.startswith("_")}
        configs.append(set_version(values))
    hasher = hashlib.sha256(compute_digest(configs).encode())
    for tensor in get_plain_tensors(root).values():
        hasher.update(get_bytes(tensor))
    return hasher.hexdigest()[:16]


def _get_non_default_config(component: object) -> dict[str, object]:
    """Return the config without its defaults, so that a key that a later library adds has no effect."""
    config: Any = getattr(component, "config", component)
    if isinstance(config, Mapping):  # A diffusers component.
        parameters = inspect.signature(type(component).__init__).parameters
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        return _subtract_defaults(config, defaults)
    if not hasattr(config, "to_diff_dict"):
        return {}
    defaults = {}
    with contextlib.suppress(TypeError, ValueError):  # Some composite configs have required arguments.
        defaults = type(config)().to_dict()
    return {"model_type": getattr(config, "model_type", ""), **_subtract_defaults(config.to_dict(), defaults)}


def _subtract_defaults(values: Mapping[str, object], defaults: Mapping[str, object]) -> dict[str, object]:
    non_default: dict[str, object] = {}
    for key, value in values.items():
        if str(key).startswith("_") or key in _INCIDENTAL_KEYS:
            continue
        default = defaults.get(key)
        if isinstance(value, Mapping) and isinstance(default, Mapping):
            value = _subtract_defaults(value, default)
            default = {}
        if compute_digest(value) != compute_digest(default):
            non_default[str(key)] = value
    return non_default


def _describe_code(module: nn.Module) -> list[object]:
    """Return what changes the output of a live module, apart from its weights and config."""
    description: list[object] = [digest_code(patch) for patch in get_patches(module)]
    description += get_live_settings(module)
    if not has_library_class(module):
        description.append(digest_code(type(module).forward))
    return description
