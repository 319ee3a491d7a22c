"""Features: what a variant does at run time, beyond multiplying by its weights."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Feature:
    """A runtime executes it, and an exporter writes it. Each lists the feature types that it supports."""

    description: ClassVar[str]  # A noun phrase, for error messages.
    preserves_output: ClassVar[bool] = False


class FeatureSet(tuple[Feature, ...]):
    """The features of a variant, in the order in which methods added them."""

    __slots__ = ()

    def find[F: Feature](self, feature_type: type[F]) -> F | None:
        return next((feature for feature in self if isinstance(feature, feature_type)), None)
