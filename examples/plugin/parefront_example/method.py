"""A method: `{method: clip_weights, deviations: 3}` in a recipe."""

from torch import nn

from parefront.compress import Draft, Phase, TargetedMethod


class ClipWeights(TargetedMethod):
    """Clip the outliers of each weight matrix, so that quantization needs a smaller range."""

    deviations: float = 2
    """The bound, in standard deviations of the matrix."""

    phase = Phase.WEIGHTS
    family = "quantization"

    def apply(self, draft: Draft) -> None:
        for name, layer in draft.layers(self.chosen(draft)).items():
            bound = self.deviations * layer.weight.std()
            layer.weight = nn.Parameter(layer.weight.clamp(-bound, bound), requires_grad=False)
            draft.edited.add(name)
