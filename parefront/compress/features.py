"""The features that the built-in methods add."""

from dataclasses import dataclass
from typing import Literal

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.feature_set import Feature
from parefront.compress.schemes import KVCacheScheme

# How a pipeline makes its unconditional pass. "batch" has the unconditional rows first.
type GuidanceLayout = Literal["two calls", "batch", "batch, conditional first"]


@dataclass(frozen=True)
class DecodeFeature(Feature):
    """A feature that needs access to the KV cache between decoding steps."""


@dataclass(frozen=True)
class KVCacheQuantization(DecodeFeature):
    description = "KV cache quantization"
    scheme: KVCacheScheme


@dataclass(frozen=True)
class Speculation(DecodeFeature):
    description = "speculative decoding"
    preserves_output = True
    max_draft_tokens: int
    draft_model: CompressedModel | None  # Without one, draft tokens come from prompt lookup.


@dataclass(frozen=True)
class PrefixReuse(DecodeFeature):
    description = "prefix reuse"
    preserves_output = True


@dataclass(frozen=True)
class FeatureCaching(Feature):
    """The fields are those of the method `cache`."""

    description = "feature caching"
    interval: int | None
    threshold: float | None
    reuse_at: tuple[int, ...]
    window: tuple[float, float]
    depth: int
    order: int


@dataclass(frozen=True)
class GuidanceWindow(Feature):
    description = "a guidance window"
    window: tuple[float, float]
    layout: GuidanceLayout


@dataclass(frozen=True)
class SemiStructuredSparsity(Feature):
    description = "2:4 sparse kernels"
    layer_names: tuple[str, ...]


@dataclass(frozen=True)
class TokenMerging(Feature):
    """Its hooks are part of the model's forward pass, since calibration and training must see them."""

    description = "token merging"


@dataclass(frozen=True)
class CustomCode(Feature):
    """The hooks, replaced methods or classes that a user's method left in the model's forward pass."""

    description = "a custom method's code"
