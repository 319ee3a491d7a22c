"""Define a custom method, which recipes and studies can then use like a built-in one."""

import sys

import torch

import parefront
from parefront.compress import Draft, Phase, TargetedMethod, register


@register
class LowRank(TargetedMethod):
    """Keep the largest `fraction` of the singular values of each weight matrix."""

    fraction: float = 0.9

    phase = Phase.WEIGHTS
    family = "pruning"

    def apply(self, draft: Draft) -> None:
        for name, layer in draft.layers(self.chosen(draft)).items():
            left, singular_values, right = torch.linalg.svd(layer.weight.float(), full_matrices=False)
            rank = round(self.fraction * len(singular_values))
            singular_values[rank:] = 0
            approximation = left * singular_values @ right
            layer.weight = torch.nn.Parameter(approximation.to(layer.weight), requires_grad=False)
            draft.edited.add(name)


model = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
print(parefront.run_recipe(model, LowRank(target="@attention"), save="low-rank", samples=8, max_timing="1s"))
