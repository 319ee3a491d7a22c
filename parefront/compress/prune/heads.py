"""The method `drop_heads`."""

from collections import Counter
from typing import ClassVar

import torch
from torch import Tensor

from parefront.compress.activations import get_input_statistics, keep_input_channels
from parefront.compress.draft import Draft
from parefront.compress.method import TargetedMethod
from parefront.compress.method_config import Phase, Ratio
from parefront.compress.no_effect import create_empty_selection_error, create_no_effect_error, describe_target
from parefront.core.errors import UnsupportedError
from parefront.models.language.generator import TextGenerator
from parefront.models.language.layout import AttentionSublayer, get_decoder_layout
from parefront.models.tensors import keep_output_channels, observe_modules
from parefront.results.specs import MethodSpec


class DropHeads(TargetedMethod):
    """Remove the attention heads that contribute least to the residual stream (after Michel et al. 2019).

    A key-value head is removed together with its query heads, and each block keeps at least one. The
    projections and the KV cache shrink, so every runtime gets faster.
    """

    method: str = "drop_heads"
    ratio: Ratio
    """The fraction of the key-value heads in the targeted blocks to remove."""

    phase = Phase.WEIGHTS
    family = "pruning"
    edits_layers = False
    example: ClassVar[MethodSpec] = {"ratio": 0.25}
    requires = TextGenerator

    def check(self, draft: Draft) -> None:
        attentions, drop_count = self._get_candidates(draft)
        head_count = sum(attention.kv_head_count for attention in attentions)
        if self.ratio and not attentions:
            raise create_no_effect_error(
                f"{describe_target(self)} covers no whole attention module", 'Use target "@attention".'
            )
        if self.ratio and not drop_count:
            raise create_empty_selection_error(self.ratio, head_count, "key-value heads")
        max_drop_count = head_count - len(attentions)
        if drop_count > max_drop_count:
            raise UnsupportedError(
                f"ratio={self.ratio:g} selects {drop_count} of {head_count} key-value heads. "
                f"Each block keeps one, so at most {max_drop_count} can be removed. Lower ratio."
            )

    def describe_targets(self, draft: Draft) -> dict[str, str]:
        attentions, drop_count = self._get_candidates(draft)
        names = [draft.get_name(attention.module) for attention in attentions]
        return dict.fromkeys(names, f"{drop_count} key-value heads are dropped from these in total")

    def apply(self, draft: Draft) -> None:
        attentions, drop_count = self._get_candidates(draft)
        if not drop_count:
            return
        importance = draft.get_or_compute("head importance", lambda: measure_head_importance(draft))
        statistics = get_input_statistics(draft)
        rankings = [importance[attention.block_index].sort() for attention in attentions]
        # Each block's most important head is not a candidate.
        candidates = sorted(
            (float(score), index) for index, ranking in enumerate(rankings) for score in ranking.values[:-1]
        )
        drop_counts = Counter(index for _, index in candidates[:drop_count])
        for index, block_drop_count in drop_counts.items():
            attention = attentions[index]
            input_mean, _ = statistics[draft.get_name(attention.output_projection)]
            _keep_heads(attention, rankings[index].indices[block_drop_count:].sort().values, input_mean)
            draft.edited.update(
                map(draft.get_name, [attention.output_projection, *attention.input_projections])
            )
        draft.workload.architecture.fit_to_weights(draft.model)

    def _get_candidates(self, draft: Draft) -> tuple[list[AttentionSublayer], int]:
        """Return the targeted attentions, and how many key-value heads to drop from them."""
        target_modules = {draft.modules[name] for name in self.chosen(draft)}
        attentions = [
            attention
            for attention in get_decoder_layout(draft.model).attentions
            if attention.module in target_modules
        ]
        return attentions, round(self.ratio * sum(attention.kv_head_count for attention in attentions))


def measure_head_importance(draft: Draft) -> dict[int, Tensor]:
    """Return, by block index, each key-value head's output norm relative to the residual stream's norm."""
    attentions = {
        str(attention.block_index): attention for attention in get_decoder_layout(draft.model).attentions
    }
    stream_norms: dict[str, Tensor] = {}
    importance: dict[int, Tensor] = {}

    def record_stream_norm(key: str, stream: Tensor, _: object) -> None:
        stream_norms[key] = stream.float().norm(dim=-1, keepdim=True)

    def accumulate_importance(key: str, inputs: Tensor, _: object) -> None:
        attention = attentions[key]
        projection = attention.output_projection
        if projection.bias is not None:  # The bias will absorb the mean.
            inputs = inputs - inputs.mean(1, keepdim=True)
        grouped_inputs = inputs.unflatten(-1, (attention.kv_head_count, -1))
        grouped_weight = projection.weight.unflatten(1, (attention.kv_head_count, -1))
        contributions = torch.einsum("btgc,ogc->btgo", grouped_inputs, grouped_weight)
        relative_norms = (contributions.float().norm(dim=-1) / stream_norms[key]).mean((0, 1))
        importance[attention.block_index] = importance.get(attention.block_index, 0) + relative_norms

    norms = [(key, attention.norm) for key, attention in attentions.items()]
    projections = [(key, attention.output_projection) for key, attention in attentions.items()]
    with observe_modules(norms, record_stream_norm), observe_modules(projections, accumulate_importance):
        draft.workload.run_calibration(draft.model)
    return importance


def _keep_heads(attention: AttentionSublayer, kv_head_indices: Tensor, input_mean: Tensor) -> None:
    """Remove the other key-value heads. `input_mean` is that of the output projection."""
    query_width = attention.head_count * attention.head_size
    kv_width = attention.kv_head_count * attention.head_size
    query_rows, kv_rows = (
        torch.arange(width, device=kv_head_indices.device)
        .view(attention.kv_head_count, -1)[kv_head_indices]
        .flatten()
        for width in (query_width, kv_width)
    )
    if len(attention.input_projections) == 3:
        rows_by_projection = [query_rows, kv_rows, kv_rows]
    else:
        rows_by_projection = [
            torch.cat([query_rows, kv_rows + query_width, kv_rows + query_width + kv_width])
        ]
    keep_input_channels(attention.output_projection, query_rows, input_mean)
    for projection, rows in zip(attention.input_projections, rows_by_projection, strict=True):
        keep_output_channels(projection, rows)
