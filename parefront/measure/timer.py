"""Paired, interleaved timing rounds, until each speed-up has the requested precision."""

import gc
import itertools
import random
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from parefront.core.progress import report_progress
from parefront.measure.contention import ContentionMonitor, wait_until_idle, wait_until_uncontended
from parefront.results.records import CallMeasurement, Timing
from parefront.results.summary import estimate_speedup, get_mean_latency

type Round = list[list[CallMeasurement]]  # The calls of each target, or none if it has left the rounds.
type TargetSelector = Callable[[list[Timing]], Collection[int]]  # The indices that need more rounds.

LONG_CALL_S = 2  # On a CPU, the cost of a cold start is below the noise of a call this long.
MIN_ROUNDS = 3
_MIN_ROUNDS_FOR_PRECISION = 6  # Fewer rounds may reach the precision by chance.
_MAX_REPEATS = 5
_MAX_WARM_UP_CALLS = 10
_WARM_UP_RATIO = 0.9  # Warm-up continues while a call takes less than this fraction of the previous one.
_MAX_PRECISION_DURATION_S = 45
_MIN_ROUNDS_FOR_SELECTION = 4
_MAX_TRIAL_ROUNDS = 4
_MAX_TRIAL_TIMING_S = 2.5
_LONG_TRIAL_CALL_S = 1  # A trial's estimate tolerates the cold start of a call this long.
_MAX_ATTEMPTS = 3  # For calls that were contended.
_MAX_RETRIED_DURATION_S = 5  # A longer call would meet the next burst of load too.
_CONTENTION_TIMEOUT_S = 4
_RETRY_BACKOFF_S = 60  # After that timeout, the load counts as constant for this long.


@dataclass
class TimingTarget:
    call: Callable[[int], CallMeasurement]  # Makes the call of an iteration, and waits for the device.
    prepare: Callable[[], None] = lambda: None  # Untimed, before each sequence of its calls.
    reallocate: Callable[[], None] = lambda: None  # Moves its weights in memory, before each timed round.
    get_process_ids: Callable[[], tuple[int, ...]] = lambda: ()  # Its processes other than this one.
    call_with_early_exit: Callable[[int], CallMeasurement] | None = None  # See `Batch.allows_early_exit`.
    max_repeats: int = _MAX_REPEATS  # Of its call in one round.
    warm_latency_s: float = 0  # Of the last warm-up call, or 0 before the first.


