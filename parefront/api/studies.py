"""`run_study` and `sensitivity`: the jobs that explore a search space."""

from __future__ import annotations  # Otherwise inspect.signature fails on names imported for type checking.

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from parefront.api.jobs import create_job, list_required_metrics
from parefront.api.options import BenchmarkOptions, document_options
from parefront.api.result_files import select_auxiliary_records, write_report, write_sample_outputs
from parefront.core.errors import InputError
from parefront.core.filesystem import PathLike
from parefront.core.logs import log_to_console
from parefront.measure.config import BenchmarkConfig
from parefront.measure.output_directory import open_output_directory
from parefront.measure.record_migration import migrate_format_1_records
from parefront.measure.worker.session import WorkerSession
from parefront.report.comparison import Comparison
from parefront.report.criteria import Names, to_list
from parefront.report.formatting import format_method
from parefront.report.loading import create_entries
from parefront.results.record_files import write_record
from parefront.results.records import Record

if TYPE_CHECKING:
    import pandas
    from transformers import PreTrainedTokenizerBase

    from parefront.models.model import Model

logger = logging.getLogger(__name__)


@document_options(BenchmarkConfig)
def run_study(
    model: Model | PathLike,
    study: PathLike | Mapping[str, object] | None = None,
    *,
    trials: int | None = None,
    budget: str | float | None = None,
    out: PathLike | None = None,
    require: Names = (),
    promote: Names = (),
    cluster: str | None = None,
    storage: str | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    **options: Unpack[BenchmarkOptions],
) -> Comparison:
    """Search for the quality-latency Pareto front. A later call with the same `out` resumes the search.

    Args:
        model: A hub name, a local directory, or a live language model or diffusion pipeline.
        study: A YAML file with the search space, or a dict with the same content. The default search
            space depends on the model.
        trials: The total number of trials, including those of earlier calls.
        budget: The time limit of this call, in seconds or as a duration such as "1h". The default is
            10 minutes, unless `trials` is set.
        out: The output directory for records, recipes and report.html. The default is runs/MODEL.
        require: One or more requirements on metrics, such as "kl<=0.01".
        promote: The names of earlier trials to measure as finalists. Without `trials` or `budget`, no new
            trial runs.
        cluster: The address of a Dask scheduler, whose workers run the trials.
        storage: The URL of an Optuna database. The default is study.db in `out`.
        tokenizer: The tokenizer of a live language model.
        **options: The fields of `BenchmarkConfig`.

    Returns:
        The original and the trials, with their front and the recommendation.

    Raises:
        InputError: An argument or the study is invalid, the stored study conflicts with this one, or another
            job is using `out`.
    """
    start_time = time.monotonic()
    job = create_job(model, options, tokenizer, out)
    with log_to_console(job.config.verbose), ExitStack() as cleanup:
        # The worker starts first, so that its imports overlap the ones below.
        first_session = None if cluster else cleanup.enter_context(closing(WorkerSession(job)))
        from parefront.search.config import read_study
        from parefront.search.executors.cluster import DaskCluster
        from parefront.search.executors.pool import WorkerPool, discover_local_workers
        from parefront.search.resume import prepare_resume
        from parefront.search.runner import SearchRunner

        study_config = read_study(study).with_overrides(trials, budget, to_list(require), to_list(promote))
        cleanup.enter_context(open_output_directory(job.output_directory))
        job, study_config = prepare_resume(job, study_config, storage)
        required_metrics = list_required_metrics(study_config.require)
        job = job.with_metrics(study_config.metrics, [*study_config.objectives, *required_metrics])
        job = replace(
            job.with_tolerance_metric(required_metrics), metric_timeout_s=study_config.metric_timeout
        )
        if first_session:
            first_session.job = job
            discover_workers = discover_local_workers(job, first_session)
        else:
            discover_workers = cleanup.enter_context(closing(DaskCluster(str(cluster), job))).discover_workers
        pool = cleanup.enter_context(closing(WorkerPool(discover_workers)))
        runner = SearchRunner(job, pool, study_config, storage, start_time)
        records = runner.run()
        return _report_search(records, job.output_directory, runner.notes)


@document_options(BenchmarkConfig)
def sensitivity(
    model: Model | PathLike,
    study: PathLike | Mapping[str, object] | None = None,
    *,
    out: PathLike | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    **options: Unpack[BenchmarkOptions],
) -> pandas.DataFrame:
    """Estimate the quality loss and latency saving of each option of a study, in each group of modules.

    Args:
        model: A hub name, a local directory, or a live language model or diffusion pipeline.
        study: A YAML file or a dict, as for `run_study`. Its entries with `per` define the groups.
        out: The output directory for the record. The default is runs/MODEL.
        tokenizer: The tokenizer of a live language model.
        **options: The fields of `BenchmarkConfig`.

    Returns:
        One row for each option and group, with the columns option, group, loss, saved and saved_mb.

    Raises:
        InputError: An argument or the study is invalid, the study has no per-group hyperparameter, or
            another job is using `out`.
    """
    job = create_job(model, options, tokenizer, out)
    with (
        log_to_console(job.config.verbose),
        closing(WorkerSession(job)) as session,
        open_output_directory(job.output_directory),
    ):
        import pandas

        from parefront.search.config import read_study
        from parefront.search.context import SearchContext

        study_config = read_study(study).model_copy(update={"objectives": (), "require": ()})
        context = SearchContext.create(study_config, session)
        if not context.space.per_group_names:
            raise InputError(
                "The study has no per-group hyperparameter to map. "
                "Add `per: block` to an entry that has a choice or a range."
            )
        migrate_format_1_records(job.output_directory, session.info.conditions, session)
        logger.info("Mapping the sensitivity of each group of modules")
        record = context.measure_sensitivity(session)
        write_record(job.output_directory, record)
    rows = [effect.model_dump() | {"option": format_method(effect.option)} for effect in record.sensitivity]
    return pandas.DataFrame(rows)


def _report_search(records: list[Record], output_directory: Path, search_notes: Sequence[str]) -> Comparison:
    """Write the report of `output_directory`, and return the comparison of `records`."""
    write_sample_outputs(output_directory, records)
    entries = create_entries(records, lambda _: output_directory)
    notes = list(search_notes)
    if any(entry.status == "ok" for entry in entries[1:]):
        notes.append(f"The recipes of the finalists are in {output_directory / 'recipes'}.")
    report_path = write_report(output_directory, records[0].conditions, notes=search_notes)
    return Comparison(entries, select_auxiliary_records(records), notes=notes, report=report_path)
