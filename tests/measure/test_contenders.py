"""Which finalists get the later timing rounds."""

from studies import create_record

from parefront.measure.contenders import select_contenders
from parefront.results.objectives import Requirement

VARIANTS = {"original": (1, 0), "leader": (5, 0.003), "close": (4.95, 0), "slow": (2, 0), "lossy": (9, 0.1)}


def select_names(requirement):
    records = [create_record(name, speedup, kl) for name, (speedup, kl) in VARIANTS.items()]
    indices = select_contenders(records, [Requirement.parse(requirement)], [item.timing for item in records])
    return [records[index].name for index in indices]


def test_only_feasible_variants_within_noise_of_the_leader_are_timed_further():
    assert select_names("kl<=0.01") == ["leader", "close"]


def test_all_variants_are_timed_further_if_a_limit_depends_on_the_timing():
    assert select_names("speedup>=3") == list(VARIANTS)
