from functools import partial
from importlib.metadata import EntryPoint

import pytest

from parefront import InputError
from parefront.core import plugins
from parefront.core.plugins import Registry, instantiate_plugin
from parefront.export.exporter import Exporter
from parefront.export.huggingface import HuggingFaceExporter


@pytest.fixture
def create_registry(monkeypatch):
    def create(name, target):
        entry_point = EntryPoint(name, target, "parefront.exporters")
        monkeypatch.setattr(plugins, "_scan_entry_points", lambda: [entry_point])
        built_in = {"huggingface": HuggingFaceExporter()}
        return Registry("parefront.exporters", built_in, partial(instantiate_plugin, Exporter))

    return create


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("missing_module:Exporter", "ModuleNotFoundError"),
        ("json:loads", "expected a subclass of Exporter"),
        ("parefront.export.huggingface:HuggingFaceExporter", 'its entry point is "broken"'),
    ],
)
def test_a_broken_plugin_fails_only_when_it_is_used(create_registry, target, message):
    registry = create_registry("broken", target)
    assert list(registry) == ["huggingface", "broken"]
    assert isinstance(registry["huggingface"], HuggingFaceExporter)
    with pytest.raises(InputError, match=message):
        registry["broken"]


def test_a_plugin_cannot_shadow_a_built_in(create_registry):
    with pytest.raises(InputError, match='json and parefront each define "huggingface"'):
        create_registry("huggingface", "json:loads")["huggingface"]
