"""Requirements and default objectives."""

import pytest

from parefront.results.objectives import Requirement, get_default_objectives


@pytest.mark.parametrize(
    ("text", "expected"), [("size_mb<=1234567.5", "size_mb<=1234567.5"), ("kl <= 1e-2", "kl<=0.01")]
)
def test_a_formatted_requirement_keeps_every_digit(text, expected):
    assert str(Requirement.parse(text)) == expected


@pytest.mark.parametrize(
    ("metric_names", "expected"),
    [
        (["speedup", "size_mb", "kl", "top1"], ["latency_s", "kl"]),
        (["speedup", "my_metric", "psnr"], ["latency_s", "my_metric"]),
        (["speedup"], ["latency_s"]),
    ],
)
def test_the_default_objectives_are_latency_and_the_first_quality_metric(metric_names, expected):
    assert get_default_objectives(metric_names) == expected
