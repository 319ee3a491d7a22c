"""gpt2's published perplexity, and the error of the logit sketch from which KL is estimated.

python benchmarks/perplexity.py wikitext2-raw-test.txt
"""

import sys
import tempfile

import torch
from common import check_target, exit_with_status

import parefront
from parefront.measure.metrics.logit_sketch import create_sketch, estimate_kl
from parefront.models.config import WorkloadConfig
from parefront.models.language.generator import TextGenerator
from parefront.models.loading import open_workload
from parefront.models.model import Model
from parefront.recipes.build import build_variant
from parefront.recipes.recipe import resolve_recipe

METHOD_SPECS = [
    {"method": "quantize", "weights": "int8"},
    {"method": "quantize", "weights": "int4"},
    {"method": "drop_blocks", "ratio": 0.4},
]


def measure_sketch_errors(data_path: str) -> None:
    config = WorkloadConfig(data=data_path, device="cpu")
    workload = open_workload("HuggingFaceTB/SmolLM2-135M-Instruct", config)
    generator = workload.require(TextGenerator)
    samples = workload.get_samples("held-out", 8)

    def compute_logits(model: Model) -> torch.Tensor:
        return torch.cat([generator.compute_prefill_logits(model, sample) for sample in samples])

    original_logits = compute_logits(workload.model)
    sketch = create_sketch(original_logits)
    log_p = original_logits.double().log_softmax(1)
    for method_spec in METHOD_SPECS:
        request = resolve_recipe({"runtime": "onnx", "apply": [method_spec]})
        variant_logits = compute_logits(build_variant(workload, request).model)
        exact_kl = float((log_p.exp() * (log_p - variant_logits.double().log_softmax(1))).sum(1).mean())
        relative_error = float(estimate_kl(sketch, variant_logits).mean()) / exact_kl - 1
        description = f"the sketch is within 2% at KL {exact_kl:.4f}"
        check_target(description, f"{relative_error:+.2%}", abs(relative_error) < 0.02)

    sketch_bytes = sum(tensor.nbytes for tensor in sketch.values() if isinstance(tensor, torch.Tensor))
    size_gb = sketch_bytes / len(original_logits) * 100_000 / 1e9
    check_target("100,000 tokens take under 1 GB", f"{size_gb:.2f} GB", size_gb < 1)


def check_published_perplexity(data_path: str) -> None:
    with tempfile.TemporaryDirectory() as output_directory:
        comparison = parefront.score(
            "openai-community/gpt2",
            data=data_path,
            metric="perplexity",
            out=output_directory,
            prompt_tokens=1,
            new_tokens=1023,
            score_all=True,
        )
    perplexity = comparison.variants[0].metrics["perplexity"]
    check_target(
        "perplexity is 29.94 within 0.05",
        f"{perplexity.value:.3f} on {perplexity.n} windows",
        abs(perplexity.value - 29.94) <= 0.05,
    )


if __name__ == "__main__":
    measure_sketch_errors(sys.argv[1])
    check_published_perplexity(sys.argv[1])
    exit_with_status()
