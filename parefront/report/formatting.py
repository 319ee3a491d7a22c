"""Text for numbers, estimates and methods."""

from parefront.results.specs import MethodSpec
from parefront.results.statistics import Estimate

NO_LOSS = "no loss"  # In place of a value whose difference from the original's is at rounding level.


def format_number(value: float) -> str:
    """Return `value` with three or four significant digits, or from 1000 as an integer with separators."""
    if 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    digit_count = 4 if abs(value) >= 10 else 3
    return f"{value:.{digit_count}g}"


def format_cell(estimate: Estimate | None) -> tuple[str, str]:
    """Return the text of the value and of its interval. An interval of zero width is omitted."""
    if estimate is None:
        return "", ""
    value = format_number(estimate.value)
    if estimate.low is None or estimate.high is None or estimate.low == estimate.high:
        return value, ""
    separator = " to " if estimate.low < 0 else "–"
    return value, f"{format_number(estimate.low)}{separator}{format_number(estimate.high)}"


def format_estimate(estimate: Estimate | None, unit: str = "") -> str:
    """Return the value with `unit`, followed by its interval in parentheses."""
    value, interval = format_cell(estimate)
    return f"{value}{unit} ({interval})" if interval else f"{value}{unit}"


def format_method(spec: MethodSpec) -> str:
    """Return a one-line summary of a method and its parameters."""
    return " ".join(_format_parameter(key, value) for key, value in spec.items())


def _format_parameter(key: str, value: object) -> str:
    if key == "within" and isinstance(value, list):
        return f"in {len(value)} groups"
    if key == "exclude":
        return f"not {value}"
    return value if isinstance(value, str) else f"{key}={value}"
