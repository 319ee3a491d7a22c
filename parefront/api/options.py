"""The keyword options that the public functions share.

Their defaults, validation and descriptions are the fields of `WorkloadConfig` and `BenchmarkConfig`.
The TypedDicts here give type checkers the values that those fields accept.
"""

import inspect
import textwrap
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, TypedDict, get_type_hints

from pydantic import BaseModel

from parefront.core.errors import InputError
from parefront.core.filesystem import PathLike

_DOCSTRING_WIDTH = 100
_ARGS_INDENT = " " * 4


class WorkloadOptions(TypedDict, total=False):
    """The fields of `WorkloadConfig`."""

    data: str | Path | None
    column: str | None
    data_as: Literal["auto", "text", "prompts"]
    score_all: bool
    samples: int | None
    seed: int
    device: str | None
    dtype: object  # A name or a torch.dtype. This module does not import torch.
    revision: str | None
    threads: int | None
    batch_size: int | None
    prompt_tokens: int | None
    new_tokens: int | None
    shared_prefix: int | None
    template_date: date | str
    steps: int | None
    guidance_scale: float | None
    negative_prompt: str | None
    resolution: int | None
    frames: int | None
    trust_remote_code: bool
    keep_sampler: bool


class BenchmarkOptions(WorkloadOptions, total=False):
    """The fields of `BenchmarkConfig`."""

    metric: str | Callable[..., object] | Sequence[str | Callable[..., object]]
    precision: float
    max_timing: float | str
    alternate: bool
    save_outputs: bool
    verbose: bool
    cache_gb: float
    price: float | None
    watts: float | None


def document_options[**P, R](config_class: type[BaseModel]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that lists the fields of `config_class` in a function's signature and docstring.

    They replace the parameter `**options`, and the docstring's line that starts with `**options:`.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        *named_parameters, _options_parameter = signature.parameters.values()
        parameters = [*named_parameters, *_create_option_parameters(config_class)]
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        if function.__doc__:  # `python -OO` strips docstrings.
            function.__doc__ = _insert_option_descriptions(function.__doc__, config_class)
        return function

    return decorate


def check_format_has_destination(export_format: str | None, save_directory: PathLike | None) -> None:
    """Raise InputError if there is an `export_format` but no `save_directory`."""
    if export_format is not None and save_directory is None:
        raise InputError(f"--format {export_format} requires --save. Add --save DIR, or remove --format.")


def _create_option_parameters(config_class: type[BaseModel]) -> list[inspect.Parameter]:
    option_types = get_type_hints(BenchmarkOptions)
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=field.default,
            annotation=Annotated[option_types[name], field.description],
        )
        for name, field in config_class.model_fields.items()
    ]


def _insert_option_descriptions(docstring: str, config_class: type[BaseModel]) -> str:
    lines = []
    for line in docstring.splitlines():
        if line.lstrip().startswith("**options:"):
            lines += _format_option_descriptions(config_class)
        else:
            lines.append(line)
    return "\n".join(lines)


def _format_option_descriptions(config_class: type[BaseModel]) -> list[str]:
    return [
        textwrap.fill(
            f"{name}: {field.description}",
            _DOCSTRING_WIDTH,
            initial_indent=_ARGS_INDENT,
            subsequent_indent=2 * _ARGS_INDENT,
            break_on_hyphens=False,
        )
        for name, field in config_class.model_fields.items()
    ]
