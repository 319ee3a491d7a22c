"""On a GPU: the CUDA tests, then the speed of the Llama-8B and Flux architectures with random weights.

    python benchmarks/gpu.py [PART...]

PART is `tests`, `llama` or `flux`. The script needs no network and about 70 GB of device memory, and is sized
for ten minutes on an H100.
"""

import copy
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import diffusers
import torch
import transformers
from common import check_target, estimate_relative_speed, exit_with_status
from torchao import quantization

import parefront
from parefront.measure.timer import LatencyTimer, TimingTarget
from parefront.models.model import Model
from parefront.report.formatting import format_estimate
from parefront.results.records import CallMeasurement
from parefront.results.summary import estimate_speedup

TESTS_DIRECTORY = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS_DIRECTORY))
import tiny  # noqa: E402


def run_cuda_tests() -> None:
    command = [sys.executable, "-m", "pytest", "-q", "-n8", "--dist=load"]
    exit_code = subprocess.run([*command, str(TESTS_DIRECTORY / "test_cuda.py")]).returncode
    check_target("the GPU tests pass", f"exit code {exit_code}", exit_code == 0)


def compare_with_torchao(
    name: str,
    call_model: Callable[[Model], object],
    original: Model,
    variant: Model,
    build_reference: Callable[[], Model],
) -> None:
    """Time `variant` against `original`, and against a reference that calls torchao directly."""

    def call_and_synchronize(model: Model, _iteration: int) -> CallMeasurement:
        call_model(model)
        torch.cuda.synchronize()
        return {}

    # torchao changes the compiler's global settings, so `variant` is compiled before the reference is built.
    call_model(variant)
    models = [original, variant, build_reference()]
    targets = [TimingTarget(partial(call_and_synchronize, model)) for model in models]
    timer = LatencyTimer(core_count=1)
    for target in targets:
        timer.warm_up(target)
    _, variant_timing, reference_timing = timer.time_interleaved(targets, precision=0.02, budget_s=25)

    speedup = estimate_speedup(variant_timing)
    check_target(f"{name} is 2.5x bf16 eager", format_estimate(speedup), speedup.value >= 2.5)
    relative_speed = estimate_relative_speed(variant_timing, reference_timing)
    _, upper_bound = relative_speed.span
    check_target(f"{name} is no slower than plain torchao", format_estimate(relative_speed), upper_bound >= 1)


def measure_llama() -> None:
    with torch.device("cuda"):
        config = transformers.LlamaConfig(
            vocab_size=128256,
            hidden_size=4096,
            intermediate_size=14336,
            num_hidden_layers=32,
            num_key_value_heads=8,
        )
        original = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    int8_spec = {"method": "quantize", "weights": "int8"}
    variant = parefront.apply_recipe(original, {"runtime": "compile", "apply": [int8_spec]})
    input_ids = torch.randint(1000, (1, 128), device="cuda")

    def build_reference() -> Model:
        model = copy.deepcopy(original)
        quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
        model.generation_config.cache_implementation = "static"  # `generate` then compiles its decode step.
        return model

    def generate_tokens(model: Model) -> object:
        return model.generate(input_ids, min_new_tokens=64, max_new_tokens=64, do_sample=False)

    compare_with_torchao("Llama-8B int8", generate_tokens, original, variant, build_reference)


def measure_flux() -> None:
    original = tiny.create_flux().to("cuda", torch.bfloat16)
    with torch.device("cuda"):
        torch.set_default_dtype(torch.bfloat16)
        original.transformer = diffusers.FluxTransformer2DModel(guidance_embeds=True).eval()
        torch.set_default_dtype(torch.float32)
    original.set_progress_bar_config(disable=True)
    float8_spec = {"method": "quantize", "weights": "float8", "activations": "float8"}
    variant = parefront.apply_recipe(original, {"runtime": "compile", "apply": [float8_spec]})
    # Random embeddings replace the text encoders.
    embeddings = {
        "prompt_embeds": torch.randn(1, 512, 4096).to("cuda", torch.bfloat16),
        "pooled_prompt_embeds": torch.randn(1, 768).to("cuda", torch.bfloat16),
    }

    def build_reference() -> Model:
        pipeline = copy.deepcopy(original)
        config = quantization.Float8DynamicActivationFloat8WeightConfig(granularity=quantization.PerRow())
        quantization.quantize_(pipeline.transformer, config)
        pipeline.transformer.compile_repeated_blocks()
        return pipeline

    def generate_latents(pipeline: Model) -> object:
        # The tiny VAE downsamples by 2, so 256 px gives the 4,096 tokens that Flux has at 1,024 px.
        return pipeline(**embeddings, height=256, width=256, num_inference_steps=8, output_type="latent")

    compare_with_torchao("Flux float8, at equal steps", generate_latents, original, variant, build_reference)


PARTS = {"tests": run_cuda_tests, "llama": measure_llama, "flux": measure_flux}

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This benchmark requires a CUDA GPU, and torch.cuda.is_available() is False.")
    for part_name in sys.argv[1:] or PARTS:
        PARTS[part_name]()
        torch.cuda.empty_cache()
    exit_with_status()
