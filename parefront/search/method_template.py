"""The entries of a study's recipe, expanded for each group of modules that `per` selects."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from pydantic import Field

from parefront.core.errors import InputError
from parefront.core.schema import OneOrMore, Schema
from parefront.results.specs import MethodSpec
from parefront.search.hyperparameter import Hyperparameter, parse_hyperparameters

type GroupLister = Callable[[str, tuple[str, ...], tuple[str, ...]], list[str]]  # per, target, exclude


class _EntryOptions(Schema):
    """The keys of an entry that configure the search and not the method."""

    optional: bool = False
    per: Literal["recipe", "block", "role", "module"] = "recipe"
    when: dict[str, OneOrMore[object]] = Field(default_factory=dict)


@dataclass(frozen=True)
class MethodTemplate:
    """An entry of the study's recipe or, with `per`, its copy for one group of modules."""

    name: str  # also the name of its switch, the boolean hyperparameter of an optional entry
    entry_index: int
    entry: MethodSpec
    group: str | None
    when: dict[str, tuple[object, ...]]
    hyperparameters: dict[str, Hyperparameter]

    @property
    def is_optional(self) -> bool:
        return self.name in self.hyperparameters


def expand_entry(entry_index: int, entry: MethodSpec, list_groups: GroupLister) -> Iterator[MethodTemplate]:
    """Yield the template of `entry` or, with `per`, one for each group of modules."""
    location = f"recipe: apply[{entry_index}]"
    # A misspelled option counts as one, so that the error suggests its correct spelling.
    option_values = {
        key: value
        for key, value in entry.items()
        if get_close_matches(str(key), _EntryOptions.model_fields, cutoff=0.8)
    }
    options = _EntryOptions.parse(option_values, location)
    method_entry = {key: value for key, value in entry.items() if key not in option_values}
    entry_name = f"{entry_index}.{entry.get('method')}"
    for group in _list_entry_groups(method_entry, options.per, list_groups, location):
        name = f"{entry_name}.{group}" if group else entry_name
        hyperparameters = {name: Hyperparameter(choice=[True, False])} if options.optional else {}
        hyperparameters |= parse_hyperparameters(method_entry, f"{name}.")
        yield MethodTemplate(name, entry_index, method_entry, group, options.when, hyperparameters)


def _list_entry_groups(
    entry: MethodSpec, per: str, list_groups: GroupLister, location: str
) -> list[str | None]:
    """Return the groups of modules for which `entry` is repeated. None stands for the whole model."""
    if per == "recipe":
        return [None]
    if "within" in entry:
        raise InputError(f"{location}: per={per} sets `within` itself. Use `target` or `exclude` instead.")
    groups = list_groups(per, _to_patterns(entry.get("target")), _to_patterns(entry.get("exclude")))
    if not groups:
        raise InputError(
            f"{location}: per={per} finds no {per} with a targeted layer. Change `target` or `exclude`."
        )
    return list(groups)


def _to_patterns(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        return (value,)
    return tuple(value) if isinstance(value, list) else ()
