"""The measurements section of a saved variant's model card."""

import re

from parefront.core.redaction import shorten_path
from parefront.results.metrics import get_metric
from parefront.results.records import Record
from parefront.results.summary import compute_metrics


def format_model_card(record: Record) -> str:
    """Return Markdown with the title, the conditions and the metrics of `record`."""
    model_name = escape_markdown(shorten_path(record.provenance.model))
    title = f"# {model_name}, compressed: {escape_markdown(record.name)}"
    return "\n\n".join([title, escape_markdown(_describe_measurement(record)), _format_metric_table(record)])


def escape_markdown(text: str) -> str:
    """Escape user-supplied `text`, so that Markdown renders it literally, on one line and without links."""
    line = " ".join(text.split())
    return re.sub(r"([\\`*_\[\]<>|#&~!$@])", r"\\\1", line).replace("://", "\\://")


def _describe_measurement(record: Record) -> str:
    provenance = record.provenance
    conditions = record.conditions
    sentences = [
        f"Measured on {provenance.date[:10]} against the original in {conditions.dtype}, "
        f"on {conditions.hardware} with {conditions.threads} threads: {provenance.original}."
    ]
    if record.split != "held-out":
        sentences.append("These metrics are preliminary: they were measured on the search split.")
    sentences.append("The original's licence applies.")
    return " ".join(sentences)


def _format_metric_table(record: Record) -> str:
    rows = ["| Metric | Value | 95% interval | Description |", "|---|--:|--:|---|"]
    for name, estimate in compute_metrics(record).items():
        interval = "" if estimate.low is None else "{:.4g} to {:.4g}".format(*estimate.span)
        description = get_metric(name).description
        rows.append(f"| {escape_markdown(name)} | {estimate.value:.4g} | {interval} | {description} |")
    return "\n".join(rows)
