"""The structure that is needed to rebuild a variant's modules from its saved weights."""

from pydantic import BaseModel, Field
from torch import nn

from parefront.compress.draft import Draft, MethodState
from parefront.compress.features import KVCacheQuantization, SemiStructuredSparsity
from parefront.compress.schemes import KVCacheScheme, QuantizationScheme
from parefront.models.tensors import reshape_layer, set_weight


class Layout(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """The aliases are the keys in a saved variant."""

    dropped: list[str]
    kv_cache_scheme: KVCacheScheme | None = Field(alias="kv")
    contiguous: list[str]  # The edited layers, by their names in the variant.
    edited_shapes: dict[str, list[int]] = Field(alias="edited")
    method_state: MethodState = Field(alias="kept")
    schemes: dict[str, QuantizationScheme] = Field(alias="formats")


def record_layout(draft: Draft) -> Layout:
    """Return the layout of a draft that is ready to be loaded, and make its edited weights contiguous."""
    edited_layers = {
        name: module
        for name, module in draft.modules.items()
        if name in draft.edited and isinstance(module, nn.Linear | nn.Conv2d | nn.GroupNorm)
    }
    edited_modules = set(edited_layers.values())
    for layer in edited_modules:
        _make_contiguous(layer)
    kv_cache = draft.features.find(KVCacheQuantization)
    return Layout(
        dropped=draft.dropped,
        kv_cache_scheme=kv_cache.scheme if kv_cache else None,
        contiguous=[name for name, module in draft.root.named_modules() if module in edited_modules],
        edited_shapes={name: list(layer.weight.shape) for name, layer in edited_layers.items()},
        method_state=draft.method_state,
        schemes=draft.quantization.schemes,
    )


def restore_memory_format(draft: Draft, layout: Layout) -> None:
    """Apply `layout` to a standard model, which its library has loaded in the right shapes."""
    for layer in draft.layers(layout.contiguous).values():
        _make_contiguous(layer)


def restore_structure(draft: Draft, layout: Layout) -> None:
    """Apply `layout` to a model in the original's shape. The values of its weights are undefined."""
    if layout.dropped:
        draft.drop_modules(layout.dropped)
    for name, shape in layout.edited_shapes.items():
        layer = draft.modules[name]
        assert isinstance(layer, nn.Linear | nn.Conv2d | nn.GroupNorm)
        weight = layer.weight.new_empty(shape)
        reshape_layer(layer, weight, None if layer.bias is None else weight.new_empty(len(weight)))
    draft.workload.architecture.fit_to_weights(draft.model)
    draft.quantization.schemes = dict(layout.schemes)
    if layout.kv_cache_scheme:
        draft.add_feature(KVCacheQuantization(layout.kv_cache_scheme))
    if sparse_layers := layout.method_state.get("sparse"):
        draft.add_feature(SemiStructuredSparsity(tuple(sparse_layers)))


def _make_contiguous(layer: nn.Module) -> None:
    """The strides decide the order of sums, so a built variant and a loaded one must agree on them."""
    set_weight(layer, "weight", layer.get_parameter("weight").contiguous())
