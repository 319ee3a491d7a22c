"""`run_recipe` and `score`: measuring the variants that recipes describe."""

from __future__ import annotations  # Otherwise inspect.signature fails on names imported for type checking.

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from parefront.api.jobs import create_job, list_required_metrics
from parefront.api.options import BenchmarkOptions, check_format_has_destination, document_options
from parefront.api.result_files import (
    select_auxiliary_records,
    write_records,
    write_report,
    write_sample_outputs,
)
from parefront.api.run_cache import RunCache, RunOutcome
from parefront.core.filesystem import PathLike
from parefront.core.logs import log_to_console
from parefront.measure.config import BenchmarkConfig
from parefront.measure.output_directory import open_output_directory
from parefront.measure.plan import EvaluationPlan
from parefront.report.comparison import Comparison
from parefront.report.criteria import Names
from parefront.report.entries import Entry

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from parefront.models.model import Model
    from parefront.recipes.recipe import RecipeLike

_CACHE_HIT_NOTE = "These are the stored results of an identical run. Pass --fresh to measure again."


@document_options(BenchmarkConfig)
def run_recipe(
    model: Model | PathLike,
    recipes: RecipeLike | Sequence[RecipeLike],
    *,
    out: PathLike | None = None,
    save: PathLike | None = None,
    format: str | None = None,
    require: Names = (),
    ablate: bool = False,
    fresh: bool = False,
    tokenizer: PreTrainedTokenizerBase | None = None,
    **options: Unpack[BenchmarkOptions],
) -> Comparison:
    """Build a variant from each recipe, and measure its latency and quality against the original.

    If `out` has the results of an identical run, they are returned without measuring.

    Args:
        model: A hub name, a local directory, or a live language model or diffusion pipeline.
        recipes: One recipe or a list. A recipe is a preset's name, a YAML file, a dict with the same
            content, a `Recipe` or a single method.
        out: The output directory for records and report.html. The default is runs/MODEL.
        save: Save the variant in this directory, or several variants in a subdirectory each.
        format: The exporter that writes `save`, such as "huggingface". The default is the format
            that `load` reads.
        require: One or more requirements on metrics, such as "kl<=0.01".
        ablate: Also measure each method's contribution to the speed-up and the loss.
        fresh: Measure again, even if `out` has the results of an identical run.
        tokenizer: The tokenizer of a live language model.
        **options: The fields of `BenchmarkConfig`.

    Returns:
        The original and the variants. A variant that could not be measured has the status "failed".

    Raises:
        InputError: An argument is invalid, the model does not support a recipe, `format` is set without
            `save`, a variant cannot be saved, or another job is using `out`.
    """
    check_format_has_destination(format, save)
    required_metrics = list_required_metrics(require)  # Reject a typo before contacting the hub.
    job = create_job(model, options, tokenizer, out, format)
    job = job.with_metrics((), required_metrics).with_tolerance_metric(required_metrics)
    recipe_list = _to_recipe_list(recipes)
    run_cache = RunCache(job, recipe_list, save, ablate)
    with log_to_console(job.config.verbose), ExitStack() as cleanup:
        cached_outcome = None if fresh else run_cache.read_outcome()
        if cached_outcome:
            cleanup.enter_context(open_output_directory(job.output_directory))
            write_records(job.output_directory, cached_outcome.records)  # A later run may have replaced them.
            return _report_outcome(cached_outcome, job.output_directory, require, [_CACHE_HIT_NOTE])
        from parefront.api.measurement import measure_recipes  # A cache hit skips the worker's modules.

        outcome = measure_recipes(cleanup, job, recipe_list, EvaluationPlan("run"), require, save, ablate)
        run_cache.write_outcome(outcome)
        return _report_outcome(outcome, job.output_directory, require)


@document_options(BenchmarkConfig)
def score(
    model: Model | PathLike,
    recipes: RecipeLike | Sequence[RecipeLike] = (),
    *,
    out: PathLike | None = None,
    require: Names = (),
    tokenizer: PreTrainedTokenizerBase | None = None,
    **options: Unpack[BenchmarkOptions],
) -> Comparison:
    """Measure quality without timing. If `metric` is set, compute only those metrics.

    Args:
        model: A hub name, a local directory, or a live language model or diffusion pipeline.
        recipes: One recipe or a list, as for `run_recipe`. By default only the original is scored.
        out: The output directory for records and report.html. The default is runs/MODEL.
        require: One or more requirements on metrics, such as "kl<=0.01".
        tokenizer: The tokenizer of a live language model.
        **options: The fields of `BenchmarkConfig`.

    Returns:
        The original and the variants. A variant that could not be scored has the status "failed".

    Raises:
        InputError: An argument is invalid, the model does not support a recipe or a metric, or another
            job is using `out`.
    """
    from parefront.api.measurement import measure_recipes

    required_metrics = list_required_metrics(require)  # Reject a typo before contacting the hub.
    job = create_job(model, options, tokenizer, out).with_metrics((), required_metrics)
    plan = EvaluationPlan("score", timing="none")
    with log_to_console(job.config.verbose), ExitStack() as cleanup:
        outcome = measure_recipes(cleanup, job, _to_recipe_list(recipes), plan, require)
        return _report_outcome(outcome, job.output_directory, require)


def _to_recipe_list(recipes: RecipeLike | Sequence[RecipeLike]) -> list[RecipeLike]:
    if isinstance(recipes, Sequence) and not isinstance(recipes, str):
        return list(recipes)
    return [recipes]


def _report_outcome(
    outcome: RunOutcome, output_directory: Path, requirements: Names, notes: Sequence[str] = ()
) -> Comparison:
    """Write the report of `output_directory`, and return the comparison of the variants in `outcome`."""
    write_sample_outputs(output_directory, outcome.records)
    save_notes = [f"{name} is saved in {directory}." for name, directory in outcome.saved_directories.items()]
    comparison = Comparison(
        [Entry.from_record(record, output_directory) for record in outcome.records if record.is_variant],
        select_auxiliary_records(outcome.records),
        require=requirements,
        notes=[*notes, *save_notes],
    )
    return comparison.with_report(write_report(output_directory, outcome.records[0].conditions, requirements))
