"""The builder of a workload's default search space."""

from collections.abc import Callable

from pydantic import JsonValue

from parefront.core.errors import UnsupportedError
from parefront.results.specs import MethodSpec, RecipeSpec

# Values by hyperparameter name. The key "strength" selects the per-group values from the sensitivity map.
type StartPoint = dict[str, JsonValue]


class SearchSpaceBuilder:
    """Collects the methods that a model supports into a recipe with hyperparameters."""

    def __init__(self, runtime: str, check_recipe: Callable[[RecipeSpec], object]) -> None:
        """`check_recipe` raises UnsupportedError for a recipe that cannot be built for the model."""
        self.runtime = runtime
        self.unsupported_methods: dict[str, str] = {}  # The cause, by method name.
        self._check_recipe = check_recipe
        self._entries: list[MethodSpec] = []
        self._switch_names: list[str] = []

    def supports_method(self, entry: MethodSpec) -> bool:
        """Return whether `entry` can be built with the last value of each of its hyperparameters."""
        example: MethodSpec = {}
        for key, value in entry.items():
            if isinstance(value, dict):
                example[key] = (value.get("choice") or value["range"])[-1]
            elif key != "per":
                example[key] = value
        try:
            self._check_recipe({"runtime": self.runtime, "apply": [example]})
        except UnsupportedError as error:
            name = entry["method"]
            self.unsupported_methods[name] = f"{name}: {str(error).split(f'({name}): ')[-1]}"
            return False
        return True

    def add_optional_method(self, entry: MethodSpec, requires: str | None = None) -> str | None:
        """Add `entry` as an optional method, and return the name of its switch, or None if it is unsupported.

        A switch is the boolean hyperparameter that enables a method. With `requires`, the method applies
        only where that switch is true.
        """
        if not self.supports_method(entry):
            return None
        switch_name = f"{len(self._entries)}.{entry['method']}"
        optional_entry = entry | {"optional": True}
        if requires:
            optional_entry["when"] = {requires: True}
        self._entries.append(optional_entry)
        if "per" not in entry:  # Otherwise each group has a switch of its own.
            self._switch_names.append(switch_name)
        return switch_name

    def add_dependent_method(self, entry: MethodSpec, requires: str) -> None:
        """Add `entry`, to be applied exactly where the switch `requires` is true."""
        self._entries.append(entry | {"when": {requires: True}})

    def create_start_point(self, *enabled_switches: str | None, strength: float = 0) -> StartPoint:
        """Return the point at which only `enabled_switches` are true. None stands for an unsupported method.

        `strength` is the fraction of the maximum predicted gain that the per-group methods should reach.
        """
        point: StartPoint = dict.fromkeys(self._switch_names, False)
        point |= {name: True for name in enabled_switches if name}
        point["strength"] = strength
        return point

    def to_template(self) -> RecipeSpec:
        """Return the recipe with its hyperparameters."""
        return {"runtime": self.runtime, "apply": list(self._entries)}
