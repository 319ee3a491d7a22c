"""What the decoder and the denoiser on ONNX Runtime have in common."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, NoReturn

from torch import nn

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.core.errors import InputError
from parefront.models.hooks import MethodCall, replace_method
from parefront.models.tensors import set_weight
from parefront.runtimes.decoding.loop import DecodeLoop
from parefront.runtimes.engine import LoadReport
from parefront.runtimes.onnx.graph_store import GraphStore


class OnnxBackbone(ABC):
    """Runs graphs in place of a backbone's forward pass.

    The model holds it, and so keeps its files. It must not hold the `CompressedModel` or its float weights.
    """

    supports_cuda: ClassVar[bool]
    decode_loop: DecodeLoop | None = None
    load_report = LoadReport()

    def __init__(self, compressed: CompressedModel, instance: EditableModel, store: GraphStore) -> None:
        """Write the graphs of `compressed` to `store`, unless it has them, and make `instance` run them."""
        self.store = store

    @staticmethod
    @abstractmethod
    def check_model(model: EditableModel) -> None:
        """Raise UnsupportedError for an architecture or a dtype that has no graph."""

    @staticmethod
    @abstractmethod
    def has_unsupported_code(module: nn.Module, is_backbone: bool) -> bool:
        """Return whether the graph would ignore or repeat code attached to a `module` of the original."""

    @staticmethod
    @abstractmethod
    def select_unsupported_patches(model: EditableModel, patched_names: set[str]) -> set[str]:
        """Return the modules among `patched_names` whose new code the graph would ignore or repeat."""

    @abstractmethod
    def write_usage(self, directory: Path) -> str:
        """Return code that runs the graphs without Parefront. It may add files to `directory`."""


def replace_backbone(backbone: nn.Module, forward: MethodCall) -> None:
    """Replace the forward pass and release the weights. The class and config stay: callers inspect them."""
    for module in backbone.modules():
        for name, weight in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            set_weight(module, name, weight.new_empty(0))
    replace_method(backbone, "forward", forward)
    replace_method(backbone, "save_pretrained", _reject_saving)


def _reject_saving(*_args: object, **_kwargs: object) -> NoReturn:
    raise InputError("These weights are in ONNX Runtime. Save them with `--save`, or run_recipe(save=...).")
