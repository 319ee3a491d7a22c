"""Creating a `Job` from a caller's arguments, and listing the files that it reads."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from parefront.core.filesystem import PathLike
from parefront.measure.config import BenchmarkConfig
from parefront.measure.job import Job
from parefront.models.detection import detect_task, find_referenced_models, get_model_name
from parefront.report.criteria import Names, to_list
from parefront.results.objectives import Requirement

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from parefront.compress.method import Method


def create_job(
    model: object,
    options: Mapping[str, object],
    tokenizer: PreTrainedTokenizerBase | None,
    output_directory: PathLike | None,
    export_format: str | None = None,
) -> Job:
    """Validate `options` and `model`. Create no file, so that a mistyped name leaves no directory behind."""
    config = BenchmarkConfig.parse(options, "")
    return Job(
        model=model,
        task=detect_task(model, config.revision),
        config=config,
        tokenizer=tokenizer,
        output_directory=Path(output_directory or _get_default_output_directory(model)),
        methods=_get_registered_methods(),
        export_format=export_format,
    )


def list_required_metrics(requirements: Names) -> list[str]:
    """Return the name of the metric in each of `requirements`. Raise InputError for an invalid one."""
    return [Requirement.parse(requirement).metric for requirement in to_list(requirements)]


def list_recipe_files(recipes: Iterable[object]) -> list[Path]:
    """Return the paths of those `recipes` that name an existing file."""
    paths = [Path(recipe) for recipe in recipes if isinstance(recipe, str | os.PathLike)]
    return [path for path in paths if path.is_file()]


def get_input_paths(model: object, data: str | None, recipes: Iterable[object]) -> list[Path]:
    """Return the local files and directories that a job reads, which saving must not replace."""
    names = [get_model_name(model), data, *find_referenced_models(list(recipes))]
    paths = [Path(name) for name in names if name]
    return [path for path in paths if path.exists()]


def _get_default_output_directory(model: object) -> Path:
    base_name = Path(get_model_name(model)).resolve().name
    return Path("runs", re.sub(r"[^\w.-]", "_", base_name))


def _get_registered_methods() -> Mapping[str, type[Method]]:
    """Return the methods that this process has registered, without importing torch if there are none."""
    if "parefront.compress" not in sys.modules:
        return {}
    from parefront.compress import own_methods

    return own_methods()
