"""The settings of a workload: its data, device and call. This module does not import torch."""

from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from parefront.core.schema import Schema

_DTYPE_ALIASES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def format_dtype(dtype: object) -> str:
    """Return the name of a torch dtype, such as "float32"."""
    return str(dtype).removeprefix("torch.")


def _normalize_dtype(dtype: object) -> str:
    name = format_dtype(dtype)
    return _DTYPE_ALIASES.get(name, name)


def _convert_path_to_str(value: object) -> object:
    return str(value) if isinstance(value, Path) else value


Dtype = Annotated[Literal["float32", "bfloat16", "float16"], BeforeValidator(_normalize_dtype)]


class WorkloadConfig(Schema):
    """For a field that is None, the workload selects a default that suits the model."""

    data: Annotated[str | None, BeforeValidator(_convert_path_to_str)] = Field(
        None, description="Your text or prompts: a text file, a table, or hf://datasets/OWNER/NAME/FILE."
    )
    column: str | None = Field(None, description="The table's column that holds the text or prompt.")
    data_as: Literal["auto", "text", "prompts"] = Field(
        "auto", description="Whether a language model's data is running text, or one prompt per row."
    )
    score_all: bool = Field(
        False, description="Score all of the data. Calibrate and search on built-in inputs."
    )
    samples: PositiveInt | None = Field(
        None, le=1_000_000, description="The number of texts or images to score."
    )
    seed: NonNegativeInt = Field(0, description="Seeds the splits, the noise and the search.")
    device: str | None = Field(
        None, description="cpu, cuda, cuda:1 and so on. By default an accelerator, if one is available."
    )
    dtype: Dtype | None = Field(
        None, description="float32, bfloat16 or float16. By default float32 on a CPU, and 16 bits elsewhere."
    )
    revision: str | None = Field(None, description="The model's branch, tag or commit on the hub.")
    threads: PositiveInt | None = Field(None, le=4096, description="CPU threads, for every runtime.")
    batch_size: PositiveInt | None = Field(None, le=4096, description="Prompts or images in each timed call.")
    prompt_tokens: PositiveInt | None = Field(
        None, description="Language: cut the timed prompts to this length (their own; 128 for running text)."
    )
    new_tokens: PositiveInt | None = Field(
        None, description="Language: tokens to time (as many as the original's answer) and to score (64)."
    )
    shared_prefix: PositiveInt | None = Field(
        None, description="Language: length of a prefix that all prompts share."
    )
    template_date: date = Field(
        date(2026, 1, 1), description="Language: the date that a chat template sees (2026-01-01)."
    )
    steps: PositiveInt | None = Field(None, description="Diffusion: the original's number of steps.")
    guidance_scale: NonNegativeFloat | None = Field(
        None, description="Diffusion: the original's guidance scale."
    )
    negative_prompt: str | None = Field(None, description="Diffusion: the original's negative prompt.")
    resolution: PositiveInt | None = Field(None, description="Diffusion: image height and width.")
    frames: PositiveInt | None = Field(None, description="Diffusion: frames of a video.")
    trust_remote_code: bool = Field(False, description="Run custom code from the model's repository.")
    keep_sampler: bool = Field(False, description="Diffusion: keep a stochastic sampler instead of DDIM.")
