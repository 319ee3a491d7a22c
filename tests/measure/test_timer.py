"""Interleaved timing, contention detection and the energy counter."""

import math
import random
import subprocess
import sys
import time

import numpy as np
import pytest

from parefront.measure import timer
from parefront.measure.contention import ContentionMonitor, get_usable_cores
from parefront.measure.energy import create_rapl_counter
from parefront.measure.timer import LatencyTimer, TimingTarget
from parefront.results.summary import estimate_speedup


class SimulatedMachine:
    """A fake clock and contention monitor. Calls advance the clock, so that they take no real time."""

    def __init__(self, monkeypatch):
        self.now = 0.0
        self.rng = random.Random(0)
        self.contention_probability = 0
        self._was_contended = False
        monkeypatch.setattr(timer, "time", self)
        monkeypatch.setattr(timer, "wait_until_idle", lambda *_: None)
        monkeypatch.setattr(timer, "wait_until_uncontended", lambda *_: self.contention_probability < 1)
        monkeypatch.setattr(timer, "ContentionMonitor", lambda *_: self)
        monkeypatch.setattr(timer.random, "Random", lambda: self.rng)

    def monotonic(self):
        return self.now

    def perf_counter(self):
        return self.now

    def is_contended(self):
        return self._was_contended

    def create_target(self, get_latency_s, noise=0.0):
        def call(iteration):
            probability = self.contention_probability
            self._was_contended = probability > 0 and self.rng.random() < probability
            slowdown = 3 if self._was_contended else 1
            self.now += get_latency_s() * math.exp(self.rng.gauss(0, noise)) * slowdown
            return {}

        return TimingTarget(call, warm_latency_s=1)

    def time_variant(self, latency_s, noise, budget_s=200):
        """Return the timing of a variant, interleaved with an original that takes 1 s."""
        targets = [self.create_target(lambda: 1, noise), self.create_target(lambda: latency_s, noise)]
        return LatencyTimer(2).time_interleaved(targets, 0.02, budget_s)[1]


@pytest.fixture
def machine(monkeypatch):
    return SimulatedMachine(monkeypatch)


@pytest.mark.parametrize("noise", [0.01, 0.02, 0.035])
def test_the_interval_keeps_its_coverage_under_sequential_stopping(machine, noise):
    is_covered = [estimate_speedup(machine.time_variant(1, noise)).contains(1) for _ in range(800)]
    assert np.mean(is_covered) >= 0.935


def test_rounds_are_added_until_the_precision_is_reached_or_the_budget_ends(machine):
    stable = machine.time_variant(1, noise=0.002)
    noisy = machine.time_variant(1, noise=0.04)
    budget_limited = machine.time_variant(1, noise=0.2, budget_s=21)
    assert len(stable.rounds) == 6 < len(budget_limited.rounds) < 12 < len(noisy.rounds)
    assert estimate_speedup(noisy).high <= 1.02 * estimate_speedup(noisy).value


def test_contended_rounds_are_excluded_and_repeated(machine):
    machine.contention_probability = 0.6
    timing = machine.time_variant(1.05, noise=0.001)
    assert timing.contended_round_count > 0
    assert not timing.is_contended
    assert estimate_speedup(timing).value == pytest.approx(1 / 1.05, rel=0.003)


def test_a_contended_call_of_a_trial_is_repeated(machine):
    machine.contention_probability = 0.2
    original, variant = machine.create_target(lambda: 0.2), machine.create_target(lambda: 0.1)
    speedups = [estimate_speedup(LatencyTimer(2).time_trial(variant, original)).value for _ in range(50)]
    assert np.mean(np.isclose(speedups, 2)) >= 0.85  # Without retries, 0.3 would be.


