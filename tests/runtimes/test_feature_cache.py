"""Feature caching in denoisers, on each runtime."""

import pytest
import torch
from helpers import CACHE, PIPELINES, build, compute_error, compute_output, count_events

from parefront import InputError
from parefront.runtimes.feature_cache.policy import extrapolate_features


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("runtime", ["eager", "onnx"])
def test_a_cache_without_hits_preserves_the_output(name, runtime):
    model = build(name, CACHE | {"interval": 1}, runtime=runtime).model
    assert compute_error(name, model) < 1e-4


@pytest.mark.parametrize("name", PIPELINES)
def test_cache_hits_match_across_runtimes_and_guidance_branches(name):
    eager_model = build(name, CACHE | {"order": 1}).model
    onnx_model = build(name, CACHE | {"order": 1}, runtime="onnx").model
    expected_hit_count = 12 if name == "wan" else 6  # Wan calls its denoiser once for each branch.
    assert torch.allclose(compute_output(name, eager_model), compute_output(name, onnx_model), atol=5e-3)
    assert count_events(name, eager_model)["cache_hits"] == expected_hit_count
    assert count_events(name, onnx_model)["cache_hits"] == expected_hit_count
    assert 1e-6 < compute_error(name, eager_model) < 0.3


@pytest.mark.parametrize(
    ("options", "expected_hit_count"),
    [({"threshold": 100}, 11), ({"interval": 3, "window": [0.5, 1]}, 4), ({"reuse_at": [2, 3, 7]}, 3)],
)
def test_the_options_determine_the_hit_count(options, expected_hit_count):
    model = build("flux", {"method": "cache"} | options).model
    assert count_events("flux", model)["cache_hits"] == expected_hit_count


@pytest.mark.parametrize(
    ("options", "message"),
    [({"threshold": 1e-9}, "no step stays under"), ({"reuse_at": 12}, "the last is 11")],
)
def test_a_cache_that_cannot_hit_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        build("flux", {"method": "cache"} | options)


def test_extrapolation_is_exact_for_a_polynomial():
    features_by_step = {step: [(torch.tensor([step**2 + 1.0]), None)] for step in (0, 2, 5)}
    assert extrapolate_features(features_by_step, 7) == [(pytest.approx(50), None)]


def test_no_state_leaks_between_pipeline_calls():
    def fail_at_third_step(pipeline, step_index, timestep, values):
        if step_index == 2:
            raise ZeroDivisionError
        return {}

    model = build("stable_diffusion", CACHE, {"method": "guidance", "window": [0.2, 0.6]}).model
    first_output = compute_output("stable_diffusion", model)
    model("other", height=32, width=32)
    with pytest.raises(ZeroDivisionError):
        model("raises", callback_on_step_end=fail_at_third_step)
    assert compute_output("stable_diffusion", model).equal(first_output)