@dataclass
class LatencyTimer:
    core_count: int  # The cores that a call can keep busy.
    read_joules: Callable[[], float] | None = None
    _next_retry_time: float = 0

    def warm_up(self, target: TimingTarget, stops_after_long_call: bool = False) -> float:
        """Call `target` until a call is no faster than the previous one. Return the seconds until then.

        With `stops_after_long_call`, a first call of `LONG_CALL_S` or more is the only one.
        """
        target.prepare()
        latencies = [target.warm_latency_s or self.time_call(target, 0)["latency_s"]]
        if stops_after_long_call and latencies[0] >= LONG_CALL_S:
            target.warm_latency_s = latencies[0]
            return latencies[0]
        while len(latencies) < _MAX_WARM_UP_CALLS:
            latencies.append(self.time_call(target, 0)["latency_s"])
            if latencies[-1] >= _WARM_UP_RATIO * latencies[-2]:
                break
        target.warm_latency_s = latencies[-1]
        return sum(latencies[:-1])

    def time_interleaved(
        self,
        targets: list[TimingTarget],
        precision: float,
        budget_s: float,
        select_targets: TargetSelector | None = None,
    ) -> list[Timing]:
        """Return the timing of each target. The first is the original. A contended round is repeated.

        After the first rounds, only the original and the result of `select_targets` are timed further.
        """
        active_indices = set(range(len(targets)))
        uncontended_rounds: list[Round] = []
        contended_rounds: list[Round] = []
        start_time = time.monotonic()
        with _disable_garbage_collection(), report_progress("Timing") as update_progress:
            for iteration, order in enumerate(_iterate_orders(len(targets))):
                round_start_time = time.monotonic()
                active_order = [index for index in order if index in active_indices]
                calls, is_contended = self._run_round(targets, active_order, iteration)
                if is_contended:
                    contended_rounds.append(calls)
                else:
                    uncontended_rounds.append(calls)
                round_count = iteration + 1
                elapsed_s = time.monotonic() - start_time
                update_progress(min(elapsed_s / max(budget_s, 1e-9), round_count / MIN_ROUNDS))
                if select_targets and len(uncontended_rounds) >= _MIN_ROUNDS_FOR_SELECTION:
                    active_indices &= {0, *select_targets(_create_timings(uncontended_rounds))}
                if _has_precision(uncontended_rounds, active_indices, precision):
                    break
                next_round_end_s = elapsed_s + time.monotonic() - round_start_time
                if round_count >= MIN_ROUNDS and next_round_end_s > budget_s:
                    break
        if len(uncontended_rounds) < MIN_ROUNDS:
            return _create_timings(uncontended_rounds + contended_rounds, is_contended=True)
        return _create_timings(uncontended_rounds, contended_round_count=len(contended_rounds))

    def time_trial(self, target: TimingTarget, original: TimingTarget, needs_warm_up: bool = False) -> Timing:
        """Time a few calls that may exit early, each paired with one of `original`, to rank a trial.

        Only a long call counts when cold, unless `needs_warm_up`.
        """
        target, original = _enable_early_exit(target), _enable_early_exit(original)
        rounds: list[Round] = []
        with _disable_garbage_collection():
            target.prepare()
            cold_call = self.time_call(target, 0)
            if not needs_warm_up and _get_duration(cold_call) >= _LONG_TRIAL_CALL_S:
                (original_calls, _), _ = self._run_round([original, target], [0], 0, is_final=False)
                rounds.append([original_calls, [cold_call]])
            elapsed_s = sum(_get_duration(call) for calls in rounds for (call,) in calls)
            # Another round follows if it will probably end in time.
            while len(rounds) < _MAX_TRIAL_ROUNDS and elapsed_s * (
                len(rounds) + 1
            ) <= _MAX_TRIAL_TIMING_S * len(rounds):
                start_time = time.monotonic()
                order = [0, 1] if len(rounds) % 2 else [1, 0]
                calls, _ = self._run_round([original, target], order, len(rounds), is_final=False)
                rounds.append(calls)
                elapsed_s += time.monotonic() - start_time
        _, timing = _create_timings(rounds)
        return timing.model_copy(update={"interleaved": False})

    def estimate_latency(self, target: TimingTarget) -> float:
        """Return the mean latency over the iterations that a trial times, from calls that may exit early."""
        target = _enable_early_exit(target)
        return get_mean_latency([self.time_call(target, iteration) for iteration in range(_MAX_TRIAL_ROUNDS)])

    def time_pair(self, target: TimingTarget, reference: TimingTarget) -> float:
        """Estimate the latency of `target` over that of `reference`, from a few seconds' fastest calls."""
        latencies: list[float] = []
        reference_latencies: list[float] = []
        target, reference = _enable_early_exit(target), _enable_early_exit(reference)
        start_time = time.monotonic()
        with _disable_garbage_collection():
            for iteration in range(2 * _MAX_REPEATS):
                latencies.append(self.time_call(target, iteration)["latency_s"])
                reference_latencies.append(self.time_call(reference, iteration)["latency_s"])
                elapsed_s = time.monotonic() - start_time
                if iteration > 0 and elapsed_s >= _MAX_TRIAL_TIMING_S:  # The first iteration may be cold.
                    break
        return min(latencies) / min(reference_latencies)

    def time_call(self, target: TimingTarget, iteration: int) -> CallMeasurement:
        """Make one call. Its latency and energy include the estimate for any steps that it skipped."""
        initial_joules = self.read_joules() if self.read_joules else 0
        start_time = time.perf_counter()
        call = target.call(iteration)
        duration_s = time.perf_counter() - start_time
        call = call | {"latency_s": duration_s + call.get("skipped_s", 0)}
        if self.read_joules:
            call["energy_j"] = (self.read_joules() - initial_joules) * call["latency_s"] / duration_s
        return call

    def _run_round(
        self, targets: list[TimingTarget], order: list[int], iteration: int, is_final: bool = True
    ) -> tuple[Round, bool]:
        """Return the calls of one round, and whether it was contended. A final round repeats fast calls."""
        calls: Round = [[] for _ in targets]
        is_contended = False
        for index in order:
            target = targets[index]
            target.prepare()
            repeat_count = 1
            if is_final:
                target.reallocate()
                repeat_count = min(
                    target.max_repeats,
                    _get_repeat_count(target.warm_latency_s, targets[0].warm_latency_s, len(targets)),
                )
            process_ids = _list_process_ids(targets)  # Loading weights may have restarted a process.
            calls[index], was_contended = self._time_with_retries(
                target, iteration, repeat_count, process_ids
            )
            is_contended |= was_contended
        return calls, is_contended

    def _time_with_retries(
        self, target: TimingTarget, iteration: int, repeat_count: int, process_ids: list[int]
    ) -> tuple[list[CallMeasurement], bool]:
        """Return the calls of the first uncontended attempt and False, or of the fastest one and True."""
        attempts: list[list[CallMeasurement]] = []
        while not attempts or self._wait_for_retry(attempts, process_ids):
            wait_until_idle(process_ids)
            monitor = ContentionMonitor(self.core_count, process_ids)
            attempts.append([self.time_call(target, iteration) for _ in range(repeat_count)])
            if not monitor.is_contended():
                return attempts[-1], False
        return min(attempts, key=get_mean_latency), True

    def _wait_for_retry(self, attempts: list[list[CallMeasurement]], process_ids: list[int]) -> bool:
        """Wait for a burst of load to end. Return whether another attempt is then worth its time."""
        is_long = sum(map(_get_duration, attempts[-1])) > _MAX_RETRIED_DURATION_S
        if is_long or len(attempts) >= _MAX_ATTEMPTS or time.monotonic() < self._next_retry_time:
            return False
        if wait_until_uncontended(self.core_count, process_ids, _CONTENTION_TIMEOUT_S):
            return True
        self._next_retry_time = time.monotonic() + _RETRY_BACKOFF_S
        return False


