"""The default search space of a diffusion pipeline."""

from parefront.models.search_space import SearchSpaceBuilder, StartPoint
from parefront.results.conditions import Conditions
from parefront.results.specs import MethodSpec, RecipeSpec

_START_STEPS_AND_STRENGTHS = ((7, 0.93), (5, 0.93), (9, 0.85), (6, 0.85), (4, 0.93), (12, 0.7))


def add_default_methods(
    builder: SearchSpaceBuilder, conditions: Conditions, preset: RecipeSpec
) -> list[StartPoint]:
    """Add the supported methods of all four families to `builder`, and return the points to try first.

    Of the int8 `preset`, a pipeline uses only the runtime, which `builder` already has.
    """
    assert conditions.steps is not None
    min_steps, max_steps = _get_step_range(conditions.steps)
    steps = {"range": [min_steps, max_steps], "log": True}
    last_call_at = {"choice": [0.92, 0.96, 0.84]}
    sampler_switch = builder.add_optional_method(
        {"method": "sampler", "solver": "fitted", "steps": steps, "last_call_at": last_call_at, "tries": 1}
    )
    if not sampler_switch:
        sampler_switch = builder.add_optional_method({"method": "sampler", "steps": steps})
    builder.add_optional_method({"method": "guidance", "window": {"choice": [[0, 0.7], [0, 0.4]]}})
    builder.add_optional_method({"method": "cache", "interval": {"range": [2, 4]}})

    is_unet = builder.supports_method({"method": "narrow_resnets", "ratio": 0.25})
    int8: MethodSpec = {"method": "quantize", "weights": "int8"}
    linear_int8_switch = None
    if is_unet and builder.runtime == "onnx":
        linear_int8_switch = builder.add_optional_method(int8 | {"exclude": "@conv", "group_size": 64})
        builder.add_optional_method(int8 | {"target": "@conv", "per": "module"}, requires=linear_int8_switch)
    else:
        builder.add_optional_method(int8 | {"per": "block"})

    # On ONNX Runtime each shape needs an export of its own, so these ratios have few values.
    narrowing_method = "narrow_resnets" if is_unet else "narrow_mlp"
    builder.add_optional_method({"method": narrowing_method, "ratio": {"choice": [0.125, 0.25]}})
    builder.add_optional_method({"method": "drop_blocks", "ratio": {"choice": [0.1, 0.2]}})

    start_points = []
    for step_count, strength in _START_STEPS_AND_STRENGTHS:
        point = builder.create_start_point(sampler_switch, linear_int8_switch, strength=strength)
        if sampler_switch:
            point[f"{sampler_switch}.steps"] = min(max(step_count, min_steps), max_steps)
        start_points.append(point)
    return start_points


def _get_step_range(original_steps: int) -> tuple[int, int]:
    """Return the minimum and the maximum number of denoising steps to search."""
    min_steps = max(1, min(3, original_steps // 4))
    max_steps = max(1, min(original_steps, max(original_steps // 2, 8), 20))
    return min_steps, max_steps
