"""The search space: a recipe with hyperparameters, and the recipe at each of its points."""

import itertools
import random
from collections import ChainMap
from collections.abc import Iterable, Mapping

from parefront.core.errors import InputError, suggest_nearest
from parefront.core.hashing import compute_digest
from parefront.recipes.recipe import Recipe
from parefront.results.specs import MethodSpec
from parefront.search.hyperparameter import Point, ReadOnlyPoint, encode_value, parse_hyperparameters
from parefront.search.method_template import GroupLister, MethodTemplate, expand_entry

_MAX_HYPERPARAMETER_COUNT = 20_000
_MAX_ENTRY_COUNT = 200
_MAX_OPTION_COUNT = 16  # for one method template


class SearchSpace:
    """A recipe with hyperparameters, which are named "runtime", "0.sampler.steps" and so on.

    An optional entry has a boolean hyperparameter too, such as "1.cache".
    """

    def __init__(self, template: Mapping[str, object], list_groups: GroupLister) -> None:
        """Parse and validate `template`. `list_groups` returns the groups of an entry with `per`."""
        entries = get_template_entries(template)
        self._top_level = {key: value for key, value in template.items() if key != "apply"}
        self.hyperparameters = parse_hyperparameters(self._top_level, "")
        self._top_level_names = list(self.hyperparameters)
        self.method_templates: list[MethodTemplate] = []
        self.per_group_names: set[str] = set()
        for entry_index, entry in enumerate(entries):
            self._add_entry(entry_index, entry, list_groups)
        self.global_names = [name for name in self.hyperparameters if name not in self.per_group_names]
        self._default_point = {
            name: hyperparameter.list_values()[0] for name, hyperparameter in self.hyperparameters.items()
        }
        self._validate_conditions()
        self._validate_values()

    def get_default_point(self) -> Point:
        """Return the point with the first choice or the lower bound of every hyperparameter."""
        return dict(self._default_point)

    def sample_values(self, names: Iterable[str], rng: random.Random) -> Point:
        """Return a random value for each of the hyperparameters `names`."""
        return {name: self.hyperparameters[name].sample_value(rng) for name in names}

    def build_recipe(self, point: Point, with_groups: bool = True) -> Recipe:
        """Return the recipe at `point`. Without `with_groups`, omit the entries that have `per`."""
        templates = [template for template in self.method_templates if with_groups or not template.group]
        return self._parse_recipe(point, self._resolve_entries(point, templates, active_only=True))

    def get_entries(self, point: Point) -> list[MethodSpec]:
        """Return the entries of the recipe at `point`, without validating them."""
        return self._resolve_entries(point, self.method_templates, active_only=True)

    def get_active_values(self, point: Point) -> Point:
        """Return `point` without the hyperparameters that have no effect on its recipe."""
        names = list(self._top_level_names)
        for template in self.method_templates:
            if not self._is_condition_met(template.when, point):
                continue
            method = self._resolve_method(template, point)
            keys = ["weights"] if _is_no_op(method) else list(method)
            template_names = [template.name, *(f"{template.name}.{key}" for key in keys)]
            names += [name for name in template_names if name in template.hyperparameters]
        return {name: point[name] for name in names}

    def list_options(self, template: MethodTemplate) -> list[Point]:
        """Return values that give distinct methods for `template`. A range gives its bounds and midpoint."""
        hyperparameters = template.hyperparameters
        combinations = itertools.product(*(parameter.list_values() for parameter in hyperparameters.values()))
        options = [
            dict(zip(hyperparameters, values, strict=True))
            for values in itertools.islice(combinations, _MAX_OPTION_COUNT)
        ]
        if template.is_optional:
            options.append(options[0] | {template.name: False})
        options_by_method = {
            compute_digest(self.get_effective_method(template, option)): option for option in options
        }
        return list(options_by_method.values())

    def get_effective_method(
        self, template: MethodTemplate, option: Point, base_point: Point | None = None
    ) -> MethodSpec:
        """Return the method of `template` at `option`, or an empty mapping if it compresses nothing.

        Values that `option` lacks come from `base_point`, or else from the default point.
        """
        method = self._resolve_method(template, ChainMap(option, base_point or self._default_point))
        return {} if _is_no_op(method) else method

    def _add_entry(self, entry_index: int, entry: MethodSpec, list_groups: GroupLister) -> None:
        for template in expand_entry(entry_index, entry, list_groups):
            self.method_templates.append(template)
            self.hyperparameters |= template.hyperparameters
            if template.group:
                self.per_group_names.update(template.hyperparameters)
        if len(self.hyperparameters) > _MAX_HYPERPARAMETER_COUNT:
            raise InputError(
                f"recipe: apply[{entry_index}]: the study has over {_MAX_HYPERPARAMETER_COUNT:,} "
                "hyperparameters. Use `per: block`, or a narrower `target`."
            )

    def _resolve_method(self, template: MethodTemplate, point: ReadOnlyPoint) -> MethodSpec:
        """Return the method of `template` at `point`, or an empty mapping if its switch is false."""
        if template.is_optional and not point[template.name]:
            return {}
        return self._substitute_values(template.entry, f"{template.name}.", point)

    def _substitute_values(
        self, mapping: Mapping[str, object], prefix: str, point: ReadOnlyPoint
    ) -> dict[str, object]:
        """Replace the hyperparameters in `mapping` with their values, and omit those whose `when` fails."""
        substituted = {}
        for key, value in mapping.items():
            if not isinstance(value, dict):
                substituted[key] = value
                continue
            name = f"{prefix}{key}"
            hyperparameter = self.hyperparameters[name]
            if self._is_condition_met(hyperparameter.when, point, prefix):
                substituted[key] = hyperparameter.decode_value(point[name])
        return substituted

    def _is_condition_met(
        self, when: Mapping[str, tuple[object, ...]], point: ReadOnlyPoint, prefix: str = ""
    ) -> bool:
        return all(
            point[self._resolve_name(key, prefix)] in map(encode_value, values)
            for key, values in when.items()
        )

    def _resolve_name(self, key: str, prefix: str) -> str:
        """Return the hyperparameter that a key of `when` names, which may be a key of the same entry."""
        if prefix + key in self.hyperparameters:
            return prefix + key
        if key not in self.hyperparameters:
            raise InputError(
                f'recipe: when: "{key}" is not a hyperparameter. {suggest_nearest(key, self.hyperparameters)}'
            )
        return key

    def _resolve_entries(
        self, point: ReadOnlyPoint, templates: list[MethodTemplate], active_only: bool
    ) -> list[MethodSpec]:
        """Return the methods of `templates` at `point`. With `active_only`, omit those with no effect."""
        entries: dict[str, MethodSpec] = {}
        quantizing_indices: set[int] = set()
        for template in templates:
            method = self._resolve_method(template, point)
            if not method or (active_only and not self._is_condition_met(template.when, point)):
                continue
            # `weights: none` matters only as an exception to an earlier entry of the study.
            if active_only and _is_no_op(method) and quantizing_indices <= {template.entry_index}:
                continue
            if method.get("method") == "quantize":
                quantizing_indices.add(template.entry_index)
            # Groups with equal settings share an entry, unless a ratio would then rank them together.
            key = template.name if "ratio" in method else compute_digest([template.entry_index, method])
            if template.group:
                earlier_groups = entries.get(key, {}).get("within", ())
                method["within"] = [*earlier_groups, template.group]
            entries[key] = method
        return list(entries.values())

    def _parse_recipe(self, point: ReadOnlyPoint, entries: list[MethodSpec]) -> Recipe:
        top_level = self._substitute_values(self._top_level, "", point)
        return Recipe.parse(top_level | {"apply": entries}, "recipe")

    def _validate_conditions(self) -> None:
        for template in self.method_templates:
            for key, values in template.when.items():
                hyperparameter = self.hyperparameters[self._resolve_name(key, "")]
                choices = hyperparameter.list_values()
                unknown_values = [value for value in map(encode_value, values) if value not in choices]
                if hyperparameter.choice and unknown_values:
                    raise InputError(
                        f'recipe: when: "{key}" is never {unknown_values[0]}. Use one of {choices}.'
                    )

    def _validate_values(self) -> None:
        """Parse every value once, so that an invalid one fails now and not in the trial that samples it."""
        templates = list({template.entry_index: template for template in self.method_templates}.values())
        self._validate_point(self._default_point, templates)
        for name, affected_templates in self._find_affected_templates(templates).items():
            for value in self.hyperparameters[name].list_values()[1:]:
                point = ChainMap({name: value}, self._default_point)
                try:
                    self._validate_point(point, affected_templates)
                except InputError:
                    self._validate_point(point, templates)  # With all entries, the error has the right index.
                    raise

    def _find_affected_templates(self, templates: list[MethodTemplate]) -> dict[str, list[MethodTemplate]]:
        """Return, by hyperparameter name, the template that owns it and those whose values depend on it."""
        affected_templates: dict[str, list[MethodTemplate]] = {name: [] for name in self._top_level_names}
        affected_templates |= {
            name: [template] for template in templates for name in template.hyperparameters
        }
        for template in templates:
            condition_names = {
                name for hyperparameter in template.hyperparameters.values() for name in hyperparameter.when
            }
            for name in condition_names:
                if name in affected_templates and name not in template.hyperparameters:
                    affected_templates[name].append(template)
        return affected_templates

    def _validate_point(self, point: ReadOnlyPoint, templates: list[MethodTemplate]) -> None:
        self._parse_recipe(point, self._resolve_entries(point, templates, active_only=False))


def get_template_entries(template: Mapping[str, object]) -> list[MethodSpec]:
    """Return the list `apply` of a recipe with hyperparameters."""
    entries = template.get("apply", [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(
            "recipe: apply must be a list of mappings, as in [{method: quantize, weights: int8}]."
        )
    if len(entries) > _MAX_ENTRY_COUNT:
        raise InputError(
            f"recipe: apply has over {_MAX_ENTRY_COUNT} entries. One entry with `per` covers many groups."
        )
    return entries


def _is_no_op(method: MethodSpec) -> bool:
    return method.get("weights") == "none"
