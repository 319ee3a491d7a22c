"""The ONNX files of one variant, and their inference sessions."""

import shutil
import tempfile
import weakref
from pathlib import Path
from typing import NoReturn

import onnx_ir as ir
import onnxruntime
import torch

from parefront.core.errors import InputError, describe_error
from parefront.models.workload import Workload

CUDA_PROVIDER = "CUDAExecutionProvider"
_LOG_FATAL_ONLY = 4  # Errors still raise.


class GraphStore:
    """Weights are in external data files, which lifts ONNX's 2 GB limit and makes saving a file copy."""

    def __init__(self, workload: Workload, saved_directory: Path | None) -> None:
        """Read from `saved_directory`, or else create a temporary directory that lives as long as this."""
        self.device = workload.device
        self.is_saved = saved_directory is not None
        self._thread_count = torch.get_num_threads()  # A decode loop lowers it, and may reopen a session.
        self._sessions: dict[str, onnxruntime.InferenceSession] = {}
        if saved_directory:
            self._directory = saved_directory
        else:
            self._directory = Path(tempfile.mkdtemp(prefix="parefront-", dir=workload.scratch_directory))
            weakref.finalize(self, shutil.rmtree, self._directory, ignore_errors=True)

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "A variant on ONNX Runtime cannot be copied or compressed again. Start from the original."
        )

    def list_files(self) -> list[Path]:
        return sorted(self._directory.glob("*.onnx*"))

    def write_graph(self, name: str, graph: ir.Graph) -> None:
        graph.opset_imports["com.microsoft"] = 1
        model = ir.Model(graph, ir_version=10, producer_name="parefront")
        ir.save(model, self._directory / f"{name}.onnx", external_data=f"{name}.onnx.data")

    def get_session(self, name: str) -> onnxruntime.InferenceSession:
        """Return the session of the graph `name`, which is opened on demand."""
        if name not in self._sessions:
            self._sessions[name] = self._open_session(name)
        return self._sessions[name]

    def close_sessions(self) -> None:
        self._sessions.clear()

    def _open_session(self, name: str) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._thread_count
        options.log_severity_level = _LOG_FATAL_ONLY
        # Threads that spin after a call would slow whatever runs next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers: list[object] = ["CPUExecutionProvider"]
        if self.device.type == "cuda":
            providers.insert(0, (CUDA_PROVIDER, {"device_id": self.device.index or 0}))
        path = self._directory / f"{name}.onnx"
        try:
            return onnxruntime.InferenceSession(path, options, providers=providers, enable_fallback=False)
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot open {path}. {describe_error(error)}") from None
