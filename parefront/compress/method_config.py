"""The declarative side of a method: its YAML keys, and the properties by which a recipe is ordered."""

import re
from enum import IntEnum
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from parefront.core.schema import WRAP_SCALAR, Schema
from parefront.results.specs import MethodSpec

# A spec shows these keys even where they have their default values.
_ALWAYS_SHOWN_KEYS = {"method", "weights", "solver"}


def _validate_window(window: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= window[0] <= window[1] <= 1:
        raise ValueError(
            f"{list(window)} is not a window. Give two ascending fractions of the steps, as in [0.2, 0.8]."
        )
    return window


Ratio = Annotated[float, Field(ge=0, lt=1)]
Window = Annotated[tuple[float, float], AfterValidator(_validate_window)]
FULL_WINDOW = (0.0, 1.0)
Family = Literal["quantization", "pruning", "steps", "caching"]


class Phase(IntEnum):
    """Methods run by phase, and within a phase in the order of the recipe."""

    WEIGHTS = 1  # Edit float tensors.
    FORMAT = 2  # Assign quantization schemes.
    FEATURES = 3  # Declare features for the runtime to execute. The runtime then loads the model.
    CONTROL = 4  # Wrap the loaded model.
    SAMPLING = 5  # Fit a solver to the loaded model.

    @property
    def is_after_loading(self) -> bool:
        return self >= Phase.CONTROL


class MethodConfig(Schema):
    """A method's fields are its YAML keys."""

    method: str = ""
    """Its name in YAML. An object has it filled in."""

    phase: ClassVar[Phase]
    family: ClassVar[Family]
    is_repeatable: ClassVar[bool] = True  # False if a second application would undo the first.
    is_replayed: ClassVar[bool] = False  # Loading applies it again, since no file holds its effect.
    removes_modules: ClassVar[bool] = False  # It then cannot act on all modules at once.
    preserves_output: ClassVar[bool] = False  # Without it, the variant is only slower.
    example: ClassVar[MethodSpec] = {}  # The keys of a typical use.
    example_prerequisites: ClassVar[tuple[MethodSpec, ...]] = ()  # The entries that precede the example.

    @classmethod
    def name(cls) -> str:
        """Return the name in YAML: the default of the field `method`, or the class name in snake case."""
        names = [
            base.model_fields["method"].default for base in cls.__mro__ if issubclass(base, MethodConfig)
        ]
        if names[0] not in names[1:]:  # A subclass of a method does not inherit its name.
            return str(names[0])
        return re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    def model_post_init(self, _: object) -> None:
        vars(self)["method"] = self.name()

    @property
    def training_budget_s(self) -> float:
        """The training time that the recipe grants."""
        return 0

    @property
    def fixes_steps(self) -> bool:
        """Whether it is valid only for the sampler and the step count that it was built with."""
        return False

    def to_spec(self) -> MethodSpec:
        """Return the YAML entry, without the keys that have default values."""
        fields = type(self).model_fields
        values = self.model_dump(mode="json", exclude_defaults=True)
        values |= self.model_dump(mode="json", include=_ALWAYS_SHOWN_KEYS)
        spec = {key: values[key] for key in fields if key in values}
        for key, value in spec.items():
            accepts_scalar = WRAP_SCALAR in fields[key].metadata
            if accepts_scalar and len(value) == 1 and not isinstance(value[0], list):
                spec[key] = value[0]
        return spec
