"""The origin of a measurement. It does not affect comparability."""

from pydantic import Field, JsonValue

from parefront.results.sparse_model import SparseModel


class Provenance(SparseModel):
    """When, where and by which job a record was measured."""

    model: str  # The hub name or path of the original.
    data: str | None = None  # The path of the user's data.
    settings: dict[str, JsonValue] = Field(default_factory=dict)  # The non-default workload config.
    original: str  # A description of the original's call and of what is scored.
    commit: str | None = None  # The model's commit on the hub.
    device: str | None = None
    is_running_text: bool = False
    versions: dict[str, str | None] = Field(default_factory=dict)  # Including the patch numbers.
    job: str  # run, score, search, ablation or sensitivity.
    date: str  # In ISO 8601.
    parefront: str | None = None
    python: str | None = None
    system: str | None = None

    # Only the records of a search have these.
    worker: str | None = None  # The address of the cluster worker.
    source: str | None = None  # The strategy that proposed the trial.
    trials: int | None = None  # In the original's record: the number of trials.
    seconds: float | None = None  # The trial's duration, or in the original's record that of the search.
    elapsed_s: float | None = None  # From the start of the search to the end of the trial.
    study: bool = False
    unmapped_families: dict[str, str] = Field(default_factory=dict)  # In the original's record: the reasons.

    has_format_1_conditions: bool = False  # The model fingerprint is not yet migrated.
