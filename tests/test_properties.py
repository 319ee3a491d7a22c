"""Invariants, checked on seeded random inputs."""

import random
from fnmatch import fnmatchcase

import tiny
from helpers import INT8, TOKEN_IDS, create_recipe, get_workload

from parefront.compress import METHODS, Draft, Quantize
from parefront.measure.plan import SensitivityProbe
from parefront.models.loading import open_workload
from parefront.recipes.build import build_variant
from parefront.recipes.recipe import Recipe, resolve_recipe
from parefront.runtimes.registry import RUNTIMES


def test_module_selection_equals_a_brute_force_match():
    draft = Draft(get_workload("llama"), RUNTIMES["eager"])
    rng = random.Random(0)
    names = [name for name in draft.modules if name]

    def sample_patterns(count):
        return [
            ".".join("*" if rng.random() < 0.25 else part for part in rng.choice(names).split("."))
            for _ in range(count)
        ]

    def is_matched(name, patterns):
        ancestors = [ancestor for ancestor in names if f"{name}.".startswith(f"{ancestor}.")]
        return any(fnmatchcase(ancestor, pattern) for pattern in patterns for ancestor in ancestors)

    for _ in range(40):
        target = sample_patterns(3)
        within = sample_patterns(2)
        exclude = sample_patterns(1)
        expected = [
            name
            for name in names
            if is_matched(name, target) and is_matched(name, within) and not is_matched(name, exclude)
        ]
        assert Quantize(target=target, within=within, exclude=exclude).chosen(draft) == expected


def test_recipes_round_trip_through_yaml_and_only_equal_ones_share_a_key(tmp_path):
    rng = random.Random(0)
    recipes_by_key = {}
    for _ in range(300):
        method_specs = [{"method": name, **METHODS[name].example} for name in rng.sample(list(METHODS), 2)]
        for spec in method_specs:
            fields = METHODS[spec["method"]].model_fields
            if "target" in fields:
                spec["target"] = rng.sample(["@mlp", "*.0", "no", "1e3", "010", "2:4"], rng.randrange(3))
            if "ratio" in fields:
                spec["ratio"] = rng.choice([1e-5, 0.25, 0.5])
        recipe = Recipe.parse({"runtime": rng.choice(list(RUNTIMES)), "apply": method_specs}, "")
        (tmp_path / "recipe.yaml").write_text(recipe.to_yaml())
        assert resolve_recipe(tmp_path / "recipe.yaml").recipes == [recipe]
        assert recipes_by_key.setdefault(recipe.key, recipe) == recipe


def test_a_shared_cache_never_changes_what_a_recipe_builds(create_evaluator):
    evaluator = create_evaluator(tiny.create_language_model())
    shared_workload = evaluator.workload
    rng = random.Random(0)
    edits = [
        {"method": "smooth"},
        {"method": "smooth", "alpha": 0.8},
        {"method": "narrow_mlp", "ratio": 0.34},
        {"method": "drop_blocks", "ratio": 0.34},
        {"method": "sparsify", "score": "wanda"},
    ]
    nearest = INT8 | {"weights": "int4", "rounding": "nearest"}
    gptq = INT8 | {"weights": "int4", "rounding": "gptq"}
    base_recipe = resolve_recipe(create_recipe(edits[0], runtime="onnx")).recipes[0]
    blocks = shared_workload.module_index.list_groups("block", (), ())
    evaluator.measure_sensitivity(base_recipe, [SensitivityProbe(nearest, blocks)])
    for edit_count in [0, 1, 1, 1, 2, 2]:
        nearest_variant = nearest | {"group_size": 16} if edit_count == 2 else nearest
        for quantization in (nearest_variant, gptq):
            method_specs = [*rng.sample(edits, edit_count), quantization]
            request = resolve_recipe(create_recipe(*method_specs, runtime="onnx"))
            isolated_workload = open_workload(
                tiny.create_language_model(), shared_workload.config, tiny.get_tokenizer()
            )
            actual = build_variant(shared_workload, request).model(TOKEN_IDS).logits
            expected = build_variant(isolated_workload, request).model(TOKEN_IDS).logits
            assert actual.equal(expected)
