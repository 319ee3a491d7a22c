"""The method `sparsify`."""

from typing import Literal, Self

from pydantic import model_validator
from torch import Tensor, nn

from parefront.compress.activations import get_input_energy
from parefront.compress.draft import Draft
from parefront.compress.features import SemiStructuredSparsity
from parefront.compress.method import TargetedMethod
from parefront.compress.method_config import Phase, Ratio
from parefront.compress.no_effect import create_no_effect_error, describe_target
from parefront.models.tensors import set_weight


class Sparsify(TargetedMethod):
    """Set the lowest-scoring weights of each row to zero.

    On CUDA, the 2:4 pattern runs on sparse kernels. Otherwise the zeros are stored and multiplied, so neither
    size nor latency improves.
    """

    method: str = "sparsify"
    ratio: Ratio = 0.5
    """The fraction of each row's weights to set to zero."""
    score: Literal["magnitude", "wanda"] = "magnitude"
    """A weight's magnitude (Han et al. 2015), or its product with the norm of its input (Wanda)."""
    pattern: Literal["any", "2:4"] = "any"
    """With 2:4, two of every four consecutive weights are zero."""

    phase = Phase.WEIGHTS
    family = "pruning"

    @model_validator(mode="after")
    def _validate_ratio(self) -> Self:
        if self.pattern == "2:4" and self.ratio != 0.5:
            raise ValueError(f"pattern 2:4 implies ratio=0.5, not {self.ratio:g}. Remove ratio.")
        return self

    def check(self, draft: Draft) -> None:
        if self.ratio and not self._select_layers(draft):
            raise create_no_effect_error(
                f"{describe_target(self)} covers no layer that can be pruned with ratio={self.ratio:g}, "
                f"score={self.score} and pattern={self.pattern}",
                "Change one of them, or the target.",
            )

    def describe_targets(self, draft: Draft) -> dict[str, str]:
        return dict.fromkeys(self._select_layers(draft), "partly zeroed")

    def apply(self, draft: Draft) -> None:
        layers = self._select_layers(draft)
        if not layers:
            return
        input_energy = get_input_energy(draft) if self.score == "wanda" else {}
        sparse_names = []
        for name, layer in layers.items():
            set_weight(layer, "weight", self._prune_weight(layer.weight, input_energy.get(name)))
            draft.edited.add(name)
            if self.pattern == "2:4" and draft.runtime.has_sparse_kernel(layer):
                sparse_names.append(name)
        if sparse_names:
            draft.method_state.setdefault("sparse", []).extend(sparse_names)
            draft.add_feature(SemiStructuredSparsity(tuple(sparse_names)))
        if "sparse" not in draft.method_state:
            draft.notes.append("Zeroed weights are still stored and multiplied.")

    def _prune_weight(self, weight: Tensor, input_energy: Tensor | None) -> Tensor:
        scores = weight.abs() if input_energy is None else weight.abs() * input_energy.sqrt()
        groups = scores.reshape(-1, 4) if self.pattern == "2:4" else scores.flatten(1)
        pruned_indices = groups.topk(round(self.ratio * groups.shape[1]), largest=False, sorted=False).indices
        return weight.reshape(groups.shape).scatter(1, pruned_indices, 0).reshape(weight.shape)

    def _select_layers(self, draft: Draft) -> dict[str, nn.Linear | nn.Conv2d]:
        """Return the layers to prune, and add the unsupported ones to `draft.skipped`."""
        index = draft.module_index
        excluded_names = set() if self.target else index.select_role("@head")
        candidates = draft.layers(name for name in self.chosen(draft) if name not in excluded_names)
        layers = {}
        for name, layer in candidates.items():
            width = layer.weight[0].numel()
            if self.score == "wanda" and not (isinstance(layer, nn.Linear) and index.is_in_backbone(name)):
                draft.skipped[name] = "Wanda scores the Linear layers of the language model or denoiser"
            elif self.pattern == "2:4" and width % 4:
                draft.skipped[name] = f"4 does not divide a width of {width}"
            elif round(self.ratio * width):
                layers[name] = layer
        return layers
