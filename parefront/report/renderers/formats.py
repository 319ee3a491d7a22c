"""Selection of a report's renderer by its file suffix."""

from parefront.report.comparison_data import ComparisonData
from parefront.report.renderers.json_report import render_json
from parefront.report.renderers.plot import render_plot
from parefront.report.renderers.tables import render_csv, render_markdown
from parefront.report.sharing import remove_local_paths

_HTML_SUFFIXES = (".html", ".htm")
_TEXT_RENDERERS = {".csv": render_csv, ".md": render_markdown, ".json": render_json}
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
REPORT_SUFFIXES = (*_HTML_SUFFIXES, *_TEXT_RENDERERS, *_PLOT_SUFFIXES)


def render_report(comparison: ComparisonData, suffix: str) -> bytes:
    """Return the content of a report file with `suffix`. It contains no local paths."""
    comparison = remove_local_paths(comparison)
    if suffix in _PLOT_SUFFIXES:
        return render_plot(comparison, image_format=suffix.removeprefix("."))
    if suffix in _HTML_SUFFIXES:
        from parefront.report.renderers.html_report import render_html

        text = render_html(comparison)
    else:
        text = _TEXT_RENDERERS[suffix](comparison)
    return text.encode(errors="backslashreplace")
