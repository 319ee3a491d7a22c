"""The module structure of a model: its backbone, blocks and roles."""

import copy
import re
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import nn

from parefront.core.private_api import clear_compiled_forward
from parefront.models.model import Model

_ATTENTION_NAME = re.compile(r"(\w*_)?(attn|attention)\d*")
_MLP_NAME = re.compile(r"mlp|ffn?|ff_context|feed_forward|fc[12]|proj_mlp")
_TEXT_ENCODER_NAME = re.compile(r"text_encoder(_\d)?")


class Architecture(ABC):
    """Locates and edits the parts of the original model, or of any copy of it."""

    # The number of leading axes of a hidden state along which errors are independent, and add as squares.
    independent_axes: ClassVar[int]
    # Whether the model's own config can describe it after blocks are dropped.
    can_drop_blocks_in_config: ClassVar[bool]

    @abstractmethod
    def get_root(self, model: Model) -> nn.Module:
        """Return one module that contains all weights of `model`. Module names are relative to it."""

    @abstractmethod
    def get_backbone(self, model: Model) -> nn.Module:
        """Return the network that runs at every step: the language model, or the denoiser."""

    @abstractmethod
    def get_stacks(self, model: Model) -> list[nn.ModuleList]:
        """Return the backbone's lists of transformer blocks, in execution order."""

    @abstractmethod
    def create_pruned_module(self, module: nn.Module) -> nn.Module:
        """Return the replacement for `module`, a pruned part of a block."""

    def update_config_for_kept_blocks(  # noqa: B027
        self, model: Model, kept_indices: list[int], depth: int
    ) -> None:
        """Update the config of `model`, whose stack of `depth` blocks keeps only `kept_indices`."""

    def update_weight_tying(self, model: Model) -> None:  # noqa: B027
        """Record in the config of `model` that its head no longer shares the embedding's weight, if so."""

    def fit_to_weights(self, model: Model) -> None:  # noqa: B027
        """Update the module attributes that depend on weight shapes, after pruning has changed those."""

    def has_role(self, model: Model, name: str, module: nn.Module, role: str) -> bool:
        """Return whether `module`, named `name` in `model`, has `role`, such as "@mlp".

        Subclasses add the roles that depend on the task: "@head", "@embedding" and "@denoiser".
        """
        if role == "@text_encoder":
            return _TEXT_ENCODER_NAME.fullmatch(name) is not None
        if role == "@vae":
            return name in ("vae", "vqvae")
        if not self._is_in_backbone(name):
            return False
        attribute_name = name.rpartition(".")[2]
        if role == "@conv":
            return isinstance(module, nn.Conv2d)
        if role == "@mlp":
            return _MLP_NAME.fullmatch(attribute_name) is not None
        if role == "@attention":
            has_attention_class = type(module).__name__.endswith("Attention")
            return has_attention_class or _ATTENTION_NAME.fullmatch(attribute_name) is not None
        return False

    @abstractmethod
    def _is_in_backbone(self, name: str) -> bool: ...

    def get_device(self, model: Model) -> torch.device:
        return next(self.get_backbone(model).parameters()).device

    def copy_model(self, model: Model) -> Model:
        """Return a copy whose weights share storage with `model`. Replace them; never write into them."""
        shared_weights = {
            id(weight): nn.Parameter(weight.data, requires_grad=False)
            for weight in self.get_root(model).parameters()
        }
        model_copy = copy.deepcopy(model, shared_weights)
        clear_compiled_forward(model_copy)
        self.get_root(model_copy).eval()
        return model_copy
