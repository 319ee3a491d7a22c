"""The search space, the knapsack over its groups, and its sweeps."""

import pytest

from parefront import InputError
from parefront.results.records import SensitivityEffect
from parefront.search.knapsack import Knapsack, create_probes
from parefront.search.space import SearchSpace
from parefront.search.sweeps import create_sweeps

QUANTIZE_PER_BLOCK = {"method": "quantize", "per": "block", "weights": {"choice": ["none", "int8", "int4"]}}


def create_space(*entries, **top_level):
    return SearchSpace({**top_level, "apply": list(entries)}, lambda *_: ["h.0", "h.1", "h.2"])


def build_entries(space, point):
    return space.build_recipe(point).to_spec()["apply"]


def test_groups_with_equal_values_share_an_entry():
    point = {
        f"0.quantize.h.{index}.weights": weights for index, weights in enumerate(["int8", "none", "int8"])
    }
    assert build_entries(create_space(QUANTIZE_PER_BLOCK), point) == [
        {"method": "quantize", "within": ["h.0", "h.2"], "weights": "int8"}
    ]


def test_a_value_or_an_entry_can_depend_on_another_hyperparameter():
    space = create_space(
        {
            "method": "quantize",
            "weights": {"choice": ["int8", "int4"]},
            "optional": True,
            "group_size": {"choice": [16, 64], "when": {"weights": "int4"}},
        },
        {"method": "speculate", "when": {"runtime": "onnx"}},
        runtime={"choice": ["eager", "onnx"]},
    )
    default_point = space.get_default_point()
    assert "0.quantize.group_size" not in space.get_active_values(default_point)
    assert build_entries(space, default_point) == [{"method": "quantize", "weights": "int8"}]
    assert build_entries(space, default_point | {"runtime": "onnx", "0.quantize.weights": "int4"}) == [
        {"method": "quantize", "weights": "int4", "group_size": 16},
        {"method": "speculate"},
    ]


def test_a_space_with_too_many_hyperparameters_is_rejected():
    groups = [str(index) for index in range(20_001)]
    with pytest.raises(InputError, match="over 20,000 hyperparameters"):
        SearchSpace({"apply": [QUANTIZE_PER_BLOCK]}, lambda *_: groups)


def test_a_float_range_with_whole_bounds_is_not_an_integer_range():
    space = create_space({"method": "cache", "threshold": {"range": [0.0, 1.0]}})
    assert space.hyperparameters["0.cache.threshold"].interpolate_value(0.3) == 0.3


def test_the_knapsack_takes_the_lowest_loss_per_gain_first():
    space = create_space(QUANTIZE_PER_BLOCK)
    losses = {"int8": [1000, 1, 3], "int4": [50_000, 50, 150]}
    latency_savings = {"int8": 0.2, "int4": 0.3}
    effects = [
        SensitivityEffect(
            option=probe.option,
            group=group,
            loss=loss,
            latency_saving=latency_savings[probe.option["weights"]],
            saved_mb=0,
        )
        for probe in create_probes(space)
        for group, loss in zip(probe.groups, losses[probe.option["weights"]], strict=True)
    ]
    front = Knapsack(space, effects, gain_is_size=False).compute_greedy_front()
    assert [" ".join(point.values()) for point in front[:5]] == [
        "none none none",
        "none int8 none",
        "none int8 int8",
        "none int4 int8",
        "none int4 int4",
    ]


def test_every_family_is_swept_alone():
    space = create_space(
        {"method": "sampler", "steps": {"range": [4, 24]}, "optional": True},
        {"method": "cache", "interval": 2, "optional": True},
        QUANTIZE_PER_BLOCK,
    )
    method_names = {
        family: [[entry["method"] for entry in build_entries(space, point)] for point in points]
        for family, points in create_sweeps(space, space.get_default_point()).items()
    }
    assert method_names == {
        "steps": [["sampler"]] * 2,
        "caching": [["cache"]],
        "quantization": [["quantize"]] * 2,
    }


def test_a_sweep_meets_a_condition_on_a_list_value():
    space = create_space(
        {"method": "guidance", "window": {"choice": [[0, 0.7], [0, 0.4]]}},
        {"method": "sampler", "steps": 4, "when": {"0.guidance.window": [[0, 0.4]]}},
    )
    points = create_sweeps(space, space.get_default_point())["steps"]
    assert {point["0.guidance.window"] for point in points} == {"[0, 0.7]", "[0, 0.4]"}


def test_a_narrow_range_and_a_single_setting_per_group_still_have_two_strengths():
    space = create_space(
        {"method": "cache", "interval": {"range": [2, 4]}, "optional": True},
        {"method": "quantize", "per": "block", "weights": "int8", "optional": True},
    )
    sweeps = create_sweeps(space, space.get_default_point())
    assert [point["0.cache.interval"] for point in sweeps["caching"]] == [3, 2]
    assert [len(build_entries(space, point)[0]["within"]) for point in sweeps["quantization"]] == [3, 2]
