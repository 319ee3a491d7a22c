"""The file parefront.json, which describes a saved variant."""

import json
from pathlib import Path

from pydantic import BaseModel, Field, JsonValue, ValidationError, field_serializer, field_validator

from parefront.core.errors import InputError
from parefront.core.filesystem import read_versioned_json
from parefront.models.sampling import SamplingConfig
from parefront.recipes.layout import Layout
from parefront.results.specs import RecipeSpec

FORMAT_VERSION = 2
MANIFEST_FILE_NAME = "parefront.json"
WEIGHTS_FILE_NAME = "weights.safetensors"
RECIPE_FILE_NAME = "recipe.yaml"
CARD_FILE_NAME = "README.md"
CONFIGS_DIRECTORY_NAME = "blueprint"
DRAFT_MODEL_DIRECTORY_NAME = "draft"


class Manifest(BaseModel, validate_by_name=True, serialize_by_alias=True):
    format_version: int = FORMAT_VERSION
    task: str = Field(alias="kind")
    dtype: str
    device: str
    is_standard: bool  # The directory is in the format of the model's own library.
    recipe: RecipeSpec
    layout: Layout
    sampling_config: SamplingConfig | None = Field(alias="controls")
    narrowed: list[str] = []  # The float32 tensors that are stored in 16 bits. Format 1 has none.
    files: list[str]

    @field_validator("sampling_config", mode="before")
    @classmethod
    def _parse_sampling_config(cls, stored: dict[str, JsonValue] | None) -> object:
        """A language model stores {}, and format 1 stores no `arguments`."""
        return {"arguments": {}, **stored} if stored else None

    @field_serializer("sampling_config")
    def _dump_sampling_config(self, config: SamplingConfig | None) -> dict[str, object]:
        return dict(config or {})


def write_manifest(directory: Path, manifest: Manifest) -> None:
    # Pydantic's own JSON would turn the infinities of a scheduler's config into null.
    (directory / MANIFEST_FILE_NAME).write_text(json.dumps(manifest.model_dump(), indent=1), encoding="utf-8")


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest in any released format."""
    path = directory / MANIFEST_FILE_NAME
    try:
        manifest = Manifest.model_validate(read_versioned_json(path, FORMAT_VERSION))
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        raise InputError(f"{path} is damaged: {key}: {first_error['msg']}.") from None
    method_state = manifest.layout.method_state
    if manifest.format_version == 1 and method_state.get("guidance") == "batch":
        # Format 1 inferred the order of the guidance branches from the class labels.
        index = json.loads((directory / CONFIGS_DIRECTORY_NAME / "model_index.json").read_bytes())
        if index["_class_name"] == "DiTPipeline":
            method_state["guidance"] = "batch, conditional first"
    return manifest
