"""The estimators, independent of any metric."""

import numpy as np
import pytest

from parefront.results.statistics import estimate_mean, estimate_required_samples


def test_the_interval_covers_the_mean_of_a_skewed_distribution():
    samples = np.random.default_rng(0).gamma(4, 1, (600, 16))
    assert np.mean([estimate_mean(scores).contains(4) for scores in samples]) >= 0.92


def test_an_interval_scales_with_its_scores_and_ignores_their_order():
    rng = np.random.default_rng(0)
    for count in (3, 8, 50):
        scores = rng.lognormal(size=count)
        estimate = estimate_mean(scores.tolist())
        scaled_estimate = estimate_mean((1000 * scores[::-1]).tolist())
        assert 0 <= estimate.low < estimate.value < estimate.high
        assert scaled_estimate.span == pytest.approx(estimate.map(lambda value: 1000 * value).span)


def test_the_required_sample_count_follows_the_power_formula():
    assert estimate_required_samples([1.1, -0.9] * 500) == pytest.approx(785, abs=2)
    assert estimate_required_samples([1, -1]) is None
