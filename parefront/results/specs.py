"""The serialized forms of a method and of a recipe, as in a recipe's YAML."""

from typing import Any, TypedDict

from pydantic import ConfigDict, with_config

type MethodSpec = dict[str, Any]  # "method", and that method's parameters.


@with_config(ConfigDict(extra="allow"))
class RecipeSpec(TypedDict, total=False):
    """A runtime and the methods to apply, in order. The original's is empty."""

    runtime: str
    apply: list[MethodSpec]
