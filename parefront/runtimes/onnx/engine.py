"""The engine of the runtime `onnx`."""

from pathlib import Path
from typing import override

from parefront.models.model import Model
from parefront.models.workload import Workload
from parefront.runtimes.onnx.backbone import OnnxBackbone
from parefront.runtimes.torch_engine import TorchEngine


class OnnxEngine(TorchEngine):
    """A torch model whose backbone's weights are in ONNX files. A closed session reopens at the next call."""

    scoring_batch_size = 8  # The kernels treat each row independently, so any batch size gives equal results.

    def __init__(self, workload: Workload, model: Model, backbone: OnnxBackbone) -> None:
        super().__init__(workload, model, backbone.decode_loop)
        self.load_report = backbone.load_report
        self._backbone = backbone

    @property
    @override
    def weight_files(self) -> list[Path]:
        return self._backbone.store.list_files()

    @override
    def write_usage(self, directory: Path) -> str:
        return self._backbone.write_usage(directory)

    @override
    def offload_weights(self, directory: Path) -> None:
        super().offload_weights(directory)
        self._backbone.store.close_sessions()

    @override
    def close(self) -> None:
        super().close()
        self._backbone.store.close_sessions()
