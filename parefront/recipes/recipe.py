"""A recipe: methods and a runtime, independent of any one model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, model_validator

from parefront.compress import METHODS
from parefront.compress.method import Method, TargetedMethod
from parefront.core.errors import InputError, list_supported, suggest_nearest
from parefront.core.hashing import compute_digest
from parefront.core.schema import Schema
from parefront.core.yaml_io import Dumper, read_yaml
from parefront.models.module_index import ROLES
from parefront.results.specs import RecipeSpec
from parefront.runtimes.registry import RUNTIMES

_PRESET_PATHS = {path.stem: path for path in Path(__file__).with_name("presets").glob("*.yaml")}


def _validate_runtime(name: str) -> str:
    if name not in RUNTIMES:
        raise ValueError(f'"{name}" is not supported. {list_supported(name, RUNTIMES)}')
    return name


def _parse_method(entry: object) -> Method:
    if isinstance(entry, Method):
        return entry
    if not isinstance(entry, dict):
        raise ValueError(
            f"expected a mapping such as {{method: quantize, weights: int8}}, got {entry!r:.60}."
        )
    if "method" not in entry:
        raise ValueError(f'the key "method" is missing. {suggest_nearest("method", map(str, entry))}')
    name = entry["method"]
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(f'unknown method "{name}". {list_supported(name, METHODS)}')
    method = METHODS[name].model_validate(entry)
    if isinstance(method, TargetedMethod):
        for pattern in (*method.target, *method.within, *method.exclude):
            if pattern.startswith("@") and pattern not in ROLES:
                raise ValueError(f'"{pattern}" is not a role. {list_supported(pattern, ROLES)}')
    return method


class Recipe(Schema):
    """How to compress a model.

    Attributes:
        runtime: The name of the runtime that executes the variant: eager, compile, onnx or a plug-in's.
        apply: The methods, as objects or as mappings. They run by phase, and within a phase in this order.
    """

    runtime: Annotated[str, AfterValidator(_validate_runtime)] = "eager"
    apply: Annotated[Sequence[Annotated[Method, BeforeValidator(_parse_method)]], AfterValidator(tuple)] = ()

    @model_validator(mode="after")
    def _reject_repeated_methods(self) -> Self:
        names = [method.method for method in self.apply if not method.is_repeatable]
        if repeated_names := [name for name in names if names.count(name) > 1]:
            raise ValueError(f'"{repeated_names[0]}" is applied twice, and the second would undo the first.')
        return self

    def to_spec(self) -> RecipeSpec:
        """Return the content of the YAML file."""
        return {"runtime": self.runtime, "apply": [method.to_spec() for method in self.apply]}

    def to_yaml(self) -> str:
        """Return the text of a YAML file that `--recipe` accepts."""
        return yaml.dump(self.to_spec(), Dumper=Dumper, sort_keys=False, default_flow_style=None, width=110)

    @property
    def key(self) -> str:
        """A hash that is equal for equal recipes."""
        return compute_digest(self.to_spec())


@dataclass(frozen=True)
class RecipeRequest:
    """A recipe that the user named. A preset has several, and the first supported one is built."""

    name: str
    origin: str  # The prefix of error messages.
    recipes: list[Recipe]


type RecipeLike = str | os.PathLike[str] | Mapping[str, object] | Recipe | Method


def create_requests(specs: Mapping[str, RecipeSpec]) -> list[RecipeRequest]:
    return [RecipeRequest(name, name, [Recipe.parse(spec, name)]) for name, spec in specs.items()]


def resolve_recipe(recipe: RecipeLike) -> RecipeRequest:
    """Parse a preset's name, a YAML file, the same content as a dict or a Recipe, or one method."""
    if isinstance(recipe, Method):
        recipe = Recipe(apply=(recipe,))
    if isinstance(recipe, dict | Recipe):
        parsed_recipe = Recipe.parse(recipe, "recipe")
        return RecipeRequest(f"recipe-{parsed_recipe.key[:6]}", "recipe", [parsed_recipe])
    if not isinstance(recipe, str | os.PathLike):
        raise InputError(
            f"A {type(recipe).__name__} is not a recipe. Put methods in a parefront.Recipe(apply=[...])."
        )
    name, path = str(recipe), Path(recipe)
    if name in _PRESET_PATHS:
        specs = read_yaml(_PRESET_PATHS[name])
        assert isinstance(specs, list)
        return RecipeRequest(name, f"preset {name}", [Recipe.parse(spec, name) for spec in specs])
    if not path.suffix and not path.is_file():
        hint = suggest_nearest(name, map(str, path.parent.glob("*.y*ml")))
        hint = hint or list_supported(name, sorted(_PRESET_PATHS))
        raise InputError(f'The recipe "{name}" is neither a preset nor a file. {hint}')
    return RecipeRequest(path.stem, name, [Recipe.parse(read_yaml(path), name)])
