"""ddpm-cifar10-32 compared with Pruna, at other batch sizes, by solver, and each method against fewer steps.

    python benchmarks/diffusion.py DIRECTORY PRUNA_PYTHON [PART...]

DIRECTORY caches the original's images between runs, and receives samples.png. PRUNA_PYTHON is the interpreter
of an environment that has pruna. Pruna sends telemetry by default, so download the models first and run this
without a network. PART is `beside_pruna`, `batches`, `solvers` or `against_fewer_steps`.
"""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import EXAMPLES, check_target, exit_with_status, open_evaluator
from PIL import Image

from parefront.measure.evaluator import Evaluator
from parefront.measure.plan import EvaluationPlan
from parefront.measure.timer import LatencyTimer, TimingTarget
from parefront.models.config import WorkloadConfig
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.loading import open_workload
from parefront.models.model import Model
from parefront.models.workload import Workload
from parefront.recipes.build import build_variant
from parefront.recipes.recipe import resolve_recipe
from parefront.recipes.variant import Variant
from parefront.report.formatting import format_estimate
from parefront.results.records import CallMeasurement, Timing
from parefront.results.specs import MethodSpec
from parefront.results.statistics import Estimate, estimate_mean
from parefront.results.summary import estimate_score, estimate_speedup, get_mean_latency
from parefront.runtimes.torch_engine import TorchEngine

MODEL = "google/ddpm-cifar10-32"
OUTPUT_DIRECTORY = Path(sys.argv[1])
PRUNA_PYTHON = sys.argv[2]
BENCHMARKS_DIRECTORY = Path(__file__).parent
EXAMPLE_TARGETS = {"fast": (25, 30), "faithful": (18, 35)}  # The minimum speed-up, and PSNR in dB.
SCORING_PLAN = EvaluationPlan("run", timing="none")

_example_variants: dict[str, Variant] = {}


