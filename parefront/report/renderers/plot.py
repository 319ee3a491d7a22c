"""A static plot of the first two objectives of a comparison."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

from parefront.core.errors import InputError
from parefront.report import layout
from parefront.report.comparison_data import ComparisonData
from parefront.report.entries import Entry
from parefront.results.statistics import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLORS_BY_LABEL = {"": "#a7b0bd", "violation": "#d9a7a7", "tied": "#7fb0f0", "front": "#1463d8"}
_MAX_ANNOTATIONS = 30


def render_plot(comparison: ComparisonData, image_format: str) -> bytes:
    """Return the plot as an image in `image_format`: "png", "svg" or "pdf"."""
    import matplotlib
    from matplotlib.figure import Figure

    if len(comparison.objectives) < 2:
        raise InputError(
            f"A plot needs two objectives, and this comparison has {len(comparison.objectives)}. "
            "Name them with --maximize and --minimize."
        )
    x_metric, y_metric, *_ = comparison.objectives
    entries = [
        entry
        for entry in comparison.variants
        if entry.status == "ok" and {x_metric, y_metric} <= entry.metrics.keys()
    ]
    buffer = io.BytesIO()
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure(figsize=(8, 5), layout="constrained")
        axes = figure.subplots()
        _draw_points(axes, entries, x_metric, y_metric)
        axes.set(xlabel=x_metric, ylabel=y_metric)
        if layout.has_log_axis(x_metric):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(_format_minor_tick)
        axes.legend()
        figure.savefig(buffer, format=image_format, dpi=150)
    return buffer.getvalue()


def _draw_points(axes: Axes, entries: Sequence[Entry], x_metric: str, y_metric: str) -> None:
    for label, color in _COLORS_BY_LABEL.items():
        group = [entry for entry in entries if layout.get_status_label(entry) == label]
        if not group:
            continue
        x_estimates = [entry.metrics[x_metric] for entry in group]
        y_estimates = [entry.metrics[y_metric] for entry in group]
        axes.errorbar(
            [estimate.value for estimate in x_estimates],
            [estimate.value for estimate in y_estimates],
            xerr=_compute_error_bars(x_estimates),
            yerr=_compute_error_bars(y_estimates),
            fmt="o",
            color=color,
            label=label or "dominated",
        )
    annotated_entries = [entry for entry in entries if entry.on_front or entry.is_original]
    for entry in annotated_entries[:_MAX_ANNOTATIONS]:
        position = entry.metrics[x_metric].value, entry.metrics[y_metric].value
        axes.annotate(
            entry.name, position, xytext=(5, 5), textcoords="offset points", fontsize=8, rotation=60
        )


def _compute_error_bars(estimates: Sequence[Estimate]) -> list[list[float]]:
    """Return the distances from each value to its lower bound, and those to its upper bound."""
    return [
        [estimate.value - estimate.span[0] for estimate in estimates],
        [estimate.span[1] - estimate.value for estimate in estimates],
    ]


def _format_minor_tick(value: float, _position: float) -> str:
    """Label only the ticks at 2 and 5 times a power of ten."""
    leading_digit = f"{value:e}"[0]
    return f"{value:g}" if leading_digit in "25" else ""
