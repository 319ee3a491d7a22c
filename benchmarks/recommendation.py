"""Whether a short default search recommends the right variant and maps every family.

    python benchmarks/recommendation.py OUTPUT_DIRECTORY PART [SEED...]

PART is `quiet` or `bursty` (the README's search of SmolLM2, 5 minutes for each seed), `retime` (after those),
or `cifar10` (10 minutes for each seed).
"""

import json
import multiprocessing
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

from common import check_target, exit_with_status, open_evaluator
from search import CORE_COUNT, build_engine, create_timing_target

import parefront
from parefront.measure.timer import LatencyTimer
from parefront.report.comparison import Comparison
from parefront.report.entries import Entry
from parefront.report.families import serialize_families
from parefront.report.formatting import format_estimate
from parefront.results.summary import estimate_speedup

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_KL = 0.01
TOLERANCE = 0.15
RETIMING_S = 200


def generate_bursts(seed: int) -> None:
    """Keep one core busy for 0.5 to 2 s, with pauses of 2 to 8 s."""
    rng = random.Random(seed)
    while True:
        time.sleep(rng.uniform(2, 8))
        deadline = time.monotonic() + rng.uniform(0.5, 2)
        while time.monotonic() < deadline:
            pass


def run_search(model: str, directory: Path, seed: int, budget_s: int, min_trial_count: int) -> Entry:
    """Search through the CLI, check the targets that all parts share, and return the recommendation."""
    shutil.rmtree(directory, ignore_errors=True)
    arguments = ["search", model, f"--budget={budget_s}", f"--seed={seed}", f"--out={directory}"]
    start_time = time.monotonic()
    subprocess.run([sys.executable, "-m", "parefront", *arguments], check=True, capture_output=True)
    duration_s = time.monotonic() - start_time
    comparison = parefront.compare(directory)
    trial_count = len(comparison.variants) - 1
    check_target(f"{directory.name}: within its budget", f"{duration_s:.0f} s", duration_s <= budget_s)
    check_target(
        f"{directory.name}: {min_trial_count} trials", str(trial_count), trial_count >= min_trial_count
    )
    check_map(directory.name, comparison)
    return comparison.pick


def check_map(name: str, comparison: Comparison) -> None:
    families = serialize_families(comparison)
    point_counts = {family: len(curve["points"]) for family, curve in families.items()}
    unsupported_families = comparison.records[0].provenance.unmapped_families
    is_mapped = all(count >= 2 or family in unsupported_families for family, count in point_counts.items())
    check_target(f"{name}: each family mapped or explained", str(point_counts), is_mapped)
    parts = list(comparison.attribution.parts) if comparison.attribution else []
    is_complete = bool(parts) and not any(part.startswith(("not measured", "unexplained")) for part in parts)
    check_target(f"{name}: a complete ablation", str(parts), is_complete)


def check_language_search(directory: Path, seed: int, is_quiet: bool) -> None:
    pick = run_search(LANGUAGE_MODEL, directory, seed, budget_s=300, min_trial_count=18)
    kl, speedup = pick.metrics["kl"], pick.metrics["speedup"]
    check_target(f"{directory.name}: KL <= {MAX_KL}", format_estimate(kl), kl.high <= MAX_KL)
    if is_quiet:
        summary = f"{format_estimate(speedup, 'x')} from {speedup.n} rounds"
        is_narrow = speedup.high <= (1 + TOLERANCE) * speedup.value
        check_target(f"{directory.name}: a speed-up interval within 15%", summary, is_narrow)


def check_under_load(directory: Path, seed: int) -> None:
    load = multiprocessing.Process(target=generate_bursts, args=[seed])
    load.start()
    try:
        check_language_search(directory, seed, is_quiet=False)
    finally:
        load.kill()


def check_diffusion_search(directory: Path, seed: int) -> None:
    pick = run_search("google/ddpm-cifar10-32", directory, seed, budget_s=600, min_trial_count=20)
    dino, speedup = pick.metrics["dino"], pick.metrics["speedup"]
    summary = f"{format_estimate(speedup, 'x')} at {format_estimate(dino)}"
    check_target(f"{directory.name}: 12x at dino >= 0.9", summary, speedup.value >= 12 and dino.low >= 0.9)


def retime_trials(output_directory: Path) -> None:
    """Time the trials within the tolerance of all searches together, on the held-out requests of seed 0."""
    directories = sorted([*output_directory.glob("quiet-*"), *output_directory.glob("bursty-*")])
    comparisons = {directory.name: parefront.compare(directory) for directory in directories}
    recipes_by_search = {
        name: [
            json.dumps(entry.record.recipe)
            for entry in comparison.variants[1:]
            if entry.status != "failed" and entry.metrics["kl"].value <= MAX_KL
        ]
        for name, comparison in comparisons.items()
    }
    recipes = list(dict.fromkeys(recipe for recipes in recipes_by_search.values() for recipe in recipes))
    with open_evaluator(LANGUAGE_MODEL, directories[0]) as evaluator:
        targets = [
            create_timing_target(evaluator, build_engine(evaluator, json.loads(item))) for item in recipes
        ]
        evaluator.workload.get_timed_batch("held-out", 0)
        for target in targets:
            target.call(0)
        timings = LatencyTimer(CORE_COUNT).time_interleaved(targets, precision=0.02, budget_s=RETIMING_S)
    speeds = {recipe: estimate_speedup(timing) for recipe, timing in zip(recipes, timings, strict=True)}
    for recipe, speed in speeds.items():
        print(f"{format_estimate(speed)} from {speed.n} rounds: {recipe:.300}")
    for name, comparison in comparisons.items():
        best_speed = max(speeds[recipe].value for recipe in recipes_by_search[name])
        ratio = speeds[json.dumps(comparison.pick.record.recipe)].value / best_speed
        check_target(f"{name}: within 15% of its best trial", f"{ratio:.2f}", ratio >= 1 - TOLERANCE)


def main() -> None:
    output_directory, part_name, *seeds = sys.argv[1:]
    parts = {
        "quiet": lambda directory, seed: check_language_search(directory, seed, is_quiet=True),
        "bursty": check_under_load,
        "cifar10": check_diffusion_search,
    }
    if part_name == "retime":
        retime_trials(Path(output_directory))
    for seed in seeds:
        parts[part_name](Path(output_directory, f"{part_name}-{seed}"), int(seed))
    exit_with_status()


if __name__ == "__main__":
    main()
