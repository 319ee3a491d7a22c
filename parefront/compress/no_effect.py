"""The error for a method whose parameters leave it nothing to change."""

import json

from parefront.compress.method import TargetedMethod
from parefront.core.errors import UnsupportedError


def create_no_effect_error(cause: str, remedy: str) -> UnsupportedError:
    """Join the clause `cause` and the sentence `remedy`."""
    return UnsupportedError(f"{cause}, so it would change nothing. {remedy}")


def create_empty_selection_error(ratio: float, candidate_count: int, plural_noun: str) -> UnsupportedError:
    """Report that `ratio * candidate_count` rounds to 0, with the least ratio that does not."""
    min_ratio = (500 // candidate_count + 1) / 1000
    return create_no_effect_error(
        f"ratio={ratio:g} selects 0 of {candidate_count} {plural_noun}", f"Use ratio >= {min_ratio:g}."
    )


def describe_target(method: TargetedMethod) -> str:
    """Return the keys by which `method` selects modules, as the subject of a sentence."""
    patterns = {"target": method.target, "within": method.within, "exclude": method.exclude}
    assignments = [f"{key}={json.dumps(value)}" for key, value in patterns.items() if value]
    return " with ".join(assignments) or "the default target"
