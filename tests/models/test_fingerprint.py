"""A model's identity depends on the model alone."""

import pytest
import tiny
import transformers
from helpers import save_language_model

from parefront.measure import machine
from parefront.measure.provenance import get_conditions
from parefront.models.config import WorkloadConfig
from parefront.models.hooks import add_hook
from parefront.models.loading import open_workload


def compute_fingerprint(model):
    return open_workload(model, WorkloadConfig(), tiny.get_tokenizer()).compute_fingerprint()


@pytest.mark.parametrize("create_model", [tiny.create_language_model, tiny.create_stable_diffusion])
def test_a_patch_release_changes_no_condition(monkeypatch, create_model):
    expected = get_conditions(open_workload(create_model(), WorkloadConfig(), tiny.get_tokenizer()))
    patched_version = transformers.__version__.rpartition(".")[0] + ".99"
    for module in ("transformers.configuration_utils", "transformers.generation.configuration_utils"):
        monkeypatch.setattr(f"{module}.__version__", patched_version)
    versions = machine.get_library_versions() | {"transformers": patched_version}
    monkeypatch.setattr(machine, "get_library_versions", lambda: versions)
    assert get_conditions(open_workload(create_model(), WorkloadConfig(), tiny.get_tokenizer())) == expected


def test_a_config_key_that_a_library_adds_does_not_change_the_fingerprint(monkeypatch):
    expected = compute_fingerprint(tiny.create_language_model())
    to_dict = transformers.LlamaConfig.to_dict
    monkeypatch.setattr(transformers.LlamaConfig, "to_dict", lambda config: to_dict(config) | {"new_key": 1})
    assert compute_fingerprint(tiny.create_language_model()) == expected


def test_the_directory_does_not_change_the_fingerprint(tmp_path):
    fingerprints = {compute_fingerprint(save_language_model(tmp_path / name)) for name in ("first", "second")}
    assert len(fingerprints) == 1


def test_a_config_value_and_attached_code_change_the_fingerprint():
    models = [tiny.create_language_model() for _ in range(4)]
    models[1].config.rms_norm_eps = 0.1
    for model, factor in zip(models[2:], (2, 3), strict=True):
        model.model.norm.register_forward_hook(lambda *call, factor=factor: call[2] * factor)
    pipelines = [tiny.create_sdxl(), tiny.create_sdxl()]
    pipelines[1].enable_freeu(0.9, 0.2, 1.2, 1.4)
    assert len(set(map(compute_fingerprint, models + pipelines))) == 6


def test_a_hook_inside_a_chain_changes_the_fingerprint():
    models = [tiny.create_language_model() for _ in range(3)]
    for model, factor in zip(models, (2, 2, 3), strict=True):
        add_hook(
            model.model.norm, "forward", lambda call_next, inputs, factor=factor: call_next(inputs) * factor
        )
    first, equal, different = map(compute_fingerprint, models)
    assert first == equal != different
