"""The conformance suite of an `Exporter`."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from parefront.compress import Quantize, Sparsify
from parefront.compress.compressed_model import CompressedModel
from parefront.compress.draft import Draft
from parefront.conformance.outputs import FLOAT_TOLERANCE, compute_model_outputs, compute_relative_error
from parefront.core.errors import UnsupportedError
from parefront.export.exporter import Exporter
from parefront.models.model import Model
from parefront.models.workload import Workload
from parefront.runtimes.eager import EagerRuntime

type ModelReader = Callable[[Path], Model]


@torch.no_grad()
def check_exporter(exporter: Exporter, workload: Workload, read_model: ModelReader) -> None:
    """Check that `exporter` writes edited float weights exactly, and int4 weights exactly or not at all.

    Args:
        exporter: The exporter.
        workload: A model that it supports.
        read_model: Load an exported directory as a model object, with the format's own reader.
    """
    draft = Draft(workload, EagerRuntime())
    Sparsify(target=("@mlp",)).apply(draft)
    _check_export(exporter, draft.freeze(), read_model)

    draft = Draft(workload, EagerRuntime())
    Quantize(target=("@mlp",), weights="int4", group_size=16, rounding="gptq").apply(draft)
    compressed = draft.freeze()
    try:
        exporter.check(compressed)
    except UnsupportedError:
        return
    _check_export(exporter, compressed, read_model)


def _check_export(exporter: Exporter, compressed: CompressedModel, read_model: ModelReader) -> None:
    workload, fingerprint = compressed.workload, compressed.compute_fingerprint()
    exporter.check(compressed)
    with tempfile.TemporaryDirectory() as directory:
        loading_code = exporter.export(compressed, Path(directory))
        assert loading_code, "export returns no loading code."
        with contextlib.chdir(directory):
            exec(loading_code, {})
        outputs = compute_model_outputs(workload, read_model(Path(directory)))
    assert compressed.compute_fingerprint() == fingerprint, "export changes the CompressedModel."
    expected = compute_model_outputs(workload, EagerRuntime().load(compressed).model)
    error = compute_relative_error(outputs, expected)
    assert error < FLOAT_TOLERANCE, f"The exported model's outputs differ from the variant's by {error:.2g}."
