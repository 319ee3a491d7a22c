import pytest
from helpers import INT8, build

from parefront import InputError
from parefront.recipes.recipe import resolve_recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("runtim: onnx", 'unknown key "runtim". Nearest: "runtime"'),
        ("runtime: onx", 'Nearest: "onnx"'),
        ("apply: [{method: quantise}]", r'apply\[0\]: unknown method "quantise". Nearest: "quantize"'),
        ("apply: [{method: quantize, wieghts: int8}]", 'Nearest: "weights"'),
        ("apply: [{method: quantize, weights: in8}]", 'Nearest: "int8"'),
        ("apply: [{method: quantize, target: '@mpl'}]", 'Nearest: "@mlp"'),
        ("apply: [{method: quantize, target: @mlp}]", "in quotes"),
        ("apply: [{method: sparsify, ratio: 50}]", "less than 1"),
        ("runtime: onnx\nruntime: eager", "given twice"),
        ("", "is empty"),
    ],
)
def test_recipe_errors_are_reported_before_a_model_loads(tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        resolve_recipe(tmp_path / "recipe.yaml")


def test_a_mistyped_preset_gets_a_suggestion():
    with pytest.raises(InputError, match='Nearest: "int8"'):
        resolve_recipe("int-8")


def test_a_recipe_round_trips_through_yaml(tmp_path):
    recipe = resolve_recipe(
        {"runtime": "onnx", "apply": [INT8 | {"target": "@mlp", "exclude": ["*.0.*", "x"]}]}
    ).recipes[0]
    (tmp_path / "again.yaml").write_text(recipe.to_yaml())
    assert resolve_recipe(tmp_path / "again.yaml").recipes == [recipe]


@pytest.mark.parametrize(
    ("name", "methods"),
    [
        ("llama", [INT8 | {"target": "model.norm"}]),
        ("llama", [{"method": "drop_blocks", "ratio": 0.01}]),
        ("llama", [{"method": "narrow_mlp", "ratio": 0.01}]),
        ("unconditional", [{"method": "cache", "interval": 2}, {"method": "sampler", "steps": 1}]),
    ],
)
def test_a_method_that_changes_nothing_is_an_error(name, methods):
    with pytest.raises(InputError, match="would change nothing"):
        build(name, *methods)
