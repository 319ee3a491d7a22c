"""The compression methods, with one package for each family, and the draft that they edit."""

from functools import partial

from parefront.compress.cache.cache import Cache
from parefront.compress.decoding.reuse_prefix import ReusePrefix
from parefront.compress.decoding.speculate import Speculate
from parefront.compress.distil.recovery import Distil
from parefront.compress.distil.steps import DistilSteps
from parefront.compress.draft import Draft
from parefront.compress.method import Method, TargetedMethod
from parefront.compress.method_config import Phase
from parefront.compress.prune.blocks import DropBlocks
from parefront.compress.prune.channels import NarrowResnets
from parefront.compress.prune.heads import DropHeads
from parefront.compress.prune.mlp import NarrowMlp
from parefront.compress.prune.sparse import Sparsify
from parefront.compress.prune.tokens import MergeTokens
from parefront.compress.quantize.kv_cache import QuantizeKv
from parefront.compress.quantize.quantize import Quantize
from parefront.compress.quantize.smooth import Smooth
from parefront.compress.steps.guidance import Guidance
from parefront.compress.steps.lora import Lora
from parefront.compress.steps.sampler import Sampler
from parefront.core.errors import InputError
from parefront.core.plugins import Registry, check_plugin_class

__all__ = [
    "METHODS",
    "Cache",
    "Distil",
    "DistilSteps",
    "Draft",
    "DropBlocks",
    "DropHeads",
    "Guidance",
    "Lora",
    "MergeTokens",
    "Method",
    "NarrowMlp",
    "NarrowResnets",
    "Phase",
    "Quantize",
    "QuantizeKv",
    "ReusePrefix",
    "Sampler",
    "Smooth",
    "Sparsify",
    "Speculate",
    "TargetedMethod",
    "own_methods",
    "register",
]

_BUILT_IN: list[type[Method]] = [
    Quantize,
    QuantizeKv,
    Smooth,
    DropBlocks,
    DropHeads,
    NarrowMlp,
    NarrowResnets,
    MergeTokens,
    Sparsify,
    Distil,
    Sampler,
    Guidance,
    DistilSteps,
    Lora,
    Speculate,
    Cache,
    ReusePrefix,
]
METHODS = Registry[type[Method]](
    "parefront.methods", {method.name(): method for method in _BUILT_IN}, partial(check_plugin_class, Method)
)


def register[M: type[Method]](method: M) -> M:
    """Let recipes and studies in this process name a method class. Use it as a decorator.

    Args:
        method: A subclass of `Method`. `ZeroSmall` is `zero_small`, unless it declares `method: str = NAME`.

    Raises:
        InputError: A built-in method has that name.
    """
    if method.name() in METHODS.built_in:
        raise InputError(f'"{method.name()}" is a built-in method. Give the class another name.')
    METHODS[method.name()] = method
    return method


def own_methods() -> dict[str, type[Method]]:
    """Return the methods that `register` has added in this process, by name."""
    return dict(METHODS.registered)