class PrunaPipeline:
    """A proxy for the pipeline in a process that runs pruna_peer.py."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def set_progress_bar_config(self, **_: object) -> None:
        pass

    def __call__(self, generator: list[torch.Generator], **_: object) -> tuple[np.ndarray]:
        seeds = [rng.initial_seed() for rng in generator]
        print(json.dumps(seeds), file=self._process.stdin, flush=True)
        images = np.array(json.loads(self._process.stdout.readline()), np.float32)
        return (images,)


def create_sampler_spec(solver: str, steps: int, **options: object) -> MethodSpec:
    return {"method": "sampler", "solver": solver, "steps": steps, **options}


def get_or_build_example(workload: Workload, name: str) -> Variant:
    if name not in _example_variants:
        _example_variants[name] = build_variant(workload, resolve_recipe(EXAMPLES / f"cifar10-{name}.yaml"))
    return _example_variants[name]


def time_models(workload: Workload, models: list[Model], budget_s: float) -> list[Timing]:
    """Time `models` as `parefront run` does: warm each one up, and repeat a short call within its round."""
    denoiser = workload.require(Denoiser)

    def render_batch(model: Model, _iteration: int) -> CallMeasurement:
        denoiser.render(model, workload.get_samples("held-out", workload.batch_size))
        return {}

    # Pruna runs in another process: its CPU time must not count as contention, and its threads need time
    # to become idle.
    timer = LatencyTimer(core_count=0)
    targets = [TimingTarget(partial(render_batch, model), lambda: time.sleep(0.2)) for model in models]
    for target in targets:
        target.warm_latency_s = timer.time_call(target, 0)["latency_s"]
    return timer.time_interleaved(targets, precision=0.01, budget_s=budget_s)


def save_image_grid(image_rows: list[torch.Tensor], path: Path) -> None:
    """Save each batch of `image_rows` as one row of a grid, enlarged four times."""
    grid = torch.cat([torch.cat(list(images), dim=2) for images in image_rows], dim=1)
    pixels = grid.permute(1, 2, 0).mul(255).round().byte().numpy()
    Image.fromarray(pixels.repeat(4, axis=0).repeat(4, axis=1)).save(path)


def compare_with_pruna() -> None:
    command = [PRUNA_PYTHON, str(BENCHMARKS_DIRECTORY / "pruna_peer.py"), MODEL, str(torch.get_num_threads())]
    with (
        open_evaluator(MODEL, OUTPUT_DIRECTORY, samples=64, metric="dino", device="cpu") as evaluator,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
    ):
        workload = evaluator.workload
        variants = {name: get_or_build_example(workload, name) for name in EXAMPLE_TARGETS}
        baseline_request = resolve_recipe({"apply": [create_sampler_spec("dpm++", 10)]})
        variants["DPM-Solver++, 10 steps"] = build_variant(workload, baseline_request)
        engines = {name: variant.engine.require(TorchEngine, name) for name, variant in variants.items()}
        engines["Pruna DeepCache"] = TorchEngine(workload, PrunaPipeline(process))
        scores = {
            name: evaluator.quality_evaluator.score_all_samples(engine, SCORING_PLAN).scores
            for name, engine in engines.items()
        }
        models = [workload.model, *(engine.model for engine in engines.values())]
        samples = workload.get_samples("held-out", 8)
        image_rows = [workload.require(Denoiser).render(model, samples) for model in models]
        original_timing, *timings = time_models(workload, models, budget_s=200)

    save_image_grid(image_rows, OUTPUT_DIRECTORY / "samples.png")
    print(f"original: {np.mean(original_timing.original_s):.2f} s, {len(original_timing.rounds)} rounds")
    for name, timing in zip(engines, timings, strict=True):
        estimates = {metric: estimate_score(metric, score.values) for metric, score in scores[name].items()}
        speedup = estimate_speedup(timing)
        quality = ", ".join(f"{metric} {format_estimate(estimate)}" for metric, estimate in estimates.items())
        print(f"{name}: {format_estimate(speedup)}x, {quality}")
        if name in EXAMPLE_TARGETS:
            min_speedup, min_psnr = EXAMPLE_TARGETS[name]
            psnr = estimates["psnr"]
            check_target(
                f"{name} is {min_speedup}x as fast", format_estimate(speedup), speedup.value >= min_speedup
            )
            check_target(f"{name} has {min_psnr} dB", format_estimate(psnr), psnr.value >= min_psnr)


def measure_batch_sizes() -> None:
    with open_evaluator(MODEL, OUTPUT_DIRECTORY, device="cpu") as evaluator:
        original = evaluator.workload.model
        example_models = [get_or_build_example(evaluator.workload, name).model for name in EXAMPLE_TARGETS]
        for batch_size in (1, 16):
            workload = open_workload(original, WorkloadConfig(batch_size=batch_size))
            _, *timings = time_models(workload, [original, *example_models], budget_s=20)
            for name, timing in zip(EXAMPLE_TARGETS, timings, strict=True):
                speedup = estimate_speedup(timing)
                description = f"{name} at batch {batch_size} is 10x as fast"
                check_target(description, format_estimate(speedup), speedup.value >= 10)


def build_and_score(evaluator: Evaluator, *methods: MethodSpec) -> tuple[Variant, Estimate]:
    """Return the variant that applies `methods`, and its PSNR."""
    variant = build_variant(evaluator.workload, resolve_recipe({"apply": methods}))
    scores = evaluator.quality_evaluator.score_all_samples(variant.engine, SCORING_PLAN).scores
    return variant, estimate_mean(scores["psnr"].values)


def compare_with_schedulers(evaluator: Evaluator, model_name: str, steps: int, spacings: list[str]) -> None:
    """Check that the fitted solver has a higher PSNR than each diffusers scheduler."""
    scheduler_psnrs = {}
    for solver in ("ddim", "dpm++", "unipc"):
        for spacing in spacings:
            _, psnr = build_and_score(evaluator, create_sampler_spec(solver, steps, spacing=spacing))
            scheduler_psnrs[f"{solver}, {spacing} spacing"] = psnr
    best_scheduler, best_psnr = max(scheduler_psnrs.items(), key=lambda item: item[1].value)
    _, fitted_psnr = build_and_score(evaluator, create_sampler_spec("fitted", steps))
    check_target(
        f"{model_name}: fitted outperforms the diffusers schedulers at {steps} calls",
        f"{format_estimate(fitted_psnr)} dB against {format_estimate(best_psnr)} for {best_scheduler}",
        fitted_psnr.value > best_psnr.value,
    )


def compare_solvers() -> None:
    with open_evaluator(MODEL, OUTPUT_DIRECTORY, samples=12, device="cpu") as evaluator:
        for steps in (4, 6, 8):
            compare_with_schedulers(evaluator, "CIFAR", steps, ["leading", "trailing"])
    sys.path.append(str(BENCHMARKS_DIRECTORY.parent / "tests"))
    import tiny

    with open_evaluator(tiny.create_sd3(), OUTPUT_DIRECTORY) as evaluator:
        compare_with_schedulers(evaluator, "a tiny SD3 with guidance", 6, ["own"])


def compare_with_fewer_steps() -> None:
    """Compare each method plus the fitted solver with that solver alone, at the same latency."""
    eight_steps = create_sampler_spec("fitted", 8)
    narrow_resnets = {"method": "narrow_resnets", "ratio": 0.25}
    baselines = {f"{steps} steps": [create_sampler_spec("fitted", steps)] for steps in (2, 4, 6, 8)}
    candidates: dict[str, list[MethodSpec]] = {
        "cache, interval 2": [{"method": "cache", "interval": 2}, eight_steps],
        "cache, interval 2, depth 3, order 1": [
            {"method": "cache", "interval": 2, "depth": 3, "order": 1},
            eight_steps,
        ],
        "cache, steps 5 and 7": [{"method": "cache", "reuse_at": [5, 7]}, eight_steps],
        "drop_blocks, ratio 0.2": [{"method": "drop_blocks", "ratio": 0.2}, eight_steps],
        "merge_tokens, ratio 0.5": [{"method": "merge_tokens", "ratio": 0.5}, eight_steps],
        "narrow_resnets, ratio 0.25": [narrow_resnets, eight_steps],
        "narrow_resnets, then distil": [narrow_resnets, {"method": "distil", "budget": 90}, eight_steps],
        "distil_steps, 2 steps": [{"method": "distil_steps", "budget": 90}, create_sampler_spec("fitted", 2)],
    }
    variants: dict[str, Variant] = {}
    psnrs: dict[str, Estimate] = {}
    with open_evaluator(MODEL, OUTPUT_DIRECTORY, samples=12, device="cpu") as evaluator:
        for name, methods in (baselines | candidates).items():
            variants[name], psnrs[name] = build_and_score(evaluator, *methods)
        models = [variant.model for variant in variants.values()]
        timings = time_models(evaluator.workload, models, budget_s=1)

    latencies = {
        name: np.mean([get_mean_latency(calls) for calls in timing.rounds])
        for name, timing in zip(variants, timings, strict=True)
    }
    baseline_latencies = [latencies[name] for name in baselines]
    baseline_psnrs = [psnrs[name].value for name in baselines]
    for name, variant in variants.items():
        baseline_psnr = np.interp(latencies[name], baseline_latencies, baseline_psnrs)
        result = f"{latencies[name]:.2f} s, {format_estimate(psnrs[name])} dB"
        print(f"{name}: {result}; fewer steps {baseline_psnr:.1f}", *variant.notes)


PARTS = {
    "beside_pruna": compare_with_pruna,
    "batches": measure_batch_sizes,
    "solvers": compare_solvers,
    "against_fewer_steps": compare_with_fewer_steps,
}

if __name__ == "__main__":
    for part_name in sys.argv[3:] or PARTS:
        PARTS[part_name]()
    exit_with_status()
