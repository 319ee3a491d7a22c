"""A runtime: `runtime: server` in a recipe. It is an exporter plus an engine in another process."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from torch import Tensor

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.data.splits import Sample
from parefront.export.huggingface import HuggingFaceExporter
from parefront.models.language.generator import TextGenerator
from parefront.models.workload import Batch
from parefront.runtimes.engine import Engine, EngineResources
from parefront.runtimes.runtime import Runtime


class ServerRuntime(Runtime):
    name = "server"

    def check_model(self, model: EditableModel) -> None:
        model.workload.require(TextGenerator)

    def load(self, compressed: CompressedModel) -> ServerEngine:
        exporter = HuggingFaceExporter()
        exporter.check(compressed)
        with tempfile.TemporaryDirectory() as directory:
            exporter.export(compressed, Path(directory))
            engine = ServerEngine()
            engine.send_request(directory, compressed.workload.config.model_dump(include=_CALL_OPTIONS))
        return engine


_CALL_OPTIONS = {"device", "batch_size", "prompt_tokens", "new_tokens"}


class ServerEngine(Engine):
    """Forwards each call to `parefront_example.server`, which exits when its input closes."""

    def __init__(self) -> None:
        command = [sys.executable, "-m", "parefront_example.server"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def send_request(self, *request: object) -> object:
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def run_batch(self, batch: Batch) -> dict[str, float]:
        return self.send_request("run_batch", batch)

    def compute_logits(self, samples: list[Sample]) -> list[Tensor]:
        return self.send_request("compute_logits", samples)

    def get_resources(self) -> EngineResources:
        return self.send_request("get_resources")

    def get_process_ids(self) -> tuple[int, ...]:
        return (self._process.pid,)

    def close(self) -> None:
        with self._process:  # Leaving the block closes the pipes and waits.
            self._process.kill()
