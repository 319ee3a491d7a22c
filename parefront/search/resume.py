"""Preparing to resume a search from its records, before the model loads."""

from dataclasses import replace
from pathlib import Path

from parefront.data.rows import read_data
from parefront.measure.job import Job
from parefront.measure.provenance import compute_data_digest
from parefront.models.detection import is_name_or_path
from parefront.results.record_files import read_records
from parefront.results.records import Record
from parefront.search.config import StudyConfig
from parefront.search.storage import create_conflict_error
from parefront.search.storage_url import DATABASE_FILE_NAME

# Each is both an option and a condition.
_CONDITION_OPTIONS = {
    "seed",
    "batch_size",
    "prompt_tokens",
    "new_tokens",
    "shared_prefix",
    "steps",
    "resolution",
    "frames",
    "guidance_scale",
    "negative_prompt",
    "dtype",
    "threads",
}


def prepare_resume(job: Job, study: StudyConfig, storage: str | None) -> tuple[Job, StudyConfig]:
    """Return `job` and `study` with the stored search's prompt length and objectives, where they set none.

    Raises:
        InputError: An option conflicts with the stored search. Other conflicts show once the model loads.
    """
    if not storage and not (job.output_directory / DATABASE_FILE_NAME).exists():
        return job, study
    records = [
        record for record in read_records(job.output_directory).records if record.provenance.job == "search"
    ]
    if not records:
        return job, study
    record = records[-1]
    if conflicts := _find_conflicts(job, record):
        raise create_conflict_error(job.output_directory, conflicts)
    config = job.config.model_copy(update={"prompt_tokens": record.conditions.prompt_tokens})
    if not study.objectives:
        study = study.model_copy(update={"objectives": tuple(record.criteria.objectives)})
    return replace(job, config=config), study


def _find_conflicts(job: Job, record: Record) -> list[str]:
    config, conditions = job.config, record.conditions.to_dict()
    if job.task != record.conditions.kind or _is_other_hub_model(job.model, record):
        return ["model"]
    options = config.model_dump(include=_CONDITION_OPTIONS, exclude_none=True)
    conflicts = [name for name, value in options.items() if conditions.get(name, value) != value]
    dataset = read_data(config.data, config.column) if config.data else None
    if compute_data_digest(dataset, config) != record.conditions.data:
        conflicts.append("data")
    return conflicts


def _is_other_hub_model(model: object, record: Record) -> bool:
    """A local copy may have any name, and a hub model may have moved to another owner."""
    is_hub_name = is_name_or_path(model) and not Path(str(model)).exists()
    names = {Path(name).name.lower() for name in (str(model), record.provenance.model)} if is_hub_name else ()
    return bool(record.provenance.commit) and len(names) > 1
