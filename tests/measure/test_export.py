"""Measuring variants that are saved in an export format."""

import weakref

import pytest
import tiny
import transformers
from helpers import INT8, SHORT_OPTIONS, TOKEN_IDS, create_recipe, measure

import parefront
from parefront.measure import variant_evaluator
from parefront.measure.config import BenchmarkConfig
from parefront.measure.evaluator import Evaluator
from parefront.measure.job import Job
from parefront.measure.plan import EvaluationPlan
from parefront.recipes.checkpoint.saving import stage_variant
from parefront.recipes.recipe import Recipe, resolve_recipe

PRUNING = create_recipe({"method": "drop_blocks", "target": "model.layers.1"})


@pytest.fixture
def create_exporting_evaluator(tmp_path):
    def create_evaluator(export_format="huggingface", **options):
        config = BenchmarkConfig.parse(SHORT_OPTIONS | options, "")
        model = tiny.create_language_model()
        job = Job(model, "language", config, tiny.get_tokenizer(), tmp_path, {}, export_format=export_format)
        return Evaluator(job, tmp_path)

    return create_evaluator


@pytest.mark.parametrize("alternate", [False, True])
def test_an_exported_variant_has_memory_and_no_load_time(create_exporting_evaluator, tmp_path, alternate):
    directory = tmp_path / "exported"
    evaluator = create_exporting_evaluator(alternate=alternate)
    _, record = evaluator.measure_variants([resolve_recipe(PRUNING)], EvaluationPlan("run"))
    with stage_variant(directory, "huggingface") as staging_directory:
        evaluator.write_variant(record.name, staging_directory)
    evaluator.release_variants({record.name: directory})
    assert "memory_mb" in record.scalar_metrics
    assert "load_s" not in record.scalar_metrics
    assert not (directory / "parefront.json").exists()
    variant = parefront.apply_recipe(tiny.create_language_model(), PRUNING, tokenizer=tiny.get_tokenizer())
    exported = transformers.AutoModelForCausalLM.from_pretrained(directory)
    assert exported(TOKEN_IDS).logits.allclose(variant(TOKEN_IDS).logits, atol=1e-6)


def test_the_compressed_model_is_freed_before_memory_is_measured(create_exporting_evaluator, monkeypatch):
    build_variant = variant_evaluator.build_variant
    measure_freed_bytes = variant_evaluator.measure_freed_bytes
    references = []
    live_counts = []

    def build_and_track(*arguments, **options):
        variant = build_variant(*arguments, **options)
        references.append(weakref.ref(variant.compressed))
        return variant

    def count_and_measure(*arguments):
        live_counts.append(sum(reference() is not None for reference in references))
        return measure_freed_bytes(*arguments)

    monkeypatch.setattr(variant_evaluator, "build_variant", build_and_track)
    monkeypatch.setattr(variant_evaluator, "measure_freed_bytes", count_and_measure)
    measure(create_exporting_evaluator(), PRUNING, "identity")
    assert live_counts == [0, 0]


def test_only_variants_that_can_be_saved_must_fit_the_format(create_exporting_evaluator):
    evaluator = create_exporting_evaluator()
    recipe = create_recipe(INT8)
    _, saveable = measure(evaluator, recipe, timing="none")
    _, ablation = evaluator.measure_and_release_variants(
        [resolve_recipe(recipe)], EvaluationPlan("ablation", "search", "quick")
    )
    assert (saveable.status, ablation.status) == ("failed", "ok")
    assert "huggingface" in saveable.error


def test_an_unknown_format_is_rejected_before_a_build(create_exporting_evaluator):
    with pytest.raises(parefront.InputError, match='Nearest: "huggingface"'):
        create_exporting_evaluator("hugingface").check_saveable([Recipe()])
