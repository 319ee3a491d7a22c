"""Finding a model by hub name or directory. This module does not import torch."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub as hub

from parefront.core.errors import InputError, suggest_nearest

MODEL_KEYS = ("source", "draft")  # The method parameters that name additional weights.

# A pipeline's index comes first: old pipelines keep their denoiser's config.json beside it.
_TASKS_BY_MARKER = {"model_index.json": "diffusion", "config.json": "language"}
_MARKER_LIST = " nor ".join(_TASKS_BY_MARKER)
_UNSUPPORTED_FORMATS = {
    "parefront.json": "a saved variant, which only parefront.load reads",
    "adapter_config.json": "a PEFT adapter, which is not supported until it is merged",
    "*.gguf": "in the GGUF format, which is not supported",
    "*.onnx": "in the ONNX format, which is not supported",
    "*.safetensors": "a checkpoint with no config, which is not supported",
    "*.ckpt": "a checkpoint with no config, which is not supported",
}
_REJECTION_STATUS_CODES = (401, 403, 404)  # Any other status code indicates an outage.
_TESTED_MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "distilbert/distilgpt2",
    "google/ddpm-cifar10-32",
]


def is_name_or_path(model: object) -> bool:
    return isinstance(model, str | os.PathLike)


def get_model_name(model: object) -> str:
    """Return the hub name or path of `model`, or its class name if it has neither."""
    if is_name_or_path(model):
        return str(model)
    return str(getattr(model, "name_or_path", "") or type(model).__name__)


def detect_task(model: object, revision: str | None = None) -> str:
    """Return "language" or "diffusion" for a name, path or live model, without loading any weights."""
    name = get_model_name(model)
    if revision and (not is_name_or_path(model) or Path(name).is_dir()):
        raise InputError(f"--revision {revision} needs a hub name, and {name} is a local model.")
    if not is_name_or_path(model):
        return _detect_live_model_task(model)
    if Path(name).is_dir():
        for marker, task in _TASKS_BY_MARKER.items():
            if Path(name, marker).is_file():
                return task
        raise InputError(f"{name} holds no model: it has neither {_MARKER_LIST}.{_describe_format(name)}")
    if Path(name).is_file():
        raise InputError(
            f"{name} is a file, and a model is a directory or a hub name.{_describe_format(name)}"
        )
    return _detect_hub_model_task(name, revision)


def find_referenced_models(data: object) -> Iterator[str]:
    """Yield the LoRAs and draft models that recipes, methods or a search space name."""
    if hasattr(data, "to_spec"):
        data = data.to_spec()
    if isinstance(data, dict):
        for value in map(data.get, MODEL_KEYS):
            names = (value.get("choice") or ()) if isinstance(value, dict) else [value]
            yield from (str(name) for name in names if name)
        data = list(data.values())
    if isinstance(data, list | tuple):
        for item in data:
            yield from find_referenced_models(item)


def get_model_directory(name: str, revision: str | None) -> Path:
    """Return the local directory of a model that `detect_task` has accepted."""
    if Path(name).is_dir():
        return Path(name)
    paths = (hub.try_to_load_from_cache(name, marker, revision=revision) for marker in _TASKS_BY_MARKER)
    return next(Path(path).parent for path in paths if isinstance(path, str))


def _detect_live_model_task(model: object) -> str:
    if hasattr(model, "generate"):
        return "language"
    if hasattr(model, "scheduler"):
        return "diffusion"
    raise InputError(f"A {type(model).__name__} is neither a causal language model nor a pipeline.")


def _describe_format(name: str) -> str:
    """Return sentences that name the unsupported format at the path `name`, or "" if it is unknown."""
    paths = list(Path(name).iterdir()) if Path(name).is_dir() else [Path(name)]
    for pattern, description in _UNSUPPORTED_FORMATS.items():
        if any(path.match(pattern) for path in paths):
            return f" It is {description}. Give the transformers or diffusers directory of the original."
    return ""


def _detect_hub_model_task(name: str, revision: str | None) -> str:
    missing_count = 0
    is_gated = is_unreachable = False
    for marker, task in _TASKS_BY_MARKER.items():
        try:
            if _is_cached_as_missing(name, marker, revision):
                missing_count += 1
                continue
            # The hub's client retries an unreachable server for half a minute, so contact it only once.
            hub.hf_hub_download(name, marker, revision=revision, local_files_only=is_unreachable)
        except (OSError, ValueError, hub.errors.EntryNotFoundError) as error:
            if isinstance(error, hub.errors.RemoteEntryNotFoundError):
                missing_count += 1
            is_gated |= isinstance(error, hub.errors.GatedRepoError)
            is_unreachable |= _indicates_outage(error)
        else:
            return task
    if is_gated:
        raise InputError(f'The model "{name}" is gated. Accept its terms, and run `hf auth login`.')
    suggestion = suggest_nearest(name, _list_known_models(name))
    if missing_count == len(_TASKS_BY_MARKER):
        raise InputError(
            f'The hub has neither {_MARKER_LIST} for "{name}". GGUF, ONNX and adapter repositories are '
            f"not supported: give the original model. {suggestion}"
        )
    cause = "cannot be reached" if is_unreachable else "does not serve it"
    if revision and not is_unreachable:
        cause += f" at revision {revision}"
    raise InputError(f'The model "{name}" is not a directory, and the model hub {cause}. {suggestion}')


def _is_cached_as_missing(name: str, file_name: str, revision: str | None) -> bool:
    """Return whether the hub's cache records that the file does not exist, which a sentinel signals."""
    return not isinstance(hub.try_to_load_from_cache(name, file_name, revision=revision), str | None)


def _indicates_outage(error: Exception) -> bool:
    status_code = getattr(getattr(error.__cause__, "response", None), "status_code", None)
    is_rejected = status_code in _REJECTION_STATUS_CODES
    return isinstance(error, hub.errors.LocalEntryNotFoundError) and not is_rejected


def _list_known_models(name: str) -> list[str]:
    """Return the sibling directories, cached models and tested models that `name` may misspell."""
    names = [
        str(path.parent) for marker in _TASKS_BY_MARKER for path in Path(name).parent.glob(f"*/{marker}")
    ]
    with contextlib.suppress(hub.errors.CacheNotFound):
        names += [repo.repo_id for repo in hub.scan_cache_dir().repos if repo.revisions]
    return [candidate for candidate in names + _TESTED_MODELS if candidate != name]
