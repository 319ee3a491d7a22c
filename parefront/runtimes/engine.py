"""A loaded model, which is all that timing, memory measurement and scoring see."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from torch import Tensor

from parefront.core.errors import UnsupportedError
from parefront.data.splits import Sample
from parefront.models.workload import Batch
from parefront.results.records import CallMeasurement


@dataclass(frozen=True)
class EngineResources:
    stored_bytes: int  # The weights as they are saved, with shared tensors counted once.
    resident_bytes: int  # The weights in memory, where a 16-bit checkpoint may run in float32.


@dataclass(frozen=True)
class LoadReport:
    """Where an engine differs from the schemes of its `CompressedModel`."""

    skipped_layers: Mapping[str, str] = field(default_factory=dict)  # They stay in float, for this reason.
    tied_embeddings: frozenset[str] = frozenset()  # They read the quantized values of the output head.


class Engine(ABC):
    """Runs one variant, in this process or in others. Metrics need the optional protocols below."""

    load_report = LoadReport()
    compiles_on_first_call = False
    # The batch size at which scoring runs the timed kernels. None if prefill on single samples does.
    scoring_batch_size: int | None = None

    @abstractmethod
    def run_batch(self, batch: Batch) -> CallMeasurement:
        """Make the timed call, and return when the device has finished.

        A language model must generate exactly `batch.new_tokens`, whatever its stop tokens.

        Returns:
            What the call showed of its parts, such as `first_token_s`. The caller adds `latency_s`.
        """

    @abstractmethod
    def get_resources(self) -> EngineResources:
        """Return the sizes of its weights. It may read every weight, so keep it out of timed code."""

    def get_process_ids(self) -> tuple[int, ...]:
        """Return the ids of its processes other than this one.

        They and their descendants count towards its memory, and their CPU time is not contention.
        """
        return ()

    def offload_weights(self, directory: Path) -> None:  # noqa: B027
        """Free the memory of its weights until `load_weights`. It may write files in `directory`."""

    def load_weights(self) -> None:  # noqa: B027
        """Undo `offload_weights`."""

    def reallocate_weights(self) -> None:  # noqa: B027
        """Move its weights in memory, so that timing rounds see the effect of their addresses as noise."""

    def enable_prefill_scoring(self) -> None:  # noqa: B027
        """Reset `scoring_batch_size` to None if prefill shows the same loss as decoding, up to rounding."""

    def close(self) -> None:  # noqa: B027
        """Stop its processes and free its memory. It may be called more than once."""

    def require[P](self, protocol: type[P], purpose: str) -> P:
        """Return this engine. Raise UnsupportedError, naming `purpose`, unless it implements `protocol`."""
        if not isinstance(self, protocol):
            raise UnsupportedError(
                f"{purpose} needs a {protocol.__name__}, and {type(self).__name__} is not one. "
                "Use runtime eager."
            )
        return self


@runtime_checkable
class LogitEngine(Protocol):
    def compute_logits(self, samples: list[Sample]) -> Sequence[Tensor]:
        """Return each sample's logits for its last `new_tokens` tokens, as (new_tokens, vocabulary)."""


@runtime_checkable
class TextEngine(Protocol):
    def generate_answers(self, samples: list[Sample]) -> list[str]:
        """Return each prompt's greedy answer, up to its stop token and without reasoning."""

    def generate_preview(self, samples: list[Sample]) -> str:
        """Return the start of the first sample's greedy output. The other samples fill the batch."""


@runtime_checkable
class ImageEngine(Protocol):
    def generate_images(self, samples: list[Sample]) -> Tensor:
        """Return values from 0 to 1 as (batch, channels, height, width), or with frames before channels."""
