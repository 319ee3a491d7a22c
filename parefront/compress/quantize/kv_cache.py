"""The method `quantize_kv`."""

from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from parefront.compress.draft import Draft
from parefront.compress.features import KVCacheQuantization
from parefront.compress.method import Method
from parefront.compress.method_config import Phase
from parefront.compress.schemes import BIT_WIDTHS, KVCacheScheme
from parefront.models.language.generator import TextGenerator
from parefront.models.language.layout import get_cache_argument

if TYPE_CHECKING:
    from transformers.cache_utils import CacheLayerMixin

# By bit width. At 4 bits, clipping a few values causes less error than a larger scale.
_RANGE_MULTIPLIERS = {8: 1.25, 4: 0.9}


class QuantizeKv(Method):
    """Store the KV cache in integers, with one scale per channel (after KVQuant, Hooper et al. 2024).

    It saves memory with long contexts and large batches. The variant is scored through the quantized cache.
    """

    method: str = "quantize_kv"
    format: Literal["int8", "int4"] = "int8"

    phase = Phase.FORMAT
    family = "quantization"
    requires = TextGenerator
    is_repeatable = False

    def check(self, draft: Draft) -> None:
        draft.check_feature(KVCacheQuantization)

    def apply(self, draft: Draft) -> None:
        bits = BIT_WIDTHS[self.format]
        levels_per_range = (2 ** (bits - 1) - 1) / _RANGE_MULTIPLIERS[bits]
        block_ranges = draft.get_or_compute("kv ranges", lambda: _measure_channel_ranges(draft))
        scales = [(ranges / levels_per_range).clamp(min=1e-8).tolist() for ranges in block_ranges]
        draft.add_feature(KVCacheQuantization(KVCacheScheme(bits, scales)))
        draft.notes.append(f"Its KV cache is in {self.format}.")


def _measure_channel_ranges(draft: Draft) -> list[Tensor]:
    """Return, for each block, the largest magnitude of each key channel and value channel."""
    from transformers import DynamicCache

    workload = draft.workload
    rope_parameters = getattr(draft.model.config.get_text_config(), "rope_parameters", None)
    rotary_fraction = rope_parameters.get("partial_rotary_factor", 1) if rope_parameters else 0
    ranges_by_sample = []
    for sample in workload.require(TextGenerator).get_calibration_samples():
        cache = DynamicCache()
        token_ids = torch.tensor([sample.content], device=workload.device)
        draft.model(token_ids, use_cache=True, logits_to_keep=1, **{get_cache_argument(draft.model): cache})
        ranges_by_sample.append([_get_layer_ranges(layer, rotary_fraction) for layer in cache.layers])
    return [torch.stack(ranges).amax(0) for ranges in zip(*ranges_by_sample, strict=True)]


def _get_layer_ranges(layer: CacheLayerMixin, rotary_fraction: float) -> Tensor:
    """Return the largest magnitudes in one layer of the cache, as (keys or values, head, channel)."""
    keys, values = layer.keys[0].float().abs(), layer.values[0].float().abs()
    pair_count = int(keys.shape[-1] * rotary_fraction) // 2
    # At later positions a pair of rotary channels rotates until either can hold the norm of the pair.
    pair_norms = keys[..., :pair_count].hypot(keys[..., pair_count : 2 * pair_count])
    keys[..., : 2 * pair_count] = pair_norms.tile(2)
    return torch.stack([keys.amax(1), values.amax(1)])