def test_pairing_cancels_the_drift_between_trials(machine):
    def get_drift():
        return 2 if machine.now > 100 else 1

    original = machine.create_target(lambda: 0.2 * get_drift())
    variant = machine.create_target(lambda: 0.05 * get_drift())
    first = LatencyTimer(2).time_trial(variant, original)
    machine.now = 200
    second = LatencyTimer(2).time_trial(variant, original)
    assert [estimate_speedup(timing).value for timing in (first, second)] == pytest.approx([4, 4])


def test_a_trial_counts_the_steps_that_the_original_skips_but_does_not_run_them(machine):
    def call_with_early_exit(_iteration):
        machine.now += 0.1
        return {"skipped_s": 9.9}

    original = machine.create_target(lambda: 10)
    original.call_with_early_exit = call_with_early_exit
    timing = LatencyTimer(2).time_trial(machine.create_target(lambda: 0.2), original)
    assert estimate_speedup(timing).value == pytest.approx(50)
    assert machine.now < 2


def test_later_rounds_go_only_to_the_selected_targets(machine):
    targets = [machine.create_target(lambda: 1, noise=0.1) for _ in range(3)]
    original, dropped, selected = LatencyTimer(2).time_interleaved(targets, 0.02, 40, lambda _: [2])
    assert len(dropped.rounds) == 4 < len(selected.rounds) == len(original.rounds)
    assert dropped.original_s == original.original_s[:4]


def test_permanent_contention_is_recorded(machine):
    machine.contention_probability = 1
    assert machine.time_variant(1, noise=0.001).is_contended


@pytest.mark.parametrize("cold_start_factor", [3, 100])
def test_time_pair_is_robust_to_a_cold_start_and_to_drift(machine, cold_start_factor):
    def get_drift():
        return 1.5 if machine.now > 1 else 1

    cold_start_factors = iter([cold_start_factor])
    target = machine.create_target(lambda: 0.09 * next(cold_start_factors, 1) * get_drift())
    reference = machine.create_target(lambda: 0.1 * get_drift())
    assert LatencyTimer(2).time_pair(target, reference) == pytest.approx(0.9)


@pytest.mark.parametrize("previous_latency_s", [0, 20], ids=["cold", "called-before"])
def test_warm_up_continues_until_the_latency_stabilizes(machine, previous_latency_s):
    target = machine.create_target(iter([9, 4, 2, 1, 1, 1]).__next__)
    target.warm_latency_s = previous_latency_s
    assert LatencyTimer(2).warm_up(target) == 16 + previous_latency_s
    assert target.warm_latency_s == 1


def test_a_call_waits_until_the_threads_of_the_previous_call_are_idle(monkeypatch):
    spin_end_time = 0.0
    overlaps = []
    monkeypatch.setattr(time, "process_time", lambda: min(time.monotonic(), spin_end_time))

    def call(iteration):
        nonlocal spin_end_time
        overlaps.append(time.monotonic() < spin_end_time)
        spin_end_time = time.monotonic() + 0.05
        return {}

    targets = [TimingTarget(call, warm_latency_s=1), TimingTarget(call, warm_latency_s=1)]
    LatencyTimer(2).time_interleaved(targets, 0.02, 0)
    assert overlaps == [False] * 6


def test_a_cpu_bound_process_is_detected_as_contention():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        monitor = ContentionMonitor(len(get_usable_cores()))
        time.sleep(0.5)
        process.kill()
    assert monitor.is_contended()


def test_rapl_sums_packages_and_handles_counter_overflow(tmp_path):
    for zone, name in {"intel-rapl:0": "package-0", "intel-rapl:0:0": "core"}.items():
        (tmp_path / zone).mkdir()
        files = {"name": name, "energy_uj": "9000000", "max_energy_range_uj": "10000000"}
        for file_name, text in files.items():
            (tmp_path / zone / file_name).write_text(text)
    read_joules = create_rapl_counter(tmp_path)
    for zone_directory in tmp_path.iterdir():
        (zone_directory / "energy_uj").write_text("2000000")
    assert read_joules() == 3
    assert create_rapl_counter(tmp_path / "missing") is None
