"""The duration of each command, API call and build, on small and large inputs that were not used for tuning.

    python benchmarks/timings.py DIRECTORY WIKITEXT [PART...]

PART is `commands`, `run_growth`, `other_growth` or `builds`. Each prints its rows of timings.md.
"""

import random
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import diffusers
import peft
import transformers
from common import check_target, exit_with_status, measure_command

import parefront
from parefront.compress import METHODS
from parefront.models.model import Model
from parefront.recipes.recipe import RecipeLike

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import tiny

type Options = Mapping[str, object]

OUTPUT_DIRECTORY = Path(sys.argv[1])
WIKITEXT_PATH = Path(sys.argv[2])
SMALL_MODEL = "distilbert/distilgpt2"
LARGE_MODEL = "openai-community/gpt2"
DIFFUSION_MODEL = "google/ddpm-cifar10-32"
SHORT_TIMING = {"max_timing": 3}  # By default the timing rounds last a minute, and would dominate.
BASE_OPTIONS = {"prompt_tokens": 32, "new_tokens": 16, "samples": 16} | SHORT_TIMING


def print_row(*cells: str | float) -> None:
    texts = [cell if isinstance(cell, str) else f"{cell:.1f}" for cell in cells]
    print("|", " | ".join(texts), "|", flush=True)


