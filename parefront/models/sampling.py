"""The sampling settings of a pipeline, in the form in which they are stored."""

from typing import TypedDict

from pydantic import JsonValue


class SamplingConfig(TypedDict):
    """The keys are stored in parefront.json."""

    steps: int
    scheduler: dict[str, JsonValue]  # The scheduler's config, with its `_class_name`.
    timesteps: list[float]  # Empty unless the timesteps are pinned.
    arguments: dict[str, JsonValue]  # Defaults for the pipeline's call, such as guidance_scale.
