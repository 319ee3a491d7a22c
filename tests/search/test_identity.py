"""The identity that a study must keep to be resumed."""

from importlib.metadata import EntryPoint

import pytest

from parefront.compress import Method
from parefront.core.plugins import Registry
from parefront.search import identity
from parefront.search.identity import StudyIdentity, compute_source_digests


class ScaleByTwo(Method):
    method: str = "scale"
    family = "pruning"

    def apply(self, draft):
        return 2


class ScaleByThree(ScaleByTwo):
    def apply(self, draft):
        return 3


@pytest.fixture
def install_plugin(monkeypatch):
    built_in_methods = identity.METHODS.built_in

    def install(class_name):
        entry_point = EntryPoint("scale", f"{__name__}:{class_name}", "parefront.methods")
        monkeypatch.setattr("parefront.core.plugins.list_entry_points", lambda group: [entry_point])
        registry = Registry("parefront.methods", built_in_methods, lambda name, plugin: plugin)
        monkeypatch.setattr(identity, "METHODS", registry)

    return install


def test_the_sources_cover_the_code_of_a_plugin_method_and_no_built_in_method(install_plugin):
    template = {"apply": [{"method": "scale"}, {"method": "smooth"}]}
    install_plugin("ScaleByTwo")
    first_digests = compute_source_digests(template)
    install_plugin("ScaleByThree")
    second_digests = compute_source_digests(template)
    assert first_digests.keys() == second_digests.keys() == {"scale"}
    assert first_digests != second_digests


def test_an_identity_is_stored_with_its_conditions_at_the_top_level():
    stored = {
        "kind": "language",
        "shared_prefix": None,
        "objectives": ["latency_s", "kl"],
        "require": ["kl<=0.1"],
        "samples": 4,
        "price": None,
        "watts": None,
        "recipe": {"apply": [{"method": "sparsify", "ratio": {"range": [0.1, 0.9]}}]},
        "metrics": {"kl": ""},
        "sources": {},
    }
    parsed = StudyIdentity.from_dict(stored)
    assert parsed.conditions.kind == "language"
    assert parsed.to_dict() == stored
