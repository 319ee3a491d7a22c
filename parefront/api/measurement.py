"""Measuring recipes on a worker, storing their records and saving their variants."""

import logging
import shlex
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from parefront.api.jobs import get_input_paths, list_recipe_files, list_required_metrics
from parefront.api.result_files import write_records, write_report
from parefront.api.run_cache import RunOutcome
from parefront.core.errors import InputError, describe_error
from parefront.core.filesystem import PathLike
from parefront.core.ownership import check_destination
from parefront.measure.job import Job
from parefront.measure.output_directory import open_output_directory
from parefront.measure.plan import EvaluationPlan
from parefront.measure.record_migration import migrate_format_1_records
from parefront.measure.worker.errors import WorkerError
from parefront.measure.worker.requests import (
    CheckSaveable,
    ReleaseVariants,
    SelectSupportedRecipe,
    WriteVariant,
)
from parefront.measure.worker.session import WorkerSession
from parefront.report.criteria import Names
from parefront.results.ablation import create_ablations
from parefront.results.metrics import METRICS
from parefront.results.objectives import resolve_metric_name
from parefront.results.record_files import write_record
from parefront.results.records import ORIGINAL, Record

# `parefront.recipes` and `parefront.export` import torch, so functions import them after the worker starts.
if TYPE_CHECKING:
    from parefront.recipes.recipe import RecipeLike, RecipeRequest

logger = logging.getLogger(__name__)


def measure_recipes(
    cleanup: ExitStack,
    job: Job,
    recipes: Sequence[RecipeLike],
    plan: EvaluationPlan,
    requirements: Names,
    save_directory: PathLike | None = None,
    ablate: bool = False,
) -> RunOutcome:
    """Measure `recipes` and store their records. The output directory stays locked until `cleanup` exits."""
    session = cleanup.enter_context(closing(WorkerSession(job)))
    requests = _resolve_requests(recipes)
    destinations = {}
    if save_directory is not None:
        destinations = _get_destinations(requests, save_directory)
        _check_save_arguments(job, recipes, requests, destinations.values())
    cleanup.enter_context(open_output_directory(job.output_directory))

    for metric_name in list_required_metrics(requirements):
        resolve_metric_name(metric_name, [*session.info.metrics, *METRICS], "--require")
    supported_recipes = [session.send_request(SelectSupportedRecipe(request)) for request in requests]
    if destinations:
        session.send_request(CheckSaveable(supported_recipes))
    migrate_format_1_records(job.output_directory, session.info.conditions, session)

    records = _evaluate_requests(session, requests, plan, destinations)
    successful_records = [record for record in records if record.status == "ok"]
    if ablate:
        for record in successful_records:
            records += _measure_ablations(session, record)
    return RunOutcome(
        records=records, saved_directories=_select_destinations(successful_records, destinations)
    )


def _resolve_requests(recipes: Sequence[RecipeLike]) -> list[RecipeRequest]:
    """Parse `recipes`, drop duplicates, and add a hash to each name that is already in use."""
    if not recipes:
        return []
    from parefront.recipes.recipe import resolve_recipe

    requests_by_name: dict[str, RecipeRequest] = {}
    for request in map(resolve_recipe, recipes):
        existing_request = requests_by_name.get(request.name, request)
        if request.name == ORIGINAL or existing_request.recipes != request.recipes:
            request = replace(request, name=f"{request.name}-{request.recipes[0].key[:6]}")
        requests_by_name[request.name] = request
    return list(requests_by_name.values())


def _get_destinations(requests: list[RecipeRequest], save_directory: PathLike) -> dict[str, Path]:
    """Return the directory of each variant: `save_directory`, or a subdirectory if there are several."""
    if len(requests) == 1:
        return {requests[0].name: Path(save_directory)}
    return {request.name: Path(save_directory, request.name) for request in requests}


def _select_destinations(records: Iterable[Record], destinations: dict[str, Path]) -> dict[str, Path]:
    """Return the destinations of the variants in `records` that were measured successfully."""
    names = [record.name for record in records if record.status == "ok"]
    return {name: destinations[name] for name in names if name in destinations}


