"""The identity of a study: what its trials were measured under, and its latest criteria and space."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from parefront.compress import METHODS
from parefront.core.code_digest import digest_code
from parefront.core.hashing import compute_digest
from parefront.measure.job import Job
from parefront.measure.worker.requests import MigrateConditions, RequestSender
from parefront.models.detection import find_referenced_models
from parefront.results.conditions import Conditions, drop_patch_versions
from parefront.search.context import SearchContext
from parefront.search.space import get_template_entries

_MODEL_FILE_PATTERNS = ("*.safetensors", "*.bin", "*.json")


class StudyIdentity(BaseModel):
    """The field names are keys in study.db, where the keys of `conditions` are at the top level."""

    model_config = ConfigDict(frozen=True)

    conditions: Conditions
    objectives: list[str]
    require: list[str]
    samples: int | None
    price: float | None
    watts: float | None
    recipe: dict[str, object]  # with hyperparameters
    metrics: dict[str, str]  # the definition of each quality metric
    sources: dict[str, str] = {}  # digests of the recipe's external methods and models; absent in format 1

    @classmethod
    def from_dict(cls, data: Mapping[str, object]) -> Self:
        fields = {key: value for key, value in data.items() if key in cls.model_fields}
        conditions = {key: value for key, value in data.items() if key not in cls.model_fields}
        return cls.model_validate(fields | {"conditions": conditions})

    def to_dict(self) -> dict[str, object]:
        return {**self.conditions.to_dict(), **self.model_dump(exclude={"conditions"})}


def create_identity(job: Job, context: SearchContext) -> StudyIdentity:
    return StudyIdentity(
        conditions=context.worker_info.conditions,
        objectives=context.criteria.objectives,
        require=context.criteria.requirements,
        samples=job.config.samples,
        price=job.config.price,
        watts=job.config.watts,
        recipe=dict(context.template),
        metrics=context.worker_info.definitions,
        sources=compute_source_digests(context.template),
    )


def compute_source_digests(template: Mapping[str, object]) -> dict[str, str]:
    """Return a digest of each registered or plug-in method, and of each model, that `template` names."""
    digests = {}
    for entry in get_template_entries(template):
        name = entry.get("method")
        if isinstance(name, str) and name in METHODS and name not in METHODS.built_in and name not in digests:
            digests[name] = compute_digest([digest_code(METHODS[name]), METHODS[name].model_json_schema()])
    for name in find_referenced_models(template):
        digests[name] = compute_digest(list(_hash_model_files(Path(name))))
    return digests


def migrate_identity(stored: StudyIdentity, current: StudyIdentity, worker: RequestSender) -> StudyIdentity:
    """Convert the identity `stored` from format 1 to the current format."""
    versions = stored.conditions.versions
    conditions = worker.send_request(MigrateConditions(stored.conditions.to_dict(), versions["transformers"]))
    # Format 1 identified a metric by a prefix of its current definition.
    definitions = {
        name: current.metrics[name] if current.metrics[name].startswith(definition) else definition
        for name, definition in stored.metrics.items()
        if name in current.metrics
    }
    return stored.model_copy(
        update={
            "conditions": Conditions.model_validate(
                {**conditions, "versions": drop_patch_versions(versions)}
            ),
            "metrics": definitions,
            "sources": current.sources,
        }
    )


def _hash_model_files(path: Path) -> Iterator[str]:
    """Hash a local file, or the weights and configs in a directory. A hub name has no files."""
    matches = [match for pattern in _MODEL_FILE_PATTERNS for match in path.glob(pattern)]
    for file_path in sorted([path, *matches]):
        if file_path.is_file():
            with file_path.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").hexdigest()