def estimate_timing_duration(original_s: float, latencies: list[float]) -> float:
    """Return the minimum budget in seconds for timing variants with `latencies` beside the original."""
    target_count = len(latencies) + 1
    round_s = original_s + sum(
        latency_s * _get_repeat_count(latency_s, original_s, target_count) for latency_s in latencies
    )
    return max(MIN_ROUNDS * round_s, min(_MIN_ROUNDS_FOR_PRECISION * round_s, _MAX_PRECISION_DURATION_S))


def _get_repeat_count(latency_s: float, original_s: float, target_count: int) -> int:
    """The original's call dominates a round, so repeats of a much faster call add little to it."""
    return min(_MAX_REPEATS, max(1, int(original_s / latency_s / target_count)))


def _enable_early_exit(target: TimingTarget) -> TimingTarget:
    return replace(target, call=target.call_with_early_exit or target.call)


def _get_duration(call: CallMeasurement) -> float:
    """Return the seconds for which the call really ran."""
    return call["latency_s"] - call.get("skipped_s", 0)


def _list_process_ids(targets: list[TimingTarget]) -> list[int]:
    return [process_id for target in targets for process_id in target.get_process_ids()]


def _iterate_orders(target_count: int) -> Iterator[list[int]]:
    """Yield random orders, each followed by its reverse, which cancels a linear drift."""
    rng = random.Random()
    while True:
        order = rng.sample(range(target_count), target_count)
        yield order
        yield order[::-1]


def _create_timings(
    rounds: list[Round], contended_round_count: int = 0, is_contended: bool = False
) -> list[Timing]:
    original_latencies = [get_mean_latency(calls[0]) for calls in rounds]
    return [
        Timing(
            rounds=[calls for calls in target_rounds if calls],
            original_s=list(itertools.compress(original_latencies, target_rounds)),
            contended_round_count=contended_round_count,
            is_contended=is_contended,
        )
        for target_rounds in zip(*rounds, strict=True)
    ]


def _has_precision(rounds: list[Round], indices: Collection[int], precision: float) -> bool:
    if len(rounds) < _MIN_ROUNDS_FOR_PRECISION:
        return False
    timings = _create_timings(rounds)
    speedups = [estimate_speedup(timings[index]) for index in indices]
    return all(speedup.high and speedup.high <= speedup.value * (1 + precision) for speedup in speedups)


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """A full collection would add its duration to whichever call is running."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