def _check_save_arguments(
    job: Job, recipes: Sequence[RecipeLike], requests: list[RecipeRequest], destinations: Iterable[Path]
) -> None:
    """Raise InputError if the export format is unknown, or saving would replace a file that must stay."""
    if job.export_format is not None:
        from parefront.export.registry import get_exporter

        get_exporter(job.export_format)
    specs = [recipe.to_spec() for request in requests for recipe in request.recipes]
    protected_paths = [
        job.output_directory,
        *list_recipe_files(recipes),
        *get_input_paths(job.model, job.config.data, specs),
    ]
    for destination in destinations:
        check_destination(destination, protected_paths)


def _evaluate_requests(
    session: WorkerSession, requests: list[RecipeRequest], plan: EvaluationPlan, destinations: dict[str, Path]
) -> list[Record]:
    """Return the stored record of the original, and then that of each request."""
    # Variants are timed together. Without timing, each is stored as soon as it is scored.
    groups = [[request] for request in requests] if plan.timing == "none" and requests else [requests]
    on_measured = partial(_finalize_variants, session, destinations)
    variant_records = []
    for group in groups:
        original_record, *group_records = session.evaluate(group, plan, on_measured=on_measured)
        variant_records += group_records
    records = [original_record, *variant_records]
    crash_records = [record for record in records if not record.path]  # `on_measured` never received these.
    write_records(session.job.output_directory, crash_records)
    return records


def _finalize_variants(session: WorkerSession, destinations: dict[str, Path], records: list[Record]) -> None:
    """Run the steps that follow measurement. `records` are written first, before any of them can fail."""
    output_directory = session.job.output_directory
    write_records(output_directory, records)
    saved_directories = _select_destinations(records[1:], destinations)
    save_errors = _save_variants(session, saved_directories)
    for name in save_errors:
        del saved_directories[name]
    _release_variants(session, records, saved_directories)
    write_records(output_directory, records)
    if save_errors:
        write_report(output_directory, records[0].conditions)
        raise _combine_save_errors(session.job, save_errors, destinations)


def _save_variants(session: WorkerSession, destinations: dict[str, Path]) -> dict[str, Exception]:
    """Save each variant in its destination. Return the errors by variant name."""
    errors: dict[str, Exception] = {}
    for name, destination in destinations.items():
        from parefront.recipes.checkpoint.saving import stage_variant

        logger.info("Saving %s", name)
        try:
            with stage_variant(destination, session.job.export_format) as staging_directory:
                session.send_request(WriteVariant(name, staging_directory))
        except (InputError, OSError, WorkerError) as error:
            errors[name] = error
    return errors


def _release_variants(
    session: WorkerSession, records: list[Record], saved_directories: dict[str, Path]
) -> None:
    """Unload the variants, and add the memory use and load time that this measures to `records`."""
    try:
        metrics_by_name = session.send_request(ReleaseVariants(saved_directories))
    except WorkerError as error:
        for record in records[1:]:
            record.notes.append(f"memory_mb and load_s were not measured. {error}")
        return
    for record in records:
        record.scalar_metrics |= metrics_by_name.get(record.name, {})


def _combine_save_errors(job: Job, errors: dict[str, Exception], destinations: dict[str, Path]) -> Exception:
    """Return one error that gives, for each variant, the cause and the command that saves it later."""
    messages = []
    for name, error in errors.items():
        command = ["parefront", "save", str(job.output_directory), "DIR", f"--variant={name}"]
        if job.export_format:
            command.append(f"--format={job.export_format}")
        messages.append(
            f"{name} was not saved in {destinations[name]}. {describe_error(error)} "
            f"Its measurement is stored, and `{shlex.join(command)}` saves it."
        )
    has_worker_error = any(isinstance(error, WorkerError) for error in errors.values())
    error_class = WorkerError if has_worker_error else InputError
    return error_class(" ".join(messages))


def _measure_ablations(session: WorkerSession, record: Record) -> list[Record]:
    """Measure and store the subsets of the methods in the recipe of `record`."""
    from parefront.recipes.recipe import create_requests

    ablation_records = []
    for request in create_requests(create_ablations(record)):
        logger.info("Ablating %s", request.name)
        _, ablation_record = session.evaluate([request], EvaluationPlan("ablation", "search", "quick"))
        write_record(session.job.output_directory, ablation_record)
        ablation_records.append(ablation_record)
    return ablation_records
