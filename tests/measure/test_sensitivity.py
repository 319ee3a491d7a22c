"""The estimated loss and savings of each option in each group of modules."""

import weakref

import numpy as np
import pytest
import tiny
from helpers import INT8, create_recipe, measure

from parefront.measure.plan import SensitivityProbe
from parefront.measure.recipe_costs import RecipeCost
from parefront.measure.sensitivity import estimate_effects
from parefront.recipes.build import build_variant
from parefront.recipes.recipe import Recipe

BLOCKS = [f"model.layers.{index}" for index in range(3)]


def test_the_estimated_loss_predicts_the_kl_of_each_block(create_evaluator):
    evaluator = create_evaluator(tiny.create_language_model(), samples=16)
    option = INT8 | {"weights": "int4", "target": "@mlp"}
    probes = [SensitivityProbe(option, BLOCKS), SensitivityProbe({"method": "drop_blocks"}, BLOCKS)]
    effects = evaluator.measure_sensitivity(Recipe(), probes).sensitivity
    quantized_effects, dropped_effects = effects[:3], effects[3:]
    recipes = [create_recipe(option | {"within": block}) for block in BLOCKS]
    _, *records = measure(evaluator, *recipes, job="score", timing="none")
    measured_kls = [np.mean(record.scores["kl"].values) for record in records]
    assert [effect.loss for effect in quantized_effects] == pytest.approx(measured_kls, rel=0.5)
    for quantized, dropped in zip(quantized_effects, dropped_effects, strict=True):
        assert dropped.loss > quantized.loss
        assert dropped.saved_mb > 0


def test_a_quantization_scheme_is_timed_once_for_all_targets(create_evaluator):
    probes = [
        SensitivityProbe(INT8 | {"weights": weights, "target": target}, BLOCKS)
        for target in ("@attention", "@mlp")
        for weights in ("int8", "int4")
    ]
    timed_methods = []

    def measure_costs(recipes):
        for recipe in recipes:
            timed_methods.append([(method.weights, *method.target) for method in recipe.apply])
        return [RecipeCost(1, 100), RecipeCost(0.5, 40), RecipeCost(0.4, 30)]

    workload = create_evaluator(tiny.create_language_model()).workload
    effects = estimate_effects(workload, Recipe(), probes, measure_costs)
    assert timed_methods == [
        [],
        [("int8", "@attention"), ("int8", "@mlp")],
        [("int4", "@attention"), ("int4", "@mlp")],
    ]
    for weights, expected_savings in {"int8": (0.5, 60), "int4": (0.6, 70)}.items():
        savings = [
            (effect.latency_saving, effect.saved_mb)
            for effect in effects
            if effect.option["weights"] == weights
        ]
        assert np.sum(savings, axis=0) == pytest.approx(expected_savings)


def test_the_saving_of_a_layer_in_two_targets_counts_once(create_evaluator):
    targets = [["@mlp"], ["@mlp", "@attention"]]
    probes = [SensitivityProbe(INT8 | {"target": target}, BLOCKS[:1]) for target in targets]
    workload = create_evaluator(tiny.create_language_model()).workload
    costs = [RecipeCost(1, 100), RecipeCost(0.5, 40)]
    mlp_effect, block_effect = estimate_effects(workload, Recipe(), probes, lambda _: costs)
    assert mlp_effect.saved_mb < block_effect.saved_mb == pytest.approx(60)


@pytest.mark.parametrize(("alternate", "expected_count"), [(False, 1), (True, 0)])
def test_the_previous_variant_is_kept_only_if_it_fits(
    create_evaluator, monkeypatch, alternate, expected_count
):
    live_models = weakref.WeakSet()
    live_counts = []

    def count_and_build(*arguments, **options):
        live_counts.append(len(live_models))
        variant = build_variant(*arguments, **options)
        live_models.add(variant.model)
        return variant

    monkeypatch.setattr("parefront.measure.recipe_costs.build_variant", count_and_build)
    probes = [SensitivityProbe(INT8 | {"weights": weights}, BLOCKS[:1]) for weights in ("int8", "int4")]
    create_evaluator(tiny.create_language_model(), alternate=alternate).measure_sensitivity(Recipe(), probes)
    assert live_counts == [0, expected_count, expected_count]


@pytest.mark.parametrize("name", ["unconditional", "sd3"])
def test_the_effects_cover_the_blocks_roles_and_layers_of_a_denoiser(create_evaluator, name):
    evaluator = create_evaluator(tiny.create_pipeline(name), steps=3)
    module_index = evaluator.workload.module_index
    blocks, roles, layers = (module_index.list_groups(per, (), ()) for per in ("block", "role", "module"))
    probes = [
        SensitivityProbe(INT8, roles),
        SensitivityProbe(INT8, layers[:5]),
        SensitivityProbe({"method": "drop_blocks"}, blocks),
    ]
    effects = evaluator.measure_sensitivity(Recipe(), probes).sensitivity
    assert [effect.group for effect in effects] == [*roles, *layers[:5], *blocks]
    assert min(effect.loss for effect in effects) > 0
