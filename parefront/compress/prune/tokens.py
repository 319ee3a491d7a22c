"""The method `merge_tokens`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from parefront.compress.draft import Draft
from parefront.compress.features import TokenMerging
from parefront.compress.method import TargetedMethod
from parefront.compress.method_config import Phase
from parefront.compress.no_effect import create_no_effect_error, describe_target
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.hooks import HookOrder, add_hook
from parefront.results.specs import MethodSpec

_DESTINATION_STRIDE = 5  # Other tokens merge into every fifth. On an image's grid these lie along diagonals.
_STANDARD_PROCESSORS = ("AttnProcessor", "AttnProcessor2_0")


class MergeTokens(TargetedMethod):
    """Average similar tokens before a layer, and copy its output back to them (ToMe, Bolya and Hoffman 2023).

    It applies to self-attention without position embeddings or text tokens, and otherwise to feed-forward
    layers. It is effective at high resolutions, where attention dominates the compute.
    """

    method: str = "merge_tokens"
    ratio: Annotated[float, Field(ge=0, le=0.75)]
    """The fraction of tokens that merging removes."""

    phase = Phase.WEIGHTS
    family = "pruning"
    edits_layers = False
    example: ClassVar[MethodSpec] = {"ratio": 0.25}
    requires = Denoiser
    is_replayed = True

    @property
    def percentage(self) -> int:
        return round(100 * self.ratio)

    def check(self, draft: Draft) -> None:
        if self.percentage:
            draft.check_feature(TokenMerging)
        if not self._list_layers(draft):
            raise create_no_effect_error(
                f"{describe_target(self)} covers no self-attention or feed-forward layer",
                "Target such a layer that exists after pruning.",
            )

    def describe_targets(self, draft: Draft) -> dict[str, str]:
        return dict.fromkeys(self._list_layers(draft), "runs on fewer tokens")

    def apply(self, draft: Draft) -> None:
        if self.percentage:
            percentages = dict.fromkeys(self._list_layers(draft), self.percentage)
            _attach_token_merging(draft, percentages)
            draft.method_state.setdefault("merged", []).append(percentages)

    def restore(self, draft: Draft) -> None:
        if self.percentage:
            restored_count = sum(isinstance(feature, TokenMerging) for feature in draft.features)
            _attach_token_merging(draft, draft.method_state["merged"][restored_count])

    def _list_layers(self, draft: Draft) -> list[str]:
        modules = {
            name: draft.modules[name]
            for name in self.chosen(draft)
            if draft.module_index.is_in_backbone(name)
        }
        attention_names = [name for name, module in modules.items() if _is_standard_self_attention(module)]
        mlp_names = [
            name
            for name, module in modules.items()
            if type(module).__name__ == "FeedForward" and "context" not in name
        ]
        if self.target:
            return attention_names + mlp_names
        return attention_names or mlp_names


def _attach_token_merging(draft: Draft, percentages: dict[str, int]) -> None:
    draft.add_feature(TokenMerging())
    for name, percentage in percentages.items():
        if name in draft.modules:  # In a saved variant, a later method may have removed it.
            layer = draft.modules[name]
            add_hook(
                layer, "forward", partial(_run_on_merged_tokens, layer, percentage), HookOrder.TOKEN_MERGING
            )
            draft.edited.add(name)


def _is_standard_self_attention(module: nn.Module) -> bool:
    has_standard_processor = type(getattr(module, "processor", None)).__name__ in _STANDARD_PROCESSORS
    return has_standard_processor and not module.is_cross_attention and module.spatial_norm is None


def _run_on_merged_tokens(
    layer: nn.Module,
    percentage: int,
    call_next: Callable[..., Tensor],
    inputs: Tensor,
    /,
    *args: object,
    **kwargs: object,
) -> Tensor:
    if kwargs.get("attention_mask") is not None:  # A mask has a column for every unmerged token.
        return call_next(inputs, *args, **kwargs)
    is_feature_map = inputs.ndim == 4
    tokens = inputs.flatten(2).mT if is_feature_map else inputs
    batch_size, token_count, width = tokens.shape
    merged_count = token_count - token_count * percentage // 100
    indices = _match_tokens(tokens, merged_count)[..., None]
    sums = tokens.new_zeros(batch_size, merged_count, width).scatter_add(1, indices.expand_as(tokens), tokens)
    counts = sums.new_zeros(batch_size, merged_count, 1).scatter_add(
        1, indices, torch.ones_like(tokens[..., :1])
    )
    merged_tokens = sums / counts

    output = call_next(merged_tokens, *args, **kwargs)
    # A layer with a residual connection must add each token's input, not the merged one.
    residual_scale = getattr(layer, "residual_connection", 0) / getattr(layer, "rescale_output_factor", 1)
    if residual_scale:
        output = output - residual_scale * merged_tokens
    output = output.gather(1, indices.expand(-1, -1, output.shape[2]))
    if residual_scale:
        output = output + residual_scale * tokens
    return output.mT.reshape(inputs.shape) if is_feature_map else output


def _match_tokens(tokens: Tensor, merged_count: int) -> Tensor:
    """Return each token's index among the merged ones. Those most similar to a destination merge into it."""
    directions = nn.functional.normalize(tokens, dim=-1)
    positions = torch.arange(tokens.shape[1], device=tokens.device)
    similarities, destinations = (directions @ directions[:, ::_DESTINATION_STRIDE].mT).max(-1)
    # -2 is below every cosine similarity, so the destinations always remain.
    similarities = similarities.masked_fill(positions % _DESTINATION_STRIDE == 0, -2)
    remaining_positions = similarities.topk(merged_count, largest=False).indices
    new_indices = positions[:merged_count].expand_as(remaining_positions)
    indices = torch.full_like(destinations, -1).scatter(1, remaining_positions, new_indices)
    return indices.where(indices >= 0, indices.gather(1, destinations * _DESTINATION_STRIDE))
