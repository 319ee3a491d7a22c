"""Which trials get the final measurement."""

import math

import pytest
from studies import create_record

from parefront.results.objectives import Requirement
from parefront.search.final_cost import FinalCost
from parefront.search.ranking import TrialRanking


def create_trial(name, speedup, kl):
    record = create_record(name, speedup, kl, split="search")
    record.scalar_metrics |= {"build_s": 1, "score_s": 1}
    return record


def select_finalists(trials, max_duration_s):
    ranking = TrialRanking({"latency_s": False, "kl": False}, [], [Requirement.parse("kl<=0.01")])
    for name, (speedup, kl) in trials.items():
        ranking.add_record(create_trial(name, speedup, kl))
    return {record.name for record in ranking.select_finalists((), FinalCost(2), max_duration_s)}


def test_trial_that_is_dominated_within_timing_noise_is_a_finalist():
    trials = {"float": (5.3, 0), "int8": (4.9, 0.003), "slow": (2, 0.003)}
    assert select_finalists(trials, math.inf) == {"float", "int8"}


def test_no_budget_trims_the_fastest_trial_within_the_tolerance():
    trials = {"float": (2, 0), "int8": (5, 0.003), "mixed": (5.2, 0.012), "int4": (9, 0.1)}
    assert select_finalists(trials, math.inf) == trials.keys()
    assert select_finalists(trials, 0) == {"int8"}


def test_borderline_leader_has_a_fallback():
    trials = {"float": (1.5, 0), "int8": (3, 0.003), "borderline": (6, 0.0099)}
    assert select_finalists(trials, 0) == {"borderline", "int8"}


def test_final_cost_allows_for_scoring_by_decoding():
    trial = create_trial("trial", 2, 0.003)  # A call takes 1 s, and it has 8 samples.
    prefill_s = FinalCost(2, sample_ratio=1).estimate_duration([trial])
    trial.scalar_metrics["scoring_batch_size"] = 1
    assert FinalCost(2, sample_ratio=1).estimate_duration([trial]) == pytest.approx(prefill_s + 7, rel=1e-3)


def test_a_much_slower_fallback_is_a_finalist_only_if_the_budget_allows():
    trials = {"slow": (1.1, 0), "borderline": (6, 0.0099)}
    assert select_finalists(trials, 0) == {"borderline"}
    assert select_finalists(trials, math.inf) == trials.keys()


def test_final_cost_scales_a_timed_answer_to_the_scored_length():
    short, long = create_trial("trial", 2, 0.003), create_trial("trial", 2, 0.003)
    for (call,) in long.timing.rounds:  # It takes as many decoding steps as the short one.
        call.update(new_tokens=16, accepted=8)
    for trial in (short, long):
        trial.scalar_metrics["scoring_batch_size"] = 1
    assert FinalCost(2).estimate_duration([long]) == FinalCost(2).estimate_duration([short])


def test_the_safest_trial_is_the_fallback_if_no_confidence_bound_is_within_the_tolerance():
    trials = {"safer": (3, 0.009), "borderline": (6, 0.0099), "lossy": (7, 0.05)}
    assert select_finalists(trials, 0) == {"borderline", "safer"}
