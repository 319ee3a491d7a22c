"""A user's method takes effect or is rejected, and never reaches the original or a stale cache entry."""

import pytest
import tiny
import torch
from helpers import INT8, SHORT_OPTIONS, TOKEN_IDS, create_recipe, get_values, measure

import parefront
from parefront import InputError, Recipe
from parefront.compress import METHODS, Method, Phase, Quantize, TargetedMethod
from parefront.models.config import WorkloadConfig
from parefront.models.loading import open_workload
from parefront.recipes.build import build_variant
from parefront.recipes.checkpoint.saving import save_variant
from parefront.recipes.recipe import resolve_recipe


def create_method(edit_layer, method_phase=Phase.WEIGHTS):
    class EditLayers(TargetedMethod):
        phase = method_phase
        family = "pruning"

        def apply(self, draft):
            for layer in draft.layers(self.chosen(draft)).values():
                edit_layer(layer)

    return EditLayers


def create_weight_scaling(factor):
    return create_method(lambda layer: setattr(layer, "weight", torch.nn.Parameter(layer.weight * factor)))


def create_output_scaling(factor, phase=Phase.WEIGHTS):
    def register_scaling_hook(layer):
        layer.register_forward_hook(lambda module, args, output: output * factor)

    return create_method(register_scaling_hook, phase)


def double_weight_inplace(layer):
    layer.weight.data.mul_(2)


@pytest.mark.parametrize("create_scaling", [create_weight_scaling, create_output_scaling])
def test_edited_method_does_not_reuse_cached_calibration(create_evaluator, tmp_path, create_scaling):
    def measure_kl(factor):
        methods = [
            create_scaling(factor)(target="@mlp"),
            Quantize(target="@mlp", weights="int4", rounding="gptq"),
        ]
        _, record = measure(
            create_evaluator(tiny.create_language_model()), Recipe(apply=methods), timing="none"
        )
        return get_values(record)["kl"]

    expected = measure_kl(2)
    (tmp_path / "cache").rename(tmp_path / "first-cache")
    assert measure_kl(1.01) < expected == measure_kl(2)


@pytest.mark.parametrize("phase", [Phase.WEIGHTS, Phase.FORMAT, Phase.CONTROL])
@pytest.mark.parametrize(("family", "layer_count"), [("llama", 9), ("gpt2", 6)])
def test_inplace_edit_changes_only_variant(phase, family, layer_count):
    model = tiny.create_language_model(family)
    workload = open_workload(model, WorkloadConfig(), tiny.get_tokenizer())
    method = create_method(double_weight_inplace, phase)(target="@mlp")
    variant = build_variant(workload, resolve_recipe(method))
    assert model(TOKEN_IDS).logits.equal(tiny.create_language_model(family)(TOKEN_IDS).logits)
    assert not variant.model(TOKEN_IDS).logits.equal(model(TOKEN_IDS).logits)
    assert len(variant.changes.changed_modules) == layer_count


def test_closure_over_forward_composes_with_later_quantization():
    def wrap_forward(layer):
        forward = layer.forward
        layer.forward = lambda inputs: forward(inputs) * 2

    def compute_layer_output(*methods):
        model = parefront.apply_recipe(tiny.create_language_model(), Recipe(apply=methods))
        return model.model.layers[0].mlp.up_proj(inputs)

    original_layer = tiny.create_language_model().model.layers[0].mlp.up_proj
    inputs = torch.randn(2, original_layer.in_features)
    quantize = Quantize(target="@mlp", weights="int4")
    quantized_output = compute_layer_output(quantize)
    actual = compute_layer_output(create_method(wrap_forward)(target="@mlp"), quantize)
    assert actual.equal(2 * quantized_output)
    assert not torch.allclose(actual, 2 * original_layer(inputs), atol=1e-3)


@pytest.mark.parametrize(
    "method_class",
    [
        create_output_scaling(2),
        create_output_scaling(2, Phase.CONTROL),
        create_method(lambda layer: setattr(layer, "forward", torch.tanh)),
        create_method(double_weight_inplace, Phase.CONTROL),
    ],
    ids=["hook", "hook-after-loading", "forward", "weights-after-loading"],
)
def test_onnx_rejects_change_that_its_graph_would_ignore(method_class):
    recipe = Recipe(runtime="onnx", apply=[method_class(target="@mlp")])
    with pytest.raises(InputError, match="onnx does not support"):
        parefront.apply_recipe(tiny.create_language_model(), recipe)


def test_onnx_rejects_model_object_with_hook():
    model = tiny.create_language_model()
    model.model.norm.register_forward_hook(lambda module, args, output: output * 2)
    with pytest.raises(InputError, match=r"model\.norm has a hook"):
        parefront.apply_recipe(model, create_recipe(runtime="onnx"))


def test_denoiser_is_exported_again_after_hook_changes(create_evaluator):
    evaluator = create_evaluator(tiny.create_unconditional(), steps=2)
    recipes = [
        Recipe(runtime="onnx", apply=[create_output_scaling(factor)(target="@head")]) for factor in (1, 2)
    ]
    _, unchanged, doubled = measure(evaluator, *recipes, timing="none")
    assert get_values(unchanged)["psnr"] > 80 > 40 > get_values(doubled)["psnr"]


def test_save_rejects_code_change_that_it_would_lose(tmp_path):
    workload = open_workload(tiny.create_language_model(), WorkloadConfig(), tiny.get_tokenizer())
    variant = build_variant(workload, resolve_recipe(create_output_scaling(2)(target="@mlp")))
    with pytest.raises(InputError, match="is_replayed"):
        save_variant(workload, variant, tmp_path)


@pytest.mark.parametrize("create_model", [tiny.create_language_model, tiny.create_dit])
def test_recipe_on_compiled_variant_is_rejected(create_model):
    compiled = parefront.apply_recipe(create_model(), create_recipe(runtime="compile"))
    with pytest.raises(InputError, match="would run the source's weights"):
        parefront.apply_recipe(compiled, create_recipe(INT8))


def test_save_rejects_method_edited_after_measurement(tmp_path, llama_directory, monkeypatch):
    output_directory, saved_directory = tmp_path / "out", tmp_path / "saved"
    monkeypatch.setitem(METHODS, "edit_layers", create_weight_scaling(1.1))
    recipe = create_recipe({"method": "edit_layers", "target": "@mlp"})
    name = parefront.score(llama_directory, recipe, out=output_directory, **SHORT_OPTIONS).variants[1].name
    assert parefront.save(output_directory, saved_directory, variant=name) == name
    monkeypatch.setitem(METHODS, "edit_layers", create_weight_scaling(1.2))
    with pytest.raises(InputError, match="is not what was measured"):
        parefront.save(output_directory, saved_directory, variant=name)


def test_single_item_list_survives_round_trip_through_spec():
    class KeepLayers(Method):
        indices: list[int]

    assert KeepLayers.model_validate(KeepLayers(indices=[3]).to_spec()).indices == [3]
    assert Quantize(target=["@mlp"]).to_spec()["target"] == "@mlp"
