"""The method `drop_blocks`."""

from typing import ClassVar, Literal, Self

from pydantic import model_validator
from torch import nn

from parefront.compress.draft import Draft
from parefront.compress.method import TargetedMethod
from parefront.compress.method_config import Phase, Ratio
from parefront.compress.no_effect import create_empty_selection_error, create_no_effect_error, describe_target
from parefront.compress.prune.block_importance import (
    measure_ablation_errors,
    measure_block_influence,
    measure_sublayer_influence,
)
from parefront.core.errors import UnsupportedError
from parefront.models.diffusion.unet import has_shortcut
from parefront.models.language.layout import AttentionSublayer, get_decoder_layout
from parefront.results.specs import MethodSpec


class DropBlocks(TargetedMethod):
    """Remove the transformer blocks whose output is most similar to their input (ShortGPT, Men et al. 2024).

    In a UNet, remove the residual blocks and attentions whose ablation changes the output least.
    Latency falls in proportion, on every runtime. Deep models tolerate it; small ones lose quality quickly.
    """

    method: str = "drop_blocks"
    ratio: Ratio | None = None
    """The fraction of the targeted blocks to remove. The default is all of them."""
    part: Literal["block", "attention", "mlp"] = "block"
    """In a language model, attention or MLP sublayers can be removed in place of whole blocks."""

    phase = Phase.WEIGHTS
    family = "pruning"
    edits_layers = False
    removes_modules = True
    example: ClassVar[MethodSpec] = {"ratio": 0.25}

    @model_validator(mode="after")
    def _validate_selection(self) -> Self:
        if self.ratio is None and not (self.target or self.within):
            raise ValueError("give a ratio of blocks to drop, or a target that names them.")
        return self

    def check(self, draft: Draft) -> None:
        droppable_count = len(self._list_droppable(draft))
        if not droppable_count:
            raise UnsupportedError(
                f"{type(draft.backbone).__name__} has no transformer or residual blocks to drop."
            )
        candidates, drop_count = self._get_candidates(draft)
        if not candidates and self.ratio != 0:
            raise create_no_effect_error(
                f"{describe_target(self)} covers no whole {self.part} module",
                f"Target whole {self.part} modules.",
            )
        if self.ratio and not drop_count:
            raise create_empty_selection_error(self.ratio, len(candidates), f"{self.part} modules")
        if drop_count >= droppable_count:
            raise UnsupportedError(
                f"the selection would drop every {self.part} module ({droppable_count}). "
                "Lower ratio, or narrow target."
            )

    def describe_targets(self, draft: Draft) -> dict[str, str]:
        candidates, drop_count = self._get_candidates(draft)
        return dict.fromkeys(candidates, f"{drop_count} of these {len(candidates)} are dropped")

    def apply(self, draft: Draft) -> None:
        candidates, drop_count = self._get_candidates(draft)
        if not drop_count:
            return
        if drop_count < len(candidates):
            importance = self._get_importance(draft)
            candidates.sort(key=lambda name: importance[name])
        draft.drop_modules(candidates[:drop_count])

    def _get_importance(self, draft: Draft) -> dict[str, float]:
        if self.part != "block":
            return draft.get_or_compute("sublayer influence", lambda: measure_sublayer_influence(draft))
        if draft.module_index.stacked_blocks:
            return draft.get_or_compute("block influence", lambda: measure_block_influence(draft))
        return draft.get_or_compute("ablation errors", lambda: measure_ablation_errors(draft))

    def _get_candidates(self, draft: Draft) -> tuple[list[str], int]:
        """Return the targeted modules that can be dropped, and how many of them to drop."""
        droppable_names = set(self._list_droppable(draft))
        candidates = [name for name in self.chosen(draft) if name in droppable_names]
        drop_count = len(candidates) if self.ratio is None else round(self.ratio * len(candidates))
        return candidates, drop_count

    def _list_droppable(self, draft: Draft) -> list[str]:
        if self.part != "block":
            drops_attention = self.part == "attention"
            return [
                draft.get_name(sublayer.module)
                for sublayer in get_decoder_layout(draft.model).sublayers
                if isinstance(sublayer, AttentionSublayer) == drops_attention
            ]
        if stacked_blocks := draft.module_index.stacked_blocks:
            return [name for name in stacked_blocks if name in draft.modules]
        return [
            name for name, module in draft.get_backbone_modules(nn.Module).items() if has_shortcut(module)
        ]
