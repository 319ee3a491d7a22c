"""The arguments and options that several commands share. Typer cannot read `type` statements."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic.fields import FieldInfo
from typer import Argument, Option

from parefront.measure.config import BenchmarkConfig
from parefront.models.config import WorkloadConfig

ModelArgument = Annotated[str, Argument(help="The model's hub name or local directory.")]
OutputOption = Annotated[
    Path | None, Option("--out", help="Output directory for records and report.html (runs/MODEL).")
]
RequireOption = Annotated[
    list[str] | None, Option("--require", help="A requirement on a metric, such as 'kl<=0.01'. Repeatable.")
]
StudyOption = Annotated[
    Path | None,
    Option("--study", help="A YAML file with the search space. The default depends on the model."),
]
FormatOption = Annotated[
    str | None,
    Option(
        "--format",
        help="Save through this exporter, such as huggingface. The default format is for parefront.load.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document instead of tables.")]
VerboseOption = Annotated[bool, Option("--verbose", help=BenchmarkConfig.model_fields["verbose"].description)]
TrustRemoteCodeOption = Annotated[
    bool, Option("--trust-remote-code", help=WorkloadConfig.model_fields["trust_remote_code"].description)
]


def add_benchmark_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `**options` of `command` with one flag for each field of `BenchmarkConfig`.

    `command` receives only the flags that were passed, as strings, which `BenchmarkConfig` validates.
    """

    @functools.wraps(command)
    def call_without_unset_flags(**arguments: object) -> None:
        unset_names = {name for name in BenchmarkConfig.model_fields if arguments[name] in (None, False)}
        command(**{name: value for name, value in arguments.items() if name not in unset_names})

    *named_parameters, _options_parameter = inspect.signature(command).parameters.values()
    flags = [_create_flag(name, field) for name, field in BenchmarkConfig.model_fields.items()]
    vars(call_without_unset_flags)["__signature__"] = inspect.Signature([*named_parameters, *flags])
    return call_without_unset_flags


def select_workload_options(options: Mapping[str, object]) -> dict[str, Any]:
    """Return the options that are fields of `WorkloadConfig`, for commands that measure no variant."""
    return {name: value for name, value in options.items() if name in WorkloadConfig.model_fields}


def _create_flag(name: str, field: FieldInfo) -> inspect.Parameter:
    option = Option(
        f"--{name.replace('_', '-')}", help=field.description, rich_help_panel="Measurement", metavar=""
    )
    annotation: object
    if field.annotation is bool:
        annotation = Annotated[bool, option]
    elif name == "metric":
        annotation = Annotated[list[str] | None, option]
    else:
        annotation = Annotated[str | None, option]
    default = False if field.annotation is bool else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
