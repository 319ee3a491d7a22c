"""The base class of the sections of a record whose set of keys varies."""

from typing import override

from pydantic import BaseModel, ConfigDict, JsonValue, SerializerFunctionWrapHandler, model_serializer


class SparseModel(BaseModel):
    """A model that serializes exactly the keys that were set, including unknown ones.

    A field's default is never stored, so a new optional field changes no existing file or digest.
    """

    model_config = ConfigDict(
        extra="allow", allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )

    @model_serializer(mode="wrap")
    def _omit_unset_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, object]:
        data: dict[str, object] = serialize(self)
        for name, field in type(self).model_fields.items():
            if name not in self.model_fields_set:
                data.pop(name, None)
                data.pop(field.serialization_alias or name, None)
        return data

    def to_dict(self) -> dict[str, JsonValue]:
        """Return the stored JSON object."""
        return self.model_dump(mode="json")

    @override
    def __eq__(self, other: object) -> bool:
        """Compare the stored objects, in which an absent key differs from a null value."""
        if not isinstance(other, type(self)):
            return NotImplemented
        return self.to_dict() == other.to_dict()

    def __bool__(self) -> bool:
        return bool(self.model_fields_set or self.model_extra)
