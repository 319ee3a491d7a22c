"""Saved variants, and a model of ten times SmolLM2's size.

    python benchmarks/export.py [PART...]

PART is `round_trips`, `smollm2` or `large`.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
import transformers
import yaml
from common import EXAMPLES, CommandMeasurement, check_target, exit_with_status, measure_command

import parefront
from parefront.measure.timer import LatencyTimer, TimingTarget
from parefront.models.config import WorkloadConfig
from parefront.models.loading import open_workload
from parefront.models.model import Model
from parefront.recipes.build import build_variant
from parefront.recipes.checkpoint.saving import save_variant
from parefront.recipes.recipe import RecipeLike, resolve_recipe
from parefront.recipes.variant import get_deployed_sampling_config
from parefront.report.formatting import format_estimate
from parefront.results.records import CallMeasurement
from parefront.results.summary import estimate_speedup

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_PARAMETER_COUNT = 134_515_008
CIFAR10 = "google/ddpm-cifar10-32"
# Both this process and the one that loads the saved variants run this code.
COMPUTE_OUTPUT_CODE = """
import torch

def compute_output(model):
    if hasattr(model, "generate"):
        input_ids = torch.arange(100, 120)[None]
        output_ids = model.generate(input_ids, max_new_tokens=8, do_sample=False)[0]
        return torch.cat([model(input_ids).logits.flatten(), output_ids])
    options = {"num_inference_steps": 3} if model.default_steps > 50 else {}
    generator = torch.Generator().manual_seed(0)
    return torch.tensor(model(generator=generator, output_type="np", **options).images)
"""
COMPARE_OUTPUTS_CODE = """
import json, pathlib, sys
import parefront

is_equal = {
    path.stem: compute_output(parefront.load(path.with_suffix(""))).equal(torch.load(path))
    for path in sorted(pathlib.Path(sys.argv[1]).glob("*.pt"))
}
print(json.dumps(is_equal))
"""
TIME_LOAD_CODE = """
import sys, time
import parefront.api.models, parefront.models.language.workload, transformers.models.llama.modeling_llama

start_time = time.perf_counter()
parefront.load(sys.argv[1])
print(time.perf_counter() - start_time)
"""


def run_python(code: str, directory: Path) -> str:
    """Run `code` in a new process, with `directory` as its argument. Return its standard output."""
    command = [sys.executable, "-c", code, str(directory)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def read_recipes(example_prefix: str) -> dict[str, RecipeLike]:
    """Return the presets, and the examples whose names start with `example_prefix`."""
    recipes: dict[str, RecipeLike] = {"identity": "identity", "int8": "int8"}
    for path in sorted(EXAMPLES.glob(f"{example_prefix}-*.yaml")):
        # The training time does not affect how a variant is saved.
        recipes[path.stem] = yaml.safe_load(path.read_text().replace("budget: 10m", "steps: 3"))
    return recipes


@torch.no_grad()
def check_round_trips() -> None:
    namespace: dict = {}
    exec(COMPUTE_OUTPUT_CODE, namespace)
    compute_output = namespace["compute_output"]
    with tempfile.TemporaryDirectory() as directory:
        for model_name, example_prefix in {SMOLLM2: "smollm2", CIFAR10: "cifar10"}.items():
            workload = open_workload(model_name, WorkloadConfig(device="cpu"))
            for recipe_name, recipe in read_recipes(example_prefix).items():
                variant = build_variant(workload, resolve_recipe(recipe))
                saved_directory = Path(directory, f"{example_prefix} {recipe_name}")
                save_variant(workload, variant, saved_directory)
                workload.set_sampling_config(variant.model, get_deployed_sampling_config(workload, variant))
                torch.save(compute_output(variant.model), f"{saved_directory}.pt")
        stdout = run_python(COMPUTE_OUTPUT_CODE + COMPARE_OUTPUTS_CODE, Path(directory))
    check_target(
        "each preset and example gives equal outputs in a new process",
        stdout.strip(),
        all(json.loads(stdout).values()),
    )


def measure_saved_smollm2() -> None:
    workload = open_workload(SMOLLM2, WorkloadConfig(device="cpu"))
    variant = build_variant(workload, resolve_recipe("int8"))

    def run_timed_batch(model: Model, iteration: int) -> CallMeasurement:
        return workload.run_batch(model, workload.get_timed_batch("held-out", iteration))

    with tempfile.TemporaryDirectory() as directory:
        saved_directory = Path(directory, "saved")
        save_variant(workload, variant, saved_directory)
        size_mb = sum(path.stat().st_size for path in saved_directory.rglob("*")) / 1e6
        check_target("int8 takes at most 190 MB", f"{size_mb:.0f} MB", size_mb <= 190)

        load_s = float(run_python(TIME_LOAD_CODE, saved_directory))
        check_target("int8 loads in under 3 s after imports", f"{load_s:.2f} s", load_s < 3)

        models = [variant.model, parefront.load(saved_directory)]
        targets = [TimingTarget(partial(run_timed_batch, model)) for model in models]
        timer = LatencyTimer(torch.get_num_threads())
        for target in targets:
            timer.warm_up(target)
        _, loaded_timing = timer.time_interleaved(targets, precision=0.02, budget_s=15)
    relative_speed = estimate_speedup(loaded_timing)
    check_target(
        "the loaded variant's speed is within 10% of the built variant's",
        f"{format_estimate(relative_speed)}x",
        abs(relative_speed.value - 1) < 0.1,
    )


def measure_int8_run(model: str | Path, output_directory: Path) -> CommandMeasurement:
    return measure_command("run", model, "--recipe", "int8", "--out", output_directory, "--json")


def save_large_model(directory: Path) -> int:
    """Save a Llama with random weights and SmolLM2's tokenizer. Return its parameter count."""
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=24,
        num_attention_heads=32,
        num_key_value_heads=8,
    )
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(directory, max_shard_size="2GB")
    transformers.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(directory)
    return model.num_parameters()


def measure_large_model() -> None:
    with tempfile.TemporaryDirectory() as directory:
        model_directory = Path(directory, "model")
        parameter_count = save_large_model(model_directory)
        large_run = measure_int8_run(model_directory, Path(directory, "large"))
        speedup = json.loads(large_run.stdout)["variants"][1]["metrics"]["speedup"]["value"]
        print(
            f"{parameter_count / 1e9:.2f} billion parameters: speed-up {speedup:.2f}, "
            f"{large_run.duration_s:.0f} s"
        )
        memory_ratio = large_run.peak_bytes / (torch.float32.itemsize * parameter_count)
        check_target(
            "peak memory is below 2.5x the model's size",
            f"{large_run.peak_bytes / 1e9:.1f} GB, {memory_ratio:.2f}x",
            memory_ratio < 2.5,
        )

        small_run = measure_int8_run(SMOLLM2, Path(directory, "small"))
        size_ratio = parameter_count / SMOLLM2_PARAMETER_COUNT
        duration_ratio = large_run.duration_s / small_run.duration_s
        check_target(
            f"the duration grows less than {size_ratio:.1f}x from SmolLM2's {small_run.duration_s:.0f} s",
            f"{duration_ratio:.1f}x",
            duration_ratio < size_ratio,
        )


PARTS = {"round_trips": check_round_trips, "smollm2": measure_saved_smollm2, "large": measure_large_model}

if __name__ == "__main__":
    for part_name in sys.argv[1:] or PARTS:
        PARTS[part_name]()
    exit_with_status()
