"""The module structure of a causal language model."""

from typing import TYPE_CHECKING

from torch import nn

from parefront.models.architecture import Architecture
from parefront.models.language.layout import PrunedSublayer, fit_attention_to_weights

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class DecoderArchitecture(Architecture):
    """Applies to every decoder, including those that are not in the table of families."""

    independent_axes = 2
    can_drop_blocks_in_config = True

    def get_root(self, model: PreTrainedModel) -> nn.Module:
        root: nn.Module = model
        return root

    def get_backbone(self, model: PreTrainedModel) -> nn.Module:
        return self.get_root(model)

    def get_stacks(self, model: PreTrainedModel) -> list[nn.ModuleList]:
        """Return the largest list of `num_hidden_layers` modules, if there is one."""
        depth = getattr(model.config.get_text_config(), "num_hidden_layers", None)
        candidates = [
            module for module in model.modules() if isinstance(module, nn.ModuleList) and len(module) == depth
        ]
        candidates.sort(key=lambda stack: sum(weight.numel() for weight in stack.parameters()))
        return candidates[-1:]

    def create_pruned_module(self, module: nn.Module) -> nn.Module:
        return PrunedSublayer(getattr(module, "layer_idx", None))

    def update_config_for_kept_blocks(
        self, model: PreTrainedModel, kept_indices: list[int], depth: int
    ) -> None:
        config = model.config.get_text_config()
        for key, value in vars(config).items():
            has_value_per_block = "layer" in key and isinstance(value, list) and len(value) == depth
            if has_value_per_block:
                setattr(config, key, [value[index] for index in kept_indices])
        config.num_hidden_layers = len(kept_indices)

    def update_weight_tying(self, model: PreTrainedModel) -> None:
        """Other tools call `tie_weights`, which would replace a compressed head with the embedding."""
        head = model.get_output_embeddings()
        if head is not None and head.weight is not model.get_input_embeddings().weight:
            model.config.tie_word_embeddings = False
            model.config.get_text_config().tie_word_embeddings = False

    def fit_to_weights(self, model: PreTrainedModel) -> None:
        fit_attention_to_weights(model)

    def has_role(self, model: PreTrainedModel, name: str, module: nn.Module, role: str) -> bool:
        if role == "@embedding":
            return module is model.get_input_embeddings()
        if role == "@head":
            return module is model.get_output_embeddings()
        return super().has_role(model, name, module, role)

    def _is_in_backbone(self, name: str) -> bool:
        return True
