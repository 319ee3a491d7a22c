"""Validation of user-supplied configuration."""

import re
from typing import Annotated, Literal, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveFloat, ValidationError, model_validator

from parefront.core.errors import InputError, list_supported

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600}


def _parse_duration(value: object) -> object:
    """Convert a string such as "1h30m" to seconds. Return any other value unchanged."""
    if not isinstance(value, str):
        return value
    text = value.replace(" ", "").lower()
    if not re.fullmatch(r"(\d+(\.\d+)?[smh])+|\d+(\.\d+)?", text):
        raise ValueError(f'"{value}" is not a valid duration. Write 90s, 10m or 1h30m.')
    terms = re.findall(r"([\d.]+)([smh]?)", text)
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in terms)


def _wrap_scalar(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Duration = Annotated[PositiveFloat, BeforeValidator(_parse_duration)]
T = TypeVar("T")  # A `type` statement would become a reference in the JSON Schema.
WRAP_SCALAR = BeforeValidator(_wrap_scalar)
OneOrMore = Annotated[tuple[T, ...], WRAP_SCALAR]


class Schema(BaseModel):
    """Frozen, validated configuration that a user supplied."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys_and_literals(cls, data: object) -> object:
        """Reject an unknown key or literal value, and suggest the nearest valid one."""
        if not isinstance(data, dict):
            return data
        for key, value in data.items():
            if key not in cls.model_fields:
                raise ValueError(f'unknown key "{key}". {list_supported(key, cls.model_fields)}')
            annotation = cls.model_fields[key].annotation
            valid_values = get_args(annotation)
            if get_origin(annotation) is Literal and value not in valid_values:
                raise ValueError(f'{key} "{value}" is not supported. {list_supported(value, valid_values)}')
        return data

    @classmethod
    def parse(cls, data: object, origin: str) -> Self:
        """Validate `data`. Raise InputError with `origin`, the first invalid key and the cause."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            first_error = error.errors()[0]
            segments = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in first_error["loc"]]
            key_path = "".join(segments).lstrip(".")
            cause = first_error["msg"].removeprefix("Value error, ")
            if first_error["type"] not in ("value_error", "missing"):
                cause += f", not {first_error['input']!r:.60}."
            raise InputError(": ".join(filter(None, [origin, key_path, cause]))) from None
