"""The default search space of a language model."""

from parefront.models.search_space import SearchSpaceBuilder, StartPoint
from parefront.results.conditions import Conditions
from parefront.results.specs import RecipeSpec

_MIN_PRUNING_RATIO = 0.03
_MAX_PRUNING_RATIOS = {"drop_heads": 0.3, "narrow_mlp": 0.3, "drop_blocks": 0.2}


def add_default_methods(
    builder: SearchSpaceBuilder, conditions: Conditions, preset: RecipeSpec
) -> list[StartPoint]:
    """Add the supported methods of all four families to `builder`, and return the points to try first.

    `preset` is the recipe that the int8 preset resolves to for this model and device.
    """
    *smoothing_entries, quantization_entry = preset["apply"]
    int8_switch = builder.add_optional_method(quantization_entry)
    if int8_switch:
        for entry in smoothing_entries:
            builder.add_dependent_method(entry, requires=int8_switch)
    for role in ("@attention", "@mlp"):
        builder.add_optional_method(
            {"method": "quantize", "target": role, "per": "block", "weights": "int4"}, requires=int8_switch
        )
    for method_name, max_ratio in _MAX_PRUNING_RATIOS.items():
        ratio = {"range": [_MIN_PRUNING_RATIO, max_ratio]}
        builder.add_optional_method({"method": method_name, "ratio": ratio})
    if conditions.dtype != "float32":  # As on a GPU, which has kernels for these methods.
        builder.add_optional_method(
            {"method": "sparsify", "target": "@mlp", "score": "wanda", "pattern": "2:4"}
        )
        builder.add_optional_method({"method": "quantize", "weights": "float8", "activations": "float8"})
    speculation_switch = None
    if conditions.batch_size == 1:
        speculation_switch = builder.add_optional_method(
            {"method": "speculate", "tokens": {"choice": [6, 2]}}
        )
    else:
        builder.unsupported_methods["speculate"] = "speculate: it acts at batch size 1 only."
    prefix_switch = builder.add_optional_method({"method": "reuse_prefix"})

    switches = (int8_switch, speculation_switch, prefix_switch)
    return [
        builder.create_start_point(int8_switch),
        builder.create_start_point(*switches),
        builder.create_start_point(),
        builder.create_start_point(*switches, strength=0.3),
        builder.create_start_point(*switches, strength=1),
    ]
