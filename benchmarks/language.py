"""SmolLM2 compared with Olive, at other input shapes, at 4 bits, and distilled.

    python benchmarks/language.py wikitext2-raw-test.txt OLIVE_PYTHON [PART...]

OLIVE_PYTHON is the interpreter of an environment that has olive-ai. Olive sends telemetry by default, so
download the models first and run this without a network. PART is `beside_olive`, `shapes`, `four_bits` or
`distilled`.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
import yaml
from common import EXAMPLES, check_target, estimate_relative_speed, exit_with_status, open_evaluator
from transformers.utils import cached_file

from parefront.measure.plan import EvaluationPlan
from parefront.measure.timer import LatencyTimer, TimingTarget
from parefront.models.config import WorkloadConfig
from parefront.models.language.generator import TextGenerator
from parefront.models.language.tokens import compute_repetition_rate
from parefront.models.loading import open_workload
from parefront.models.model import Model
from parefront.models.workload import Workload
from parefront.recipes.build import build_variant
from parefront.recipes.recipe import RecipeLike, resolve_recipe
from parefront.report.formatting import format_estimate
from parefront.results.records import CallMeasurement, Timing
from parefront.results.specs import RecipeSpec
from parefront.results.statistics import Estimate, estimate_geometric_mean
from parefront.results.summary import compute_metrics, estimate_speedup, get_mean_latency

type Prompt = list[int]
type GenerateFunction = Callable[[Prompt], object]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATA_PATH, OLIVE_PYTHON = sys.argv[1:3]
NEW_TOKEN_COUNT = 64
MAX_REPETITION_RATE = 0.1  # Of an output that does not loop.


def read_example(name: str, omit_last_method: bool = False) -> RecipeSpec:
    recipe: RecipeSpec = yaml.safe_load((EXAMPLES / f"smollm2-{name}.yaml").read_text())
    if omit_last_method:
        recipe["apply"].pop()
    return recipe


def measure_held_out_kl(*recipes: RecipeSpec) -> list[Estimate]:
    requests = [resolve_recipe(recipe) for recipe in recipes]
    with open_evaluator(MODEL, data=DATA_PATH, device="cpu") as evaluator:
        _, *records = evaluator.measure_and_release_variants(requests, EvaluationPlan("score", timing="none"))
    for record in records:
        metrics = record.scalar_metrics
        summary = record.error or f"{metrics['size_mb']:.0f} MB, built in {metrics['build_s']:.0f} s"
        print(summary, *record.notes)
    return [compute_metrics(record)["kl"] for record in records]


def generate_tokens(model: Model, prompt: Prompt) -> list[int]:
    output_ids = model.generate(
        torch.tensor([prompt]),
        max_new_tokens=NEW_TOKEN_COUNT,
        min_new_tokens=NEW_TOKEN_COUNT,
        do_sample=False,
    )
    return output_ids[0, len(prompt) :].tolist()


@contextmanager
def start_olive() -> Iterator[GenerateFunction]:
    """Yield a function that generates with Olive's model, in a process that runs olive_peer.py."""
    source_directory = Path(cached_file(MODEL, "config.json")).parent
    script_path = Path(__file__).with_name("olive_peer.py")
    with tempfile.TemporaryDirectory() as directory:
        arguments = [script_path, source_directory, Path(directory, "model"), torch.get_num_threads()]
        command = [OLIVE_PYTHON, *map(str, arguments)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def generate_with_olive(prompt: Prompt) -> None:
                print(json.dumps([prompt, NEW_TOKEN_COUNT]), file=process.stdin, flush=True)
                response = process.stdout.readline()
                assert response == f"{NEW_TOKEN_COUNT}\n"

            yield generate_with_olive


def time_generation(functions: dict[str, GenerateFunction], prompts: list[Prompt]) -> dict[str, Timing]:
    """Return and print the timing of `functions`. The first is the original's, and one is named "Olive"."""

    def run_iteration(function: GenerateFunction, iteration: int) -> CallMeasurement:
        function(prompts[iteration % len(prompts)])
        return {}

    # Olive runs in another process: its CPU time must not count as contention, and its threads need time
    # to become idle.
    timer = LatencyTimer(core_count=0)
    targets = [
        TimingTarget(partial(run_iteration, function), lambda: time.sleep(0.2))
        for function in functions.values()
    ]
    for target in targets:
        timer.warm_up(target)
    timings = dict(zip(functions, timer.time_interleaved(targets, precision=0.01, budget_s=75), strict=True))
    for name, timing in timings.items():
        latency = estimate_geometric_mean([get_mean_latency(calls) for calls in timing.rounds])
        speedup_over_olive = estimate_relative_speed(timing, timings["Olive"])
        print(
            f"  {name}: {latency.value:.3f} s, {format_estimate(estimate_speedup(timing))}x the original, "
            f"{format_estimate(speedup_over_olive)}x Olive, {latency.n} rounds"
        )
    return timings


def compare_with_olive() -> None:
    workload = open_workload(MODEL, WorkloadConfig(data=DATA_PATH, device="cpu"))
    plain_model = build_variant(workload, resolve_recipe(read_example("fast", omit_last_method=True))).model
    speculative_model = build_variant(workload, resolve_recipe(read_example("fast"))).model
    prompts = workload.require(TextGenerator).get_timed_prompts("held-out")
    outputs = [generate_tokens(speculative_model, prompt) for prompt in prompts]
    match_count = sum(
        generate_tokens(plain_model, prompt) == output
        for prompt, output in zip(prompts[:40], outputs, strict=False)
    )
    check_target("speculation preserves the greedy output", f"{match_count} of 40", match_count == 40)
    non_looping_prompts = [
        prompt
        for prompt, output in zip(prompts, outputs, strict=True)
        if compute_repetition_rate(output) <= MAX_REPETITION_RATE
    ]

    with start_olive() as generate_with_olive:
        functions: dict[str, GenerateFunction] = {
            "original": partial(generate_tokens, workload.model),
            "without speculation": partial(generate_tokens, plain_model),
            "with speculation": partial(generate_tokens, speculative_model),
            "Olive": generate_with_olive,
        }

        def time_prompts(description: str, selected_prompts: list[Prompt]) -> dict[str, Timing]:
            counters = speculative_model.decode_counters
            counters.clear()
            timings = time_generation(functions, selected_prompts)
            acceptance_rate = counters["accepted"] / counters["guessed"]
            print(f"{len(selected_prompts)} {description}: acceptance {acceptance_rate:.0%}")
            return timings

        time_prompts("unfiltered prompts", prompts)
        timings = time_prompts("prompts whose output does not loop", non_looping_prompts)

    speedup = estimate_speedup(timings["with speculation"])
    speedup_over_olive = estimate_relative_speed(timings["with speculation"], timings["Olive"])
    check_target(
        "4.5x the original, where output does not loop", format_estimate(speedup), speedup.value >= 4.5
    )
    check_target(
        "2x Olive, where output does not loop",
        format_estimate(speedup_over_olive),
        speedup_over_olive.value >= 2,
    )
    (kl,) = measure_held_out_kl(read_example("fast"))
    check_target("KL is at most 0.01", format_estimate(kl), kl.value <= 0.01)


def run_timed_batch(workload: Workload, model: Model, iteration: int) -> CallMeasurement:
    return workload.run_batch(model, workload.get_timed_batch("held-out", iteration))


def measure_speedup(original: Model, variant: Model, batch_size: int, prompt_tokens: int) -> Estimate:
    config = WorkloadConfig(data=DATA_PATH, batch_size=batch_size, prompt_tokens=prompt_tokens)
    workload = open_workload(original, config)
    assert workload.splits  # Tokenize now, and not inside a timed call.
    targets = [
        TimingTarget(partial(run_timed_batch, workload, model), warm_latency_s=1)
        for model in (original, variant)
    ]
    if batch_size * prompt_tokens <= 128:  # Only a short call needs a warm-up.
        for target in targets:
            target.call(0)
    _, timing = LatencyTimer(torch.get_num_threads()).time_interleaved(targets, precision=0.03, budget_s=20)
    return estimate_speedup(timing)


def measure_input_shapes() -> None:
    cases: list[tuple[str, RecipeLike, list[tuple[int, int]]]] = [
        (MODEL, read_example("fast"), [(1, 32), (8, 32), (1, 1024), (8, 1024)]),
        ("openai-community/gpt2", "int8", [(1, 128)]),
    ]
    for model_name, recipe, input_shapes in cases:
        workload = open_workload(model_name, WorkloadConfig(data=DATA_PATH, device="cpu"))
        variant = build_variant(workload, resolve_recipe(recipe))
        for batch_size, prompt_tokens in input_shapes:
            speedup = measure_speedup(workload.model, variant.model, batch_size, prompt_tokens)
            description = f"{model_name} at batch {batch_size}, {prompt_tokens} prompt tokens is no slower"
            check_target(description, format_estimate(speedup), speedup.value >= 1)


def measure_int4() -> None:
    (kl,) = measure_held_out_kl(read_example("int4"))
    description = "with all block weights at 4 bits, KL is at most 0.12"
    check_target(description, format_estimate(kl), kl.value <= 0.12)


def measure_distillation() -> None:
    pruned_kl, distilled_kl = measure_held_out_kl(
        read_example("distilled", omit_last_method=True), read_example("distilled")
    )
    check_target(
        "distillation removes half of the KL",
        f"{format_estimate(pruned_kl)} to {format_estimate(distilled_kl)}",
        distilled_kl.value <= pruned_kl.value / 2,
    )


PARTS = {
    "beside_olive": compare_with_olive,
    "shapes": measure_input_shapes,
    "four_bits": measure_int4,
    "distilled": measure_distillation,
}

if __name__ == "__main__":
    for part_name in sys.argv[3:] or PARTS:
        PARTS[part_name]()
    exit_with_status()
