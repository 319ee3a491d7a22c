"""The record: one variant's raw measurements, from which every table and plot derives."""

import math
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from parefront.results.changes import Changes
from parefront.results.conditions import Conditions
from parefront.results.provenance import Provenance
from parefront.results.sparse_model import SparseModel
from parefront.results.specs import MethodSpec, RecipeSpec

FORMAT_VERSION = 3
ORIGINAL = "original"
_SIGNATURE_TOLERANCE = 1e-3

CallMeasurement = dict[str, float]  # latency_s, and the other timings and counters of one call.


class _StoredModel(BaseModel):
    """A field's alias is its key in stored files. Every dump uses it."""

    model_config = ConfigDict(allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True)


class Timing(_StoredModel):
    """The timed calls of one variant, by round."""

    rounds: list[list[CallMeasurement]]
    original_s: list[float]  # The original's latency in each round.
    interleaved: bool = True  # False for the few, shortened calls of a trial, which give no interval.
    # The rounds that were excluded and repeated, because other processes used the machine.
    contended_round_count: int = Field(default=0, validation_alias="redone", serialization_alias="redone")
    # Too few rounds were uncontended, so `rounds` includes contended ones.
    is_contended: bool = Field(default=False, validation_alias="busy", serialization_alias="busy")

    @classmethod
    def create_unpaired(cls, rounds: list[list[CallMeasurement]], original_s: float) -> Timing:
        """Return a timing that compares every round with one earlier latency of the original."""
        return cls(rounds=rounds, original_s=[original_s] * len(rounds), interleaved=False)


class Scores(_StoredModel):
    """The per-sample values of one quality metric."""

    values: list[float]
    original: list[float] | None = None  # On the same samples, unless the metric is itself a comparison.
    categories: list[str | None] | None = None
    maximize: bool
    definition: str = ""  # Changes with the user's code or the scoring model.
    is_relative: bool = False  # A user's metric that compares with the original's output.


class SensitivityEffect(_StoredModel):
    """The estimated effect of one option on one group of modules. No variant was measured for it."""

    option: MethodSpec
    group: str
    loss: float  # KL per token, or the denoiser's relative squared error.
    # As a fraction of the latency of the record's recipe.
    latency_saving: float = Field(validation_alias="saved", serialization_alias="saved")
    saved_mb: float


class Example(_StoredModel):
    """One sample's output and the original's: text, or a PNG in base 64."""

    label: str  # typical, worst or other.
    prompt: str
    metric: str
    score: float
    is_image: bool
    output: str
    original: str


class SampleOutput(_StoredModel):
    """One line of --save-outputs. An output is text, a PNG in base 64, or a list of them for a video."""

    index: int
    prompt: str
    category: str | None
    output: str | list[str]
    scores: dict[str, float]


class Rates(SparseModel):
    """The hourly price and the power draw that the user stated."""

    price: float | None = None
    watts: float | None = None


class StudyCriteria(SparseModel):
    """The objectives and requirements of the study that produced a record."""

    objectives: list[str] = Field(default_factory=list)
    requirements: list[str] = Field(
        default_factory=list, validation_alias="require", serialization_alias="require"
    )


class Record(_StoredModel):
    """The measurements of one variant under one set of conditions."""

    format_version: int = FORMAT_VERSION
    name: str
    status: Literal["ok", "failed", "stopped"] = "ok"
    error: str | None = None
    recipe: RecipeSpec = Field(default_factory=lambda: RecipeSpec())
    changes: Changes = Field(default_factory=Changes)
    conditions: Conditions
    provenance: Provenance
    split: str = "held-out"
    timing: Timing | None = None
    scores: dict[str, Scores] = {}
    # The values that are measured once, and so have no interval.
    scalar_metrics: dict[str, float] = Field(
        default_factory=dict, validation_alias="facts", serialization_alias="facts"
    )
    rates: Rates = Field(default_factory=Rates)
    criteria: StudyCriteria = Field(
        default_factory=StudyCriteria, validation_alias="goals", serialization_alias="goals"
    )
    notes: list[str] = []
    examples: list[Example] = []
    # A finalist's earlier measurement on the search split.
    trial_record: Record | None = Field(
        default=None, validation_alias="in_search", serialization_alias="in_search"
    )
    sensitivity: list[SensitivityEffect] = []
    # The (loss, latency saving) points that `sensitivity` predicts.
    predicted_front: list[tuple[float, float]] = Field(
        default_factory=list, validation_alias="predicted", serialization_alias="predicted"
    )
    weights_signature: list[float] = []  # Of the weights that the recipe changed. Format 1 has none.
    outputs: list[SampleOutput] = Field(default_factory=list, exclude=True)  # They have their own file.
    path: Path | None = Field(default=None, exclude=True)  # The file that was last read or written.

    @property
    def is_variant(self) -> bool:
        """False for the auxiliary records of a search."""
        return self.provenance.job not in ("ablation", "sensitivity")

    def with_conditions(self, conditions: Conditions) -> Record:
        """Return a copy whose `conditions`, in the current format, replace those of format 1."""
        provenance = Provenance.model_validate(
            self.provenance.model_dump(exclude={"has_format_1_conditions"})
        )
        trial_record = self.trial_record.with_conditions(conditions) if self.trial_record else None
        return self.model_copy(
            update={"conditions": conditions, "provenance": provenance, "trial_record": trial_record}
        )

    def matches_weights(self, signature: list[float]) -> bool:
        """Return whether `signature` matches the measured weights. An empty signature matches any."""
        if not (self.weights_signature and signature):
            return True
        return math.dist(self.weights_signature, signature) <= _SIGNATURE_TOLERANCE * math.hypot(*signature)
