"""Parefront maps how compression moves a model along the quality-latency Pareto front."""

import importlib
import logging
import os
from typing import TYPE_CHECKING

from parefront.core.errors import InputError

if TYPE_CHECKING:
    from parefront.api.comparisons import compare
    from parefront.api.inspection import dry_run, inspect
    from parefront.api.models import apply_recipe, load
    from parefront.api.runs import run_recipe, score
    from parefront.api.saving import save
    from parefront.api.studies import run_study, sensitivity
    from parefront.recipes.recipe import Recipe
    from parefront.report.comparison import Comparison

__all__ = [
    "Comparison",
    "InputError",
    "Recipe",
    "apply_recipe",
    "compare",
    "dry_run",
    "inspect",
    "load",
    "run_recipe",
    "run_study",
    "save",
    "score",
    "sensitivity",
]
_LAZY_NAMES_BY_MODULE = {
    "parefront.api.comparisons": ("compare",),
    "parefront.api.inspection": ("dry_run", "inspect"),
    "parefront.api.models": ("apply_recipe", "load"),
    "parefront.api.runs": ("run_recipe", "score"),
    "parefront.api.saving": ("save",),
    "parefront.api.studies": ("run_study", "sensitivity"),
    "parefront.recipes.recipe": ("Recipe",),
    "parefront.report.comparison": ("Comparison",),
}
_MAX_HUB_TIMEOUT_S = 24 * 3600
_SILENCED_LOGGER_NAMES = (
    "torchao",
    "torch.utils._pytree",
    "diffusers.quantizers.torchao",
    "torch.onnx._internal",
)

# Dependencies read these when they are first imported, and worker processes inherit them.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# For a slow mirror these may be set to years, and past 24 days they overflow in the hub's HTTP client.
for _variable in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if os.environ.get(_variable, "").isdecimal():
        os.environ[_variable] = str(min(int(os.environ[_variable]), _MAX_HUB_TIMEOUT_S))

# Importing torchao warns about kernels for other hardware, and the ONNX exporter about torchvision.
for _logger_name in _SILENCED_LOGGER_NAMES:
    logging.getLogger(_logger_name).setLevel(logging.ERROR)


def __getattr__(name: str) -> object:
    """Import a public name on first use, so that `--help` and `compare` do not import torch."""
    for module_name, names in _LAZY_NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(module_name), name)
    raise AttributeError(f"module 'parefront' has no attribute {name!r}")
