"""The exit codes of the command line."""

from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from parefront.report.comparison import Comparison


class ExitCode(IntEnum):
    SUCCESS = 0
    FAILURE = 1  # A variant failed, or violated a requirement.
    INVALID_INPUT = 2
    INTERNAL_ERROR = 3


def get_measurement_exit_code(comparison: Comparison) -> ExitCode:
    """Return SUCCESS if every variant is feasible. The original counts only if it was measured alone."""
    entries = comparison.variants[1:] or comparison.variants
    are_all_feasible = all(entry.is_feasible for entry in entries)
    return ExitCode.SUCCESS if are_all_feasible else ExitCode.FAILURE


def get_selection_exit_code(comparison: Comparison) -> ExitCode:
    """Return FAILURE if there are requirements and no variant meets them."""
    if comparison.requirements and not comparison.feasible_variants:
        return ExitCode.FAILURE
    return ExitCode.SUCCESS
