"""The metrics of each method for language models and of its baseline, as the tables of docs/benchmarks.md.

python benchmarks/language_methods.py wikitext2-raw-test.txt [quality] [speed]
"""

import sys
from collections.abc import Iterator, Mapping

import yaml
from common import open_evaluator

from parefront.measure.evaluator import Evaluator
from parefront.measure.plan import EvaluationPlan
from parefront.recipes.recipe import RecipeRequest, resolve_recipe
from parefront.report.formatting import format_estimate
from parefront.results.records import Record
from parefront.results.summary import compute_metrics

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
INT8 = "{method: smooth}, {method: quantize, group_size: 64}"
QUANTIZE_BLOCKS = "method: quantize, target: model.layers"
QUALITY_CASES = {
    "onnx": [
        "{method: quantize}",
        "{method: smooth}, {method: quantize}",
        f"{{{QUANTIZE_BLOCKS}, weights: int4}}",
        f"{{method: smooth}}, {{{QUANTIZE_BLOCKS}, weights: int4}}",
        "{method: quantize_kv}",
        "{method: quantize_kv, format: int4}",
    ],
    "eager": [
        f"{{{QUANTIZE_BLOCKS}, weights: float8}}",
        "{method: quantize, target: '@embedding'}",
        "{method: drop_blocks, target: 'model.layers.2[789]'}",
        "{method: drop_blocks, ratio: 0.1}",
        "{method: drop_blocks, ratio: 0.1, part: attention}",
        "{method: drop_blocks, ratio: 0.1, part: mlp}",
        "{method: drop_heads, ratio: 0.1}",
        "{method: narrow_mlp, ratio: 0.1}",
        "{method: sparsify}",
        "{method: sparsify, score: wanda}",
        "{method: sparsify, score: wanda, pattern: '2:4'}",
    ],
}
SPEED_CASES = [
    (SMOLLM2, {"shared_prefix": 112, "new_tokens": 8}, [INT8, INT8 + ", {method: reuse_prefix}"]),
    (
        "openai-community/gpt2",
        {"new_tokens": 32},
        [INT8, INT8 + ", {method: speculate, draft: distilbert/distilgpt2}"],
    ),
]


def iterate_records(
    evaluator: Evaluator, requests: list[RecipeRequest], plan: EvaluationPlan
) -> Iterator[Record]:
    """Yield the record of each request. Variants are loaded together only if their timing is interleaved."""
    request_groups = [requests] if plan.timing == "full" else [[request] for request in requests]
    for request_group in request_groups:
        _, *records = evaluator.measure_and_release_variants(request_group, plan)
        yield from records


def print_table(
    model: str,
    options: Mapping[str, int],
    recipes: list[tuple[str, str]],
    plan: EvaluationPlan,
    metric_names: list[str],
) -> None:
    """Print a row for each of `recipes`, which is a runtime and its methods in YAML."""
    print(model, options, "| Methods |", " | ".join(metric_names), "|")
    with open_evaluator(model, None, data=sys.argv[1], device="cpu", **options) as evaluator:
        requests = [
            resolve_recipe({"runtime": runtime, "apply": yaml.safe_load(f"[{methods}]")})
            for runtime, methods in recipes
        ]
        records = iterate_records(evaluator, requests, plan)
        for (runtime, methods), record in zip(recipes, records, strict=True):
            metrics = compute_metrics(record)
            cells = [format_estimate(metrics.get(name)) for name in metric_names]
            print(f"| {runtime} `{methods}` |", " | ".join(cells), "|", record.error or "", flush=True)


def measure_quality() -> None:
    recipes = [(runtime, methods) for runtime, cases in QUALITY_CASES.items() for methods in cases]
    print_table(SMOLLM2, {"samples": 16}, recipes, EvaluationPlan("score", timing="none"), ["kl", "size_mb"])


def measure_speed() -> None:
    metric_names = ["speedup", "first_token_s", "kl", "acceptance", "looping"]
    for model, call_options, cases in SPEED_CASES:
        options = call_options | {"samples": 4, "max_timing": 15}
        recipes = [("onnx", methods) for methods in cases]
        print_table(model, options, recipes, EvaluationPlan("run"), metric_names)


PARTS = {"quality": measure_quality, "speed": measure_speed}

if __name__ == "__main__":
    for part_name in sys.argv[2:] or PARTS:
        PARTS[part_name]()
