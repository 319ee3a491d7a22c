"""The interface of a compression method."""

from typing import ClassVar

from torch import nn

from parefront.compress.draft import Draft
from parefront.compress.method_config import MethodConfig
from parefront.core.schema import OneOrMore
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.language.generator import TextGenerator
from parefront.models.workload import Workload


class Method(MethodConfig):
    """Edits a `Draft`. A subclass sets `phase` and `family`, and implements `apply`."""

    requires: ClassVar[type[TextGenerator | Denoiser] | None] = None  # A capability of the workload.

    def describe_targets(self, draft: Draft) -> dict[str, str]:
        """Return the modules of `draft` that this method may change, each with the effect."""
        return {}

    def get_unsupported_parameters(self, draft: Draft) -> dict[str, str]:
        """Return the weights that this method targets but cannot change, each with the reason."""
        return {}

    def check(self, draft: Draft) -> None:
        """Raise UnsupportedError if this method cannot be applied. All checks run before any `apply`."""

    def check_measurable(self, workload: Workload) -> None:
        """Raise UnsupportedError if a measurement of `workload` could not show this method's effect."""

    def apply(self, draft: Draft) -> None:
        """Edit `draft`."""
        raise NotImplementedError

    def verify(self, draft: Draft) -> None:
        """Raise UnsupportedError if this method has no effect on the finished variant."""

    def restore(self, draft: Draft) -> None:
        """Restore in a saved variant what its files do not hold."""
        if self.is_replayed:
            self.apply(draft)


class TargetedMethod(Method):
    """Acts on the modules that match `target` and `within`, but not `exclude`."""

    target: OneOrMore[str] = ()
    """Globs over module names, or roles such as "@mlp"."""
    within: OneOrMore[str] = ()
    exclude: OneOrMore[str] = ()

    edits_layers: ClassVar[bool] = True  # False if it acts on whole blocks, whatever they contain.

    def check(self, draft: Draft) -> None:
        self.chosen(draft)

    def describe_targets(self, draft: Draft) -> dict[str, str]:
        return dict.fromkeys(draft.layers(self.chosen(draft)), "may change")

    def get_unsupported_parameters(self, draft: Draft) -> dict[str, str]:
        """Return weights such as fused experts, a router or a Conv3d, each with the reason."""
        if not self.edits_layers:
            return {}
        reasons = {}
        for name in self.chosen(draft):
            module = draft.modules[name]
            if name in draft.edited or isinstance(module, nn.Linear | nn.Conv2d | nn.Embedding):
                continue
            for key, weight in module.named_parameters(recurse=False):
                if weight.squeeze().ndim >= 2:
                    reasons[f"{name}.{key}".removesuffix(".weight").lstrip(".")] = (
                        f"{self.method} handles Linear and Conv2d layers, "
                        f"and this weight is in {type(module).__name__}"
                    )
        return reasons

    def chosen(self, draft: Draft) -> list[str]:
        """Return the names of the targeted modules. With no `target`, those of the whole backbone."""
        index = draft.module_index
        if self.target:
            names = index.select(self.target, "target")
        else:
            names = set(filter(index.is_in_backbone, index.modules))
        if self.within:
            names &= index.select(self.within, "within")
        names -= index.select(self.exclude, "exclude")
        return [name for name in draft.modules if name in names]
