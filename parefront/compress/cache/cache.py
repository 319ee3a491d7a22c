"""The method `cache`."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from parefront.compress.cache.region import find_cached_region
from parefront.compress.draft import Draft
from parefront.compress.features import FeatureCaching
from parefront.compress.method import Method
from parefront.compress.method_config import FULL_WINDOW, Phase, Window
from parefront.compress.no_effect import create_no_effect_error
from parefront.core.errors import UnsupportedError
from parefront.core.schema import OneOrMore
from parefront.models.diffusion.denoiser import Denoiser
from parefront.results.specs import MethodSpec


class Cache(Method):
    """Run only the shallow part of the denoiser at some steps, and reuse cached features for the rest.

    A UNet reuses its deep features (DeepCache, Ma et al. 2023), a transformer the residual of its later
    blocks. It is effective at high step counts, where adjacent steps have similar features.
    """

    method: str = "cache"
    interval: PositiveInt | None = None
    """Run the whole denoiser at least once in this many steps."""
    threshold: NonNegativeFloat | None = None
    """For transformers: also run it whenever the residual of the leading blocks changes by this fraction."""
    reuse_at: OneOrMore[PositiveInt] = ()
    """The zero-based indices of the steps that reuse features. It replaces `interval` and `threshold`."""
    window: Window = FULL_WINDOW
    """The range of steps that may reuse features, as fractions such as [0.2, 0.9]."""
    depth: PositiveInt = 1
    """The number of skip connections, or of leading blocks, that run at every step."""
    order: Annotated[int, Field(ge=0, le=2)] = 0
    """The degree of polynomial extrapolation (TaylorSeer, Liu et al. 2025). 0 repeats the features."""

    phase = Phase.FEATURES
    family = "caching"
    example: ClassVar[MethodSpec] = {"interval": 2}
    requires = Denoiser
    is_repeatable = False
    is_replayed = True

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        has_rule = self.interval is not None or self.threshold is not None
        if has_rule == bool(self.reuse_at):
            raise ValueError("give interval, threshold (for a transformer) or both, or else reuse_at alone.")
        return self

    @property
    def fixes_steps(self) -> bool:
        return bool(self.reuse_at)

    def check(self, draft: Draft) -> None:
        draft.check_feature(FeatureCaching)
        if self.threshold is not None and not draft.module_index.stacked_blocks:
            raise UnsupportedError(
                f"threshold={self.threshold:g} is for transformers. For a UNet, give an interval."
            )
        find_cached_region(draft, self.depth)

    def apply(self, draft: Draft) -> None:
        find_cached_region(draft, self.depth)  # Pruning may have removed blocks since `check`.
        draft.add_feature(
            FeatureCaching(self.interval, self.threshold, self.reuse_at, self.window, self.depth, self.order)
        )

    def verify(self, draft: Draft) -> None:
        step_count = draft.model.default_steps
        if max(self.reuse_at, default=0) >= step_count:
            raise UnsupportedError(
                f"reuse_at names step {max(self.reuse_at)}, and the last is {step_count - 1}. "
                f"Use indices below {step_count}."
            )
        if self.interval == 1 or self.threshold == 0:  # These disable the cache on purpose.
            return
        workload = draft.workload
        if workload.run_batch(draft.model, workload.get_timed_batch("calibration", 0))["cache_hits"]:
            return
        if self.threshold:
            raise create_no_effect_error(
                f"no step stays under threshold={self.threshold:g}", "Raise threshold."
            )
        raise create_no_effect_error(
            f"window={list(self.window)} gives no cache hit in {step_count} steps",
            "Widen window, or use more steps.",
        )
