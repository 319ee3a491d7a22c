"""Helpers that the benchmarks share."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn
from unittest.mock import patch

import moocore
import numpy as np
import psutil

import parefront
from parefront.api.jobs import create_job
from parefront.measure.evaluator import Evaluator
from parefront.results.metrics import METRICS
from parefront.results.objectives import get_cost_vector
from parefront.results.records import Record, Timing
from parefront.results.statistics import Estimate, estimate_geometric_mean
from parefront.results.summary import get_mean_latency
from parefront.search.in_memory_study import PendingTrial
from parefront.search.runner import SearchRunner

EXAMPLES = Path(__file__).parents[1] / "examples"

_POLL_INTERVAL_S = 0.1
# If the process tree were listed more often, the command would detect contention.
_POLLS_PER_PROCESS_LISTING = 20

_missed_targets: list[str] = []


@dataclass(frozen=True)
class CommandMeasurement:
    duration_s: float
    peak_bytes: int  # The peak of the total resident memory of all its processes.
    stdout: str


class _SearchStoppedError(Exception):
    """Ends a search from inside its trial loop."""


def check_target(description: str, measurement: str, is_met: bool) -> None:
    """Print whether a target is met, and record the result for `exit_with_status`."""
    print(f"{'met   ' if is_met else 'MISSED'}  {description}: {measurement}", flush=True)
    if not is_met:
        _missed_targets.append(description)


def exit_with_status() -> NoReturn:
    """Exit with status 1 if a target was missed, or else with 0."""
    sys.exit(1 if _missed_targets else 0)


@contextmanager
def open_evaluator(
    model: object, output_directory: Path | None = None, **options: object
) -> Iterator[Evaluator]:
    """Yield the evaluator that `parefront run` uses in its worker, for several measurements."""
    with tempfile.TemporaryDirectory() as directory:
        scratch_directory = Path(directory)
        job = create_job(model, options, None, output_directory or scratch_directory)
        yield Evaluator(job, scratch_directory)


def measure_command(*arguments: object) -> CommandMeasurement:
    """Run `parefront` with `arguments`. Raise CalledProcessError if it fails."""
    command = [sys.executable, "-m", "parefront", *map(str, arguments)]
    start_time = time.perf_counter()
    peak_bytes = 0
    with tempfile.TemporaryFile("w+") as output, psutil.Popen(command, stdout=output) as process:
        process_tree: list[psutil.Process] = [process]
        poll_count = 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                if poll_count % _POLLS_PER_PROCESS_LISTING == 0:
                    process_tree = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
            poll_count += 1
            time.sleep(_POLL_INTERVAL_S)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return CommandMeasurement(time.perf_counter() - start_time, peak_bytes, output.read())


def estimate_relative_speed(timing: Timing, reference: Timing) -> Estimate:
    """Return the speed-up of `timing` over `reference`, which was measured in the same rounds."""
    ratios = [
        get_mean_latency(reference_calls) / get_mean_latency(calls)
        for reference_calls, calls in zip(reference.rounds, timing.rounds, strict=True)
    ]
    return estimate_geometric_mean(ratios)


def watch_search(should_stop: Callable[[list[Record], float], bool], *arguments, **options) -> None:
    """Call `parefront.run_study` with `arguments` and `options`, until `should_stop` returns True.

    After each trial, `should_stop` receives the records of all trials and the seconds since the start,
    excluding the time spent in `should_stop`.
    """
    records: list[Record] = []
    store_trial = SearchRunner._store_trial
    start_time = time.monotonic()

    def store_and_check_trial(
        runner: SearchRunner, pending_trial: PendingTrial, record: Record, duration_s: float
    ) -> None:
        nonlocal start_time
        store_trial(runner, pending_trial, record, duration_s)
        records.append(record)
        elapsed_s = time.monotonic() - start_time
        if should_stop(records, elapsed_s):
            raise _SearchStoppedError
        start_time = time.monotonic() - elapsed_s

    with patch.object(SearchRunner, "_store_trial", store_and_check_trial), suppress(_SearchStoppedError):
        parefront.run_study(*arguments, trials=1000, **options)


def compute_hypervolume(
    points: list[dict[str, float]], objectives: dict[str, bool], original_value: float
) -> float:
    """Return the hypervolume of `points`.

    The reference point is `original_value` in latency or size, and the degraded threshold in quality.
    """
    reference_point = {name: METRICS[name].degraded_threshold or original_value for name in objectives}
    costs = np.array([get_cost_vector(point, objectives) for point in points])
    return moocore.hypervolume(costs, ref=get_cost_vector(reference_point, objectives))
