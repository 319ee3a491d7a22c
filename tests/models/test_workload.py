"""Capabilities, timed batches, the compute cache and the hooks that a workload adds."""

import contextlib
import copy
import inspect
import math
import subprocess
import sys

import diffusers
import pytest
import torch
from helpers import get_workload

from parefront.core.errors import UnsupportedError
from parefront.models.compute_cache import ComputeCache
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.diffusion.pipelines import pin_timesteps
from parefront.models.disk_cache import DiskCache
from parefront.models.hooks import HookOrder, add_hook
from parefront.models.language.generator import TextGenerator
from parefront.models.tensors import enable_gradients


@pytest.mark.parametrize(
    ("name", "provided", "missing"), [("llama", TextGenerator, Denoiser), ("dit", Denoiser, TextGenerator)]
)
def test_a_workload_provides_only_the_capability_of_its_task(name, provided, missing):
    workload = get_workload(name)
    assert isinstance(workload.require(provided), provided)
    assert workload.find(missing) is None
    with pytest.raises(UnsupportedError, match=workload.name):
        workload.require(missing)


def test_the_capability_modules_import_no_model_library():
    code = (
        "import sys, parefront.models.diffusion.denoiser, parefront.models.language.generator;"
        "print(sorted(sys.modules.keys() & {'diffusers', 'transformers'}))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_timed_batches_cycle_through_prompts_of_one_length():
    workload = get_workload("llama")
    prompts = workload.require(TextGenerator).get_timed_prompts("search")
    batches = [workload.get_timed_batch("search", iteration) for iteration in range(len(prompts) + 1)]
    assert [batch.samples[0].content for batch in batches] == [*prompts, prompts[0]]
    assert set(map(len, prompts)) == {12}


@pytest.mark.parametrize(("iteration", "is_reused"), [(3, True), (4, False)])
def test_scoring_reuses_the_images_of_the_first_timed_batches(iteration, is_reused):
    workload = get_workload("dit")
    model = workload.copy_model()
    batch = workload.get_timed_batch("held-out", iteration)
    workload.run_batch(model, batch)
    denoiser_calls = []
    model.transformer.register_forward_pre_hook(lambda *_: denoiser_calls.append(None))
    workload.require(Denoiser).generate_images(model, batch.samples)
    assert len(denoiser_calls) == (0 if is_reused else model.default_steps)


def test_a_value_is_computed_once_and_inside_the_compute_context():
    events = []

    @contextlib.contextmanager
    def record_context():
        events.append("enter")
        yield
        events.append("exit")

    cache = ComputeCache()
    cache.compute_context = record_context
    for _ in range(2):
        cache.get_or_compute(["key", 1], lambda: events.append("compute"))
    assert events == ["enter", "compute", "exit"]


@pytest.mark.parametrize(("persist", "expected"), [(True, "first"), (False, "second")])
def test_only_a_persisted_value_outlives_the_memory_cache(tmp_path, persist, expected):
    cache = ComputeCache()
    cache.disk_cache = DiskCache(tmp_path / "conditions", math.inf, torch.device("cpu"))
    cache.get_or_compute("key", lambda: "first", persist=persist)
    cache.values.clear()
    assert cache.get_or_compute("key", lambda: "second", persist=persist) == expected


def test_enabling_gradients_preserves_the_other_hooks():
    layer = torch.nn.Linear(2, 2)
    inputs = torch.ones(1, 2)
    expected = 2 * layer(inputs)
    add_hook(layer, "forward", lambda call_next, inputs: 2 * call_next(inputs), HookOrder.GUIDANCE)
    with torch.no_grad(), enable_gradients(layer, lambda output, _: output.sum().backward()):
        assert not layer(inputs).requires_grad
    assert layer.bias.grad.tolist() == [2, 2]
    assert layer(inputs).equal(expected)


def test_pinned_timesteps_accept_sigmas_and_survive_a_deep_copy():
    source = diffusers.EulerDiscreteScheduler()
    pin_timesteps(source, [900, 500, 100])
    scheduler = copy.deepcopy(source)
    assert "mu" in inspect.signature(scheduler.set_timesteps).parameters
    scheduler.set_timesteps(sigmas=[0.9, 0.6, 0.3])
    assert scheduler.timesteps.tolist() == [900, 500, 100]
    assert len(source.timesteps) == source.config.num_train_timesteps
