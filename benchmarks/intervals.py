"""The coverage of the speed-up intervals, on an idle machine and under contention."""

import statistics
import subprocess
import sys
import time

from common import check_target, exit_with_status, open_evaluator

from parefront.compress import METHODS, Draft, Method, Phase
from parefront.measure.evaluator import Evaluator
from parefront.measure.plan import EvaluationPlan
from parefront.models.hooks import MethodCall, add_hook
from parefront.recipes.recipe import RecipeLike, resolve_recipe
from parefront.results.statistics import Estimate
from parefront.results.summary import compute_metrics

BURSTY_LOAD_CODE = """
import random, time
while True:
    end_time = time.monotonic() + random.uniform(0.1, 1)
    while time.monotonic() < end_time:
        pass
    time.sleep(random.uniform(0.2, 2))
"""


class SlowDown(Method):
    """Extend each call of `generate` by 5%, in a busy wait."""

    method: str = "slow_down"

    phase = Phase.CONTROL

    def apply(self, draft: Draft) -> None:
        add_hook(draft.model, "generate", generate_with_delay)


def generate_with_delay(call_next: MethodCall, *args: object, **kwargs: object) -> object:
    start_time = time.perf_counter()
    output = call_next(*args, **kwargs)
    end_time = start_time + 1.05 * (time.perf_counter() - start_time)
    while time.perf_counter() < end_time:
        pass
    return output


def measure_speedups(evaluator: Evaluator, recipe: RecipeLike, run_count: int) -> list[Estimate]:
    """Return the speed-up of `recipe` in each of `run_count` runs, and print a summary."""
    plan = EvaluationPlan("run")
    records = [
        evaluator.measure_and_release_variants([resolve_recipe(recipe)], plan)[1] for _ in range(run_count)
    ]
    speedups = [compute_metrics(record)["speedup"] for record in records]
    timings = [record.timing for record in records]
    half_width = statistics.median(speedup.high / speedup.value - 1 for speedup in speedups)
    print(
        f"median speed-up {statistics.median(speedup.value for speedup in speedups):.3f}, "
        f"median half-width {half_width:.1%}, "
        f"{sum(len(timing.rounds) for timing in timings)} rounds used, "
        f"{sum(timing.contended_round_count for timing in timings)} discarded, "
        f"{sum(timing.is_contended for timing in timings)} runs flagged as contended, "
        f"maximum KL {max(compute_metrics(record)['kl'].value for record in records)}"
    )
    return speedups


def check_coverage(evaluator: Evaluator, scenario: str) -> None:
    covered_count = sum(speedup.contains(1) for speedup in measure_speedups(evaluator, "identity", 40))
    description = f"{scenario}: 1.0 is inside the interval 36 times in 40"
    check_target(description, str(covered_count), covered_count >= 36)


def check_slowdown_detection(evaluator: Evaluator) -> None:
    speedups = measure_speedups(evaluator, {"apply": [{"method": "slow_down"}]}, 10)
    detected_count = sum(speedup.high < 1 for speedup in speedups)
    check_target("idle: a 5% slowdown is detected 9 times in 10", str(detected_count), detected_count >= 9)


def main() -> None:
    METHODS[SlowDown.name()] = SlowDown
    with open_evaluator(
        "distilbert/distilgpt2", prompt_tokens=16, new_tokens=4, samples=2, max_timing=8
    ) as evaluator:
        check_coverage(evaluator, "idle")
        check_slowdown_detection(evaluator)
        with subprocess.Popen([sys.executable, "-c", BURSTY_LOAD_CODE]) as load_process:
            try:
                check_coverage(evaluator, "bursty load")
            finally:
                load_process.kill()
    exit_with_status()


if __name__ == "__main__":
    main()
