"""The default search spaces of the two workloads, with a predicate in place of a model."""

from parefront.core.errors import UnsupportedError
from parefront.models.diffusion import search_space as diffusion_space
from parefront.models.language import search_space as language_space
from parefront.models.search_space import SearchSpaceBuilder
from parefront.results.conditions import Conditions
from parefront.search.space import SearchSpace
from parefront.search.start_points import parse_start_entry

INT8_PRESET = {"runtime": "onnx", "apply": [{"method": "smooth"}, {"method": "quantize", "weights": "int8"}]}


def build_default_space(module, unsupported_methods, **conditions):
    def check_recipe(recipe):
        if recipe["apply"][0]["method"] in unsupported_methods:
            raise UnsupportedError("unsupported")

    builder = SearchSpaceBuilder("onnx", check_recipe)
    start_points = module.add_default_methods(builder, Conditions(**conditions), INT8_PRESET)
    return builder.to_template(), start_points


def test_the_language_space_omits_unsupported_methods_and_smooths_only_with_int8():
    template, start_points = build_default_space(
        language_space, {"drop_heads", "narrow_mlp", "reuse_prefix"}, dtype="float32", batch_size=1
    )
    int4 = {"method": "quantize", "per": "block", "weights": "int4", "optional": True}
    assert template["apply"] == [
        {"method": "quantize", "weights": "int8", "optional": True},
        {"method": "smooth", "when": {"0.quantize": True}},
        int4 | {"target": "@attention", "when": {"0.quantize": True}},
        int4 | {"target": "@mlp", "when": {"0.quantize": True}},
        {"method": "drop_blocks", "ratio": {"range": [0.03, 0.2]}, "optional": True},
        {"method": "speculate", "tokens": {"choice": [6, 2]}, "optional": True},
    ]
    assert start_points[1] == {"0.quantize": True, "4.drop_blocks": False, "5.speculate": True, "strength": 0}


def test_the_start_points_of_a_pipeline_without_a_supported_sampler_are_valid():
    template, start_points = build_default_space(diffusion_space, {"sampler"}, steps=20)
    space = SearchSpace(template, lambda *_: ["conv_in"])
    points = [parse_start_entry(space, entry) for entry in start_points]
    assert [point["2.quantize"] for point in points] == [True] * 6
