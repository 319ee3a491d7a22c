"""The cache protocol, which the torch hook and the partitioned ONNX graph both follow."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from parefront.compress.cache.region import CachedRegion, find_cached_region
from parefront.compress.editable_model import EditableModel
from parefront.compress.features import FeatureCaching
from parefront.runtimes.feature_cache.policy import CachePolicy


@dataclass(frozen=True)
class ResidualStreams:
    """A transformer's activations before the cached region."""

    first_block_input: Tensor
    region_inputs: list[Tensor]  # The outputs of the last leading block. The image stream is last.


@dataclass(frozen=True)
class RegionCache:
    """In each denoiser call: `look_up` the region's outputs, and on a miss compute and `store` them.

    For a UNet it caches the outputs themselves. For a transformer, whose caller passes `streams`, it caches
    the residuals that the region adds to them.
    """

    region: CachedRegion
    policy: CachePolicy

    @classmethod
    def create(cls, instance: EditableModel, config: FeatureCaching) -> Self:
        """Return the cache for the denoiser of `instance`, and make its step tracker count the hits."""
        step_tracker = instance.model.step_tracker
        step_tracker.add_counter(instance.backbone, "cache_hits")
        return cls(find_cached_region(instance, config.depth), CachePolicy(config, step_tracker))

    def look_up(self, batch_size: int, streams: ResidualStreams | None = None) -> list[Any] | None:
        """Return the region's outputs, or None on a cache miss."""
        if streams is None:
            return self.policy.look_up(batch_size)
        residuals = self.policy.look_up(batch_size, streams.region_inputs[-1] - streams.first_block_input)
        if residuals is None:
            return None
        region_inputs = streams.region_inputs[-len(residuals) :]
        return [stream + residual for stream, residual in zip(region_inputs, residuals, strict=True)]

    def store(self, outputs: list[Any], streams: ResidualStreams | None = None) -> None:
        """Cache the `outputs` that the region computed after a miss."""
        if streams is None:
            self.policy.store(outputs)
            return
        region_inputs = streams.region_inputs[-len(outputs) :]
        self.policy.store([output - stream for output, stream in zip(outputs, region_inputs, strict=True)])
