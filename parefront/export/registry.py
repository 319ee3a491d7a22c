"""The exporters by name."""

from functools import partial

from parefront.core.errors import InputError, list_supported
from parefront.core.plugins import Registry, instantiate_plugin
from parefront.export.exporter import Exporter
from parefront.export.huggingface import HuggingFaceExporter

EXPORTERS = Registry[Exporter](
    "parefront.exporters",
    {HuggingFaceExporter.name: HuggingFaceExporter()},
    partial(instantiate_plugin, Exporter),
)


def get_exporter(export_format: str | None) -> Exporter | None:
    """Return the exporter of `export_format`, or None for Parefront's own checkpoint."""
    if export_format is None:
        return None
    if export_format not in EXPORTERS:
        raise InputError(
            f'--format "{export_format}" is not supported. {list_supported(export_format, EXPORTERS)}'
        )
    return EXPORTERS[export_format]
