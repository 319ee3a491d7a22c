"""A custom metric: one Python function, from the user or from a plug-in."""

import importlib
import inspect
import math
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from parefront.core.code_digest import digest_code, digest_script
from parefront.core.errors import InputError, describe_error, list_supported, suggest_nearest
from parefront.core.hashing import compute_digest
from parefront.core.progress import track_progress
from parefront.measure.config import MetricSource
from parefront.measure.metrics.outputs import ModelOutputs
from parefront.measure.metrics.scorer import Scorer, ScoreValues
from parefront.models.workload import Workload
from parefront.results.metrics import METRICS, get_metric

# Takes a metric's name, and returns the context in which each call of the metric runs.
type MetricWatcher = Callable[[str], AbstractContextManager[object]]

_ARGUMENT_NAMES = ("output", "original", "prompt", "row")


def create_custom_scorer(
    source: MetricSource, workload: Workload, watch_metric: MetricWatcher, name: str | None = None
) -> Scorer:
    """Return the scorer of a function that returns a number for one sample.

    Args:
        source: The function, FILE.py:FUNCTION or MODULE:FUNCTION. It takes any of `output`, `original`,
            `prompt` and `row` by name. With the attribute `minimize = True`, lower values are better.
        workload: Supplies the rows, which are part of the definition of a metric that takes `row`.
        watch_metric: Its result is entered around each call.
        name: The name of the metric, by default that of the function.
    """
    function: Callable[..., Any] = source if callable(source) else _import_function(source)
    metric_name = name or str(getattr(function, "__name__", type(function).__name__))
    if metric_name.lower() in METRICS or not metric_name.isidentifier():
        raise InputError(
            f'A custom metric cannot be called "{metric_name}". '
            "Rename it to an identifier that is not the name of a built-in metric."
        )
    argument_names = _get_argument_names(function, metric_name)

    def call_function(arguments: Mapping[str, object]) -> float:
        try:
            with watch_metric(metric_name):
                value = float(function(**{key: arguments[key] for key in argument_names}))
        except Exception as error:
            raise InputError(
                f"The metric {metric_name} did not return a number. {describe_error(error)}"
            ) from error
        if not math.isfinite(value):
            raise InputError(
                f'The metric {metric_name} returned {value} for "{arguments["prompt"]:.40}". '
                "It must return a finite number."
            )
        return value

    def score_outputs(outputs: ModelOutputs) -> ScoreValues:
        calls = [
            {"output": output, "original": original, "prompt": sample.row.text, "row": sample.row.cells}
            for output, original, sample in zip(
                _get_user_outputs(outputs), _get_user_outputs(outputs.original), outputs.samples, strict=True
            )
        ]
        return {metric_name: list(map(call_function, track_progress(calls, f"Calling {metric_name}")))}

    rows = workload.dataset.rows if workload.dataset and "row" in argument_names else []
    row_digests = sorted({compute_digest(row.cells) for row in rows})
    content_digest = compute_digest([_digest_source(source, function, metric_name), row_digests])
    metric = replace(get_metric(metric_name), maximize=not getattr(function, "minimize", False))
    return Scorer(
        {metric_name: metric},
        score_outputs,
        definition=f"{_digest_bytecode(function)}-{content_digest}",
        is_relative="original" in argument_names,
    )


def _get_argument_names(function: Callable[..., object], metric_name: str) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    for parameter in parameters:
        if parameter.name not in _ARGUMENT_NAMES and parameter.default is parameter.empty:
            raise InputError(
                f'The metric {metric_name} takes "{parameter.name}". '
                f"{list_supported(parameter.name, _ARGUMENT_NAMES)}"
            )
    return [parameter.name for parameter in parameters if parameter.name in _ARGUMENT_NAMES]


def _get_user_outputs(outputs: ModelOutputs) -> Sequence[object]:
    return outputs.pil_images if outputs.workload.defaults.output_type == "image" else outputs.answers


def _digest_source(source: MetricSource, function: Callable[..., object], metric_name: str) -> object:
    location = "" if callable(source) else source.rpartition(":")[0]
    if location.endswith(".py"):
        return [metric_name, digest_script(Path(location))]
    return digest_code(function)


def _digest_bytecode(function: Callable[..., object]) -> str:
    """Return what format 1 stored as the whole definition, by which its studies are recognized."""
    code = getattr(function, "__code__", None)
    if not code:
        return ""
    constants = [constant for constant in code.co_consts if isinstance(constant, str | float | int)]
    return compute_digest([code.co_code, code.co_names, constants])


def _import_function(reference: str) -> Callable[..., object]:
    """Return the function FILE.py:FUNCTION or MODULE:FUNCTION."""
    location, _, name = reference.rpartition(":")
    is_file = location.endswith(".py")
    if is_file and not Path(location).is_file():
        sibling_paths = map(str, Path(location).parent.glob("*.py"))
        raise InputError(f"{location} does not exist. {suggest_nearest(location, sibling_paths)}")
    try:
        namespace = _run_file(Path(location)) if is_file else vars(importlib.import_module(location))
    except Exception as error:
        raise InputError(f"{location} does not import. {describe_error(error)}") from error
    functions: dict[str, Callable[..., object]] = {
        key: value for key, value in namespace.items() if callable(value)
    }
    if name not in functions:
        raise InputError(f'{location} has no function "{name}". {suggest_nearest(name, functions)}')
    return functions[name]


def _run_file(path: Path) -> Mapping[str, object]:
    """Run a file as Python runs a script, so that it can import its sibling modules. Return its globals."""
    directory = path.resolve().parent
    initial_module_names = set(sys.modules)
    sys.path.insert(0, str(directory))
    try:
        return runpy.run_path(str(path))
    finally:
        sys.path.remove(str(directory))
        sys.path.append(str(directory))  # It serves later imports, but must not shadow a library.
        # Another metric's file may have a sibling module of the same name.
        for name in sys.modules.keys() - initial_module_names:
            module_path = str(getattr(sys.modules[name], "__file__", ""))
            if module_path.startswith(str(directory / name.partition(".")[0])):
                del sys.modules[name]
