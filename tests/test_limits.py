"""Input at a stated limit works, and input past it is rejected."""

import pytest

import parefront
from parefront import InputError
from parefront.recipes.recipe import Recipe
from parefront.search.space import SearchSpace
from parefront.search.sweeps import create_sweeps


def test_a_study_of_200_entries_validates_each_entry_a_few_times(monkeypatch):
    entry = {"method": "quantize", "optional": True, "weights": {"choice": ["int8", "int4"]}}
    entries = [entry | {"target": f"model.layers.{index}"} for index in range(200)]
    parsed_entries = []
    parse = Recipe.parse

    def parse_and_count(data, origin):
        parsed_entries.extend(data["apply"])
        return parse(data, origin)

    monkeypatch.setattr(Recipe, "parse", parse_and_count)
    space = SearchSpace({"apply": entries}, lambda *_: [])
    assert sum(map(len, create_sweeps(space, space.get_default_point()).values())) == 400
    assert len(parsed_entries) < 10 * len(entries)


def test_too_many_objectives_are_rejected_with_the_limit(tmp_path):
    names = [f"metric{index}" for index in range(256)]
    (tmp_path / "scores.csv").write_text(f"name,{','.join(names)}\nA{',1' * 256}\nB{',2' * 256}\n")
    with pytest.raises(InputError, match="256 objectives"):
        parefront.compare(tmp_path / "scores.csv")
    assert parefront.compare(tmp_path / "scores.csv", maximize=names[:255]).pick.name == "B"
