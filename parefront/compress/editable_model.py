"""A copy of a model whose modules are addressed by their names in the original."""

from collections.abc import Iterable

from torch import nn

from parefront.core.errors import InputError
from parefront.models.model import Model
from parefront.models.module_index import is_conv1d
from parefront.models.patches import find_patch_bound_to
from parefront.models.tensors import create_linear
from parefront.models.workload import Workload


class EditableModel:
    """A copy that shares storage with its source. Replace its weights, and never write into them.

    Attributes:
        workload: The workload of the original.
        model: The language model or pipeline.
        modules: The modules of `model` by their names in the original, which survive the removal of blocks.
    """

    def __init__(self, workload: Workload, source: EditableModel | None = None) -> None:
        """Copy `source`, or by default the original."""
        self.workload, self.module_index = workload, workload.module_index
        source_model = source.model if source else workload.model
        self.model: Model = workload.copy_model(source_model)
        source_root, root = workload.architecture.get_root(source_model), self.root
        if source:
            copies = dict(zip(source_root.modules(), root.modules(), strict=True))
            modules = {name: copies[module] for name, module in source.modules.items() if module in copies}
            self.modules: dict[str, nn.Module] = {"": root} | modules
        else:
            self.modules = dict(root.named_modules())
        if name := find_patch_bound_to(source_root, root):
            raise InputError(
                f"{name} is compiled or patched in a way that cannot be copied, "
                "so a variant would run the source's weights. Start from the plain model."
            )
        for name, module in self.modules.items():
            if is_conv1d(module):
                weight, bias = module.get_parameter("weight"), module.get_parameter("bias")
                self.replace_module(name, create_linear(weight.T, bias))

    @property
    def root(self) -> nn.Module:
        return self.workload.architecture.get_root(self.model)

    @property
    def backbone(self) -> nn.Module:
        """The network that runs at every step: the language model or the denoiser."""
        return self.workload.architecture.get_backbone(self.model)

    def layers(self, names: Iterable[str]) -> dict[str, nn.Linear | nn.Conv2d]:
        """Return the Linear and Conv2d layers among the modules `names`."""
        modules = {name: self.modules[name] for name in names}
        return {name: module for name, module in modules.items() if isinstance(module, nn.Linear | nn.Conv2d)}

    def get_backbone_modules[T](self, module_type: type[T]) -> dict[str, T]:
        return {
            name: module
            for name, module in self.modules.items()
            if isinstance(module, module_type) and self.module_index.is_in_backbone(name)
        }

    def get_name(self, module: nn.Module) -> str:
        return next(name for name, candidate in self.modules.items() if candidate is module)

    def replace_module(self, name: str, module: nn.Module) -> None:
        parent_name, _, attribute = name.rpartition(".")
        setattr(self.modules[parent_name], attribute, module)
        self.modules[name] = module

    def remove_modules(self, names: list[str]) -> None:
        """Remove blocks or sublayers, and renumber the other blocks so that they match a KV cache."""
        architecture = self.workload.architecture
        for name in set(names) - set(self.module_index.stacked_blocks):
            self.replace_module(name, architecture.create_pruned_module(self.modules[name]))
        removed_modules = {self.modules[name] for name in names}
        for stack in architecture.get_stacks(self.model):
            remaining_indices = [index for index, block in enumerate(stack) if block not in removed_modules]
            architecture.update_config_for_kept_blocks(self.model, remaining_indices, len(stack))
            for index in reversed(range(len(stack))):
                if index not in remaining_indices:
                    del stack[index]
            _renumber_blocks(stack)
        remaining_modules = set(self.root.modules()) - removed_modules
        self.modules = {
            name: module for name, module in self.modules.items() if module in remaining_modules or not name
        }


def _renumber_blocks(stack: nn.ModuleList) -> None:
    for index, block in enumerate(stack):
        for module in block.modules():
            if isinstance(getattr(module, "layer_idx", None), int):
                vars(module)["layer_idx"] = index