def time_call(call: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    call()
    return time.perf_counter() - start_time


def time_command(*arguments: object, **options: object) -> tuple[float, float]:
    """Run `parefront` with `options` as flags. Return its duration in seconds and its peak memory in GB."""
    flags: list[object] = []
    for name, value in options.items():
        flags += [f"--{name.replace('_', '-')}", value]
    result = measure_command(*arguments, *flags)
    return result.duration_s, result.peak_bytes / 1e9


def reset_directory(name: str) -> Path:
    """Delete the subdirectory `name` of the output directory, and return its path."""
    directory = OUTPUT_DIRECTORY / name
    shutil.rmtree(directory, ignore_errors=True)
    return directory


def write_corpus(scale: float) -> Path:
    """Write a text of `scale` times WikiText's length. Each further copy shuffles the words of every line."""
    lines = WIKITEXT_PATH.read_text().splitlines()
    rng = random.Random(0)
    corpus = list(lines)
    for _ in range(int(scale) - 1):
        for line in lines:
            words = line.split()
            corpus.append(" ".join(rng.sample(words, len(words))))
    path = OUTPUT_DIRECTORY / f"{scale}.txt"
    path.write_text("\n".join(corpus[: int(len(lines) * scale)]))
    return path


def time_cli_and_api(
    label: str,
    cli_arguments: list[object],
    call_api: Callable[..., object],
    options: Options | None = None,
) -> float:
    """Print a row for a command and its API call, which both receive `options`. Return the command's seconds.

    The API call's duration excludes the imports.
    """
    options = options or {}
    cli_s, peak_gb = time_command(*cli_arguments, **options)
    print_row(label, cli_s, peak_gb, time_call(partial(call_api, **options)))
    return cli_s


def time_commands() -> None:
    # Complete the downloads and the imports before any timing.
    parefront.apply_recipe(SMALL_MODEL, "int8")
    transformers.AutoModelForCausalLM.from_pretrained(LARGE_MODEL)
    print_row("`--help`", *time_command("--help"), "")
    print_row("`methods`", *time_command("methods"), "")
    time_model_commands(SMALL_MODEL, {"prompt_tokens": 16, "new_tokens": 8, "samples": 8})
    time_model_commands(LARGE_MODEL, {"prompt_tokens": 256, "new_tokens": 24, "samples": 12})


def time_model_commands(model: str, size_options: Options) -> None:
    print_row(f"**{model}**", "", "", "")
    # Separate directories keep the API from reusing the command's cache.
    cli_directory = reset_directory("cli")
    api_directory = reset_directory("api")
    options = {"data": write_corpus(0.1), **size_options}
    int8_arguments = [model, "--recipe", "int8"]

    time_cli_and_api("`inspect`", ["inspect", model], partial(parefront.inspect, model))
    time_cli_and_api(
        "`run --dry-run`", ["run", *int8_arguments, "--dry-run"], partial(parefront.dry_run, model, "int8")
    )
    run_arguments = ["run", *int8_arguments, "--out", cli_directory / "run"]
    run_recipe = partial(parefront.run_recipe, model, "int8", out=api_directory / "run")
    time_cli_and_api("`run`", run_arguments, run_recipe, options | SHORT_TIMING)
    repeated_run_s = time_cli_and_api("`run`, repeated", run_arguments, run_recipe, options | SHORT_TIMING)
    time_cli_and_api(
        "`score`",
        ["score", *int8_arguments, "--out", cli_directory / "score"],
        partial(parefront.score, model, "int8", out=api_directory / "score"),
        options,
    )
    time_cli_and_api(
        "`sensitivity`",
        ["sensitivity", model, "--out", cli_directory / "sensitivity"],
        partial(parefront.sensitivity, model, out=api_directory / "sensitivity"),
        options,
    )
    time_cli_and_api(
        "`search`, 2 trials",
        ["search", model, "--out", cli_directory / "search"],
        partial(parefront.run_study, model, out=api_directory / "search"),
        options | SHORT_TIMING | {"trials": 2},
    )
    time_cli_and_api(
        "`compare`",
        ["compare", cli_directory / "search"],
        partial(parefront.compare, api_directory / "search"),
    )
    time_cli_and_api(
        "`save`",
        ["save", cli_directory / "run", cli_directory / "saved"],
        partial(parefront.save, api_directory / "run", api_directory / "saved"),
    )
    print_row("`load`", "", "", time_call(partial(parefront.load, api_directory / "saved")))
    print_row("`apply_recipe`", "", "", time_call(partial(parefront.apply_recipe, model, "int8")))
    check_target("a repeated run takes under 5 s", f"{repeated_run_s:.1f} s", repeated_run_s < 5)


def check_scaling(
    label: str, arguments: list[str], base_options: Options, scaled_options: Mapping[str, Options]
) -> None:
    """Compare a command with `base_options` to each of `scaled_options`, which makes one input 10x larger."""

    def run_command(overrides: Options) -> tuple[float, float]:
        return time_command(*arguments, **{**base_options, **overrides}, out=reset_directory("growth"))

    base_s, base_gb = run_command({})
    print_row(f"**{label}**", base_s, base_gb)
    max_ratio = 1.0
    for description, overrides in scaled_options.items():
        duration_s, peak_gb = run_command(overrides)
        print_row(description, duration_s, peak_gb)
        max_ratio = max(max_ratio, duration_s / base_s, peak_gb / base_gb)
    check_target(
        f"{label}: time and memory grow at most linearly", f"{max_ratio:.1f}x at most", max_ratio <= 10
    )


def measure_run_scaling() -> None:
    base_options = {"data": write_corpus(1), **BASE_OPTIONS}
    scaled_options: dict[str, Options] = {
        "Batch 10": {"batch_size": 10},
        "320 prompt tokens": {"prompt_tokens": 320},
        "160 new tokens": {"new_tokens": 160},
        "160 samples": {"samples": 160},
        "13 MB of data": {"data": write_corpus(10)},
    }
    check_scaling("`run`", ["run", LARGE_MODEL, "--recipe", "int8"], base_options, scaled_options)


def measure_search_and_score_scaling() -> None:
    check_scaling(
        "`search`, 4 trials",
        ["search", SMALL_MODEL],
        {"data": write_corpus(1), **BASE_OPTIONS, "trials": 4},
        {"40 trials": {"trials": 40}},
    )
    check_scaling(
        "`score`, 4 images",
        ["score", DIFFUSION_MODEL, "--recipe", "int8"],
        {"steps": 5, "samples": 4},
        {"40 images": {"samples": 40}},
    )


def save_lora_adapter(directory: Path) -> None:
    pipeline = tiny.create_stable_diffusion()
    config = peft.LoraConfig(r=2, init_lora_weights=False, target_modules=["to_q", "conv1"])
    pipeline.unet.add_adapter(config)
    pipeline.save_lora_weights(directory, peft.get_peft_model_state_dict(pipeline.unet))


def create_build_recipes(lora_directory: Path) -> dict[str, RecipeLike]:
    """Return the recipe of each row by its label. Training is limited to two optimizer steps."""
    recipes: dict[str, RecipeLike] = {
        "The `int8` preset": "int8",
        "`onnx` alone": {"runtime": "onnx"},
        "`quantize`, by GPTQ": {"apply": [{"method": "quantize", "rounding": "gptq"}]},
    }
    for name, method_class in METHODS.items():
        parameters = method_class.example
        if "budget" in parameters:
            parameters = {"steps": 2}
        elif "source" in parameters:
            parameters = {"source": str(lora_directory)}
        recipes[f"`{name}`"] = {
            "apply": [*method_class.example_prerequisites, {"method": name, **parameters}]
        }
    return recipes


def time_build(model: Model, recipe: RecipeLike) -> float | str:
    """Return the seconds of `apply_recipe`, which repeats the calibration, or "unsupported"."""
    if hasattr(model, "generate"):
        build = partial(parefront.apply_recipe, model, recipe, data=write_corpus(0.1))
    else:
        build = partial(parefront.apply_recipe, model, recipe, steps=10)
    try:
        return time_call(build)
    except parefront.InputError as error:
        print(error, file=sys.stderr)
        return "unsupported"


def time_builds() -> None:
    models = [
        transformers.AutoModelForCausalLM.from_pretrained(SMALL_MODEL),
        transformers.AutoModelForCausalLM.from_pretrained(LARGE_MODEL),
        tiny.create_stable_diffusion(),
        diffusers.DiffusionPipeline.from_pretrained(DIFFUSION_MODEL),
    ]
    lora_directory = OUTPUT_DIRECTORY / "lora"
    save_lora_adapter(lora_directory)
    for label, recipe in create_build_recipes(lora_directory).items():
        print_row(label, *(time_build(model, recipe) for model in models))


PARTS = {
    "commands": time_commands,
    "run_growth": measure_run_scaling,
    "other_growth": measure_search_and_score_scaling,
    "builds": time_builds,
}

if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for part_name in sys.argv[3:] or PARTS:
        PARTS[part_name]()
    exit_with_status()
