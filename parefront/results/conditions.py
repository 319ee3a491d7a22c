"""The conditions of a measurement: everything except the recipe that can change its result."""

from collections.abc import Mapping

from pydantic import ConfigDict, Field

from parefront.core.hashing import compute_digest
from parefront.results.sparse_model import SparseModel

# The keys that identify the original, as opposed to the machine and the inputs that it runs on.
_REFERENCE_KEYS = (
    "model",
    "dtype",
    "solver",
    "steps",
    "guidance_scale",
    "negative_prompt",
    "resolution",
    "frames",
)


class Conditions(SparseModel):
    """Results are comparable only if their conditions are equal."""

    # Coercion between int and float would change the digest.
    model_config = ConfigDict(frozen=True, strict=True)

    kind: str = ""  # The workload's task.
    model: str = ""  # The fingerprint of the original.
    data: str = ""  # The digest of the user's rows, independent of the tokenizer.
    inputs: str = ""  # The digest of the samples in every split.
    seed: int = 0
    batch_size: int = 1

    # The call settings of a language model.
    prompt_tokens: int | None = None  # None if prompts are timed at their own lengths.
    new_tokens: int | None = None  # Scored, and without `max_answer_tokens` also timed.
    max_answer_tokens: int | None = None  # A timed call has the length of the original's answer, up to this.
    shared_prefix: int | None = None

    # The call settings of a diffusion model.
    solver: str | None = None
    steps: int | None = None
    resolution: int | None = None
    frames: int | None = None
    guidance_scale: int | float | None = None
    negative_prompt: str | None = None

    dtype: str = ""
    hardware: str = ""
    threads: int = 1
    cpu_quota: int | float | None = None  # In cores. Only a container with a quota has the key.
    versions: dict[str, str | None] = Field(default_factory=dict)  # Without the patch numbers.

    @property
    def has_varying_calls(self) -> bool:
        """Whether the timed calls differ in length, so that only paired latencies are comparable."""
        return self.new_tokens is not None and self.prompt_tokens is None

    @property
    def digest(self) -> str:
        """The digest that names the directory of records."""
        return compute_digest(self.to_dict())

    @property
    def reference_digest(self) -> str:
        """A digest that is equal for conditions with the same original."""
        values = self.to_dict()
        return compute_digest([values.get(key) for key in _REFERENCE_KEYS])


def drop_patch_versions(versions: Mapping[str, str | None]) -> dict[str, str | None]:
    """Keep the major and minor numbers. A patch release does not make results incomparable."""
    return {name: version and ".".join(version.split(".")[:2]) for name, version in versions.items()}
