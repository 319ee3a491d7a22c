"""The conformance suite of a `Runtime` and its `Engine`."""

import math
import tempfile
from contextlib import closing
from pathlib import Path

import psutil
import torch
from torch import Tensor

from parefront.compress import Quantize
from parefront.compress.compressed_model import CompressedModel
from parefront.compress.draft import Draft
from parefront.conformance.outputs import (
    FLOAT_TOLERANCE,
    compute_model_outputs,
    compute_outputs,
    compute_relative_error,
)
from parefront.core.errors import UnsupportedError
from parefront.models.workload import Workload
from parefront.runtimes.engine import Engine
from parefront.runtimes.runtime import Runtime

_INT8_TOLERANCE = 0.1


@torch.no_grad()
def check_runtime(runtime: Runtime, workload: Workload) -> None:
    """Check the engines that `runtime` loads for `workload`, in float and, if it has kernels, in int8."""
    reference = compute_model_outputs(workload, workload.model)
    draft = Draft(workload, runtime)
    runtime.check_model(draft)
    float_outputs, float_bytes = _check_engine(runtime, draft.freeze())
    error = compute_relative_error(float_outputs, reference)
    assert error < FLOAT_TOLERANCE, f"In float, the outputs differ from the original's by {error:.2g}."

    draft, quantize = Draft(workload, runtime), Quantize()
    try:
        quantize.check(draft)
    except UnsupportedError:
        return
    quantize.apply(draft)
    quantized_outputs, quantized_bytes = _check_engine(runtime, draft.freeze())
    assert not quantized_outputs.equal(float_outputs), "The engine ignores the schemes that it resolved."
    error = compute_relative_error(quantized_outputs, reference)
    assert error < _INT8_TOLERANCE, f"In int8, the outputs differ from the original's by {error:.2g}."
    assert quantized_bytes < float_bytes, "stored_bytes does not fall with quantization."


def _check_engine(runtime: Runtime, compressed: CompressedModel) -> tuple[Tensor, int]:
    """Return the engine's outputs and stored bytes."""
    workload, fingerprint = compressed.workload, compressed.compute_fingerprint()
    with closing(runtime.load(compressed)) as engine:
        process_ids = engine.get_process_ids()
        assert all(map(psutil.pid_exists, process_ids)), "get_process_ids names a process that does not run."
        measurement = engine.run_batch(workload.get_timed_batch("calibration", 0))
        assert all(map(math.isfinite, measurement.values())), f"run_batch returned {measurement}."
        resources = engine.get_resources()
        assert min(resources.stored_bytes, resources.resident_bytes) > 0, f"The engine has {resources}."
        outputs = compute_outputs(workload, engine)
        _check_weight_movement(workload, engine, outputs)
    engine.close()
    assert not any(map(psutil.pid_exists, process_ids)), "A process outlives close."
    assert compressed.compute_fingerprint() == fingerprint, "load changes the CompressedModel."
    return outputs, resources.stored_bytes


def _check_weight_movement(workload: Workload, engine: Engine, expected: Tensor) -> None:
    with tempfile.TemporaryDirectory() as directory:
        engine.offload_weights(Path(directory))
        engine.load_weights()
    engine.reallocate_weights()
    assert compute_outputs(workload, engine).allclose(expected, atol=1e-5), (
        "The outputs change after offload_weights, load_weights and reallocate_weights."
    )
