"""Parsing and validating a study."""

import pytest

from parefront import InputError
from parefront.search.config import read_study


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"objective": ["kl"]}, 'Nearest: "objectives"'),
        ({"objectives": ["kl", "kl"]}, "two to four different metrics"),
        ({"require": ["kl < small"]}, "is not a valid requirement"),
        ({"recipe": {"apply": [{"method": "smooth", "when": {"runtime": "onnx"}}]}}, "not a hyperparameter"),
        ({"budget": "soon"}, "is not a valid duration"),
        ({"recipe": {"apply": [{"method": "smooth"}] * 201}}, "over 200 entries"),
        ({"recipe": {"runtime": {"choice": ["eager"] * 201}}}, "at most 200 items"),
        ({"recipe": {"runtime": {"choice": ["eager", "onxx"]}}}, 'Nearest: "onnx"'),
        ({"recipe": {"runtime": {"choices": ["eager"]}}}, 'Nearest: "choice"'),
        ({"recipe": {"apply": [{"method": "quantize", "optinal": True}]}}, 'Nearest: "optional"'),
        ({"recipe": {"apply": [{"method": "sampler", "steps": {"range": [30, 4]}}]}}, "low to high"),
        (
            {"recipe": {"apply": [{"method": "quantize", "weights": "none", "trget": "x"}]}},
            'Nearest: "target"',
        ),
    ],
)
def test_an_invalid_study_is_rejected_before_a_model_loads(study, message):
    with pytest.raises(InputError, match=message):
        read_study(study)


@pytest.mark.parametrize(
    ("study", "trials", "budget", "expected_limits"),
    [
        ({}, None, None, (None, 600)),
        ({}, 3, None, (3, None)),
        ({"trials": 5}, None, None, (5, None)),
        ({"trials": 5, "budget": "1h"}, None, "2m", (5, 120)),
    ],
)
def test_the_default_budget_applies_only_without_any_limit(study, trials, budget, expected_limits):
    config = read_study(study).with_overrides(trials, budget, require=[])
    assert (config.trials, config.budget) == expected_limits
