"""Summarizing what a recipe changed, for the report."""

from torch import nn

from parefront.compress.draft import Draft
from parefront.results.changes import Changes


def summarize_changes(draft: Draft) -> Changes:
    originals, schemes = draft.module_index.modules, draft.quantization.schemes
    changed_names = {*draft.dropped, *draft.edited, *schemes}
    changed_modules = [name for name in originals if name in changed_names]
    changed_weights = {weight for name in changed_modules for weight in originals[name].parameters()}
    parameter_count = sum(weight.numel() for weight in originals[""].parameters())
    return Changes(
        changed_modules=changed_modules,
        parameter_share=sum(weight.numel() for weight in changed_weights) / parameter_count,
        precision={name: scheme.weights for name, scheme in schemes.items()},
        left_in_float=_list_float_layers(draft) if schemes else [],
        dropped=draft.dropped,
        families=list(dict.fromkeys(method.family for method in draft.methods)),
        skipped=draft.skipped,
    )


def _list_float_layers(draft: Draft) -> list[str]:
    return [
        name
        for name, module in draft.get_backbone_modules(nn.Module).items()
        if name not in draft.quantization.schemes and _has_float_matrix(draft, name, module)
    ]


def _has_float_matrix(draft: Draft, name: str, module: nn.Module) -> bool:
    if isinstance(module, nn.Embedding) and name in draft.edited and not draft.runtime.keeps_torch_weights:
        return False  # It shares the quantized head's values.
    original = draft.module_index.modules.get(name, module)
    return any(weight.squeeze().ndim >= 2 for weight in original.parameters(recurse=False))
