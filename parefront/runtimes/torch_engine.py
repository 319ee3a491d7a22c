"""An engine whose model is an object in this process, which is called like the original."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import override

import torch
from torch import Tensor

from parefront.data.splits import Sample
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.language.generator import TextGenerator
from parefront.models.model import Model
from parefront.models.tensors import get_plain_tensors, reallocate_weights, synchronize
from parefront.models.workload import Batch, Workload
from parefront.results.records import CallMeasurement
from parefront.runtimes.decoding.loop import DecodeLoop
from parefront.runtimes.engine import Engine, EngineResources


class TorchEngine(Engine):
    """Runs the original, or a variant that a `TorchRuntime` loaded. It implements every optional protocol.

    `model` keeps working after the engine is dropped, so it can be returned to a user.
    """

    def __init__(self, workload: Workload, model: Model, decode_loop: DecodeLoop | None = None) -> None:
        self.workload, self.model, self.decode_loop = workload, model, decode_loop
        self.draft_model_bytes = 0  # Of speculative decoding.
        self.has_quantized_kv_cache = False
        self.has_single_prompt_path = False  # As speculation and prefix reuse do.
        self._offloaded: tuple[list[Tensor], Path] | None = None

    @property
    def weight_files(self) -> list[Path]:
        """The files of the weights that it keeps outside torch."""
        return []

    def write_usage(self, directory: Path) -> str:
        """Return code that runs `weight_files` without Parefront. It may add files to `directory`."""
        return ""

    @override
    def run_batch(self, batch: Batch) -> CallMeasurement:
        measurement = self.workload.run_batch(self.model, batch)
        synchronize(self.workload.device)
        return measurement

    @override
    def get_resources(self) -> EngineResources:
        external_bytes = self.draft_model_bytes + sum(path.stat().st_size for path in self.weight_files)
        stored_bytes = sum(tensor.nbytes for _, tensor in self.workload.get_stored_tensors(self.model))
        resident_bytes = sum(tensor.nbytes for tensor in self._list_tensors())
        return EngineResources(stored_bytes + external_bytes, resident_bytes + external_bytes)

    @override
    def offload_weights(self, directory: Path) -> None:
        if self._offloaded:
            return
        tensors = self._list_tensors()
        with tempfile.NamedTemporaryFile(dir=directory, delete=False) as file:
            torch.save([tensor.data for tensor in tensors], file)
        for tensor in tensors:
            tensor.data = tensor.new_empty(0)
        self._offloaded = tensors, Path(file.name)

    @override
    def load_weights(self) -> None:
        if not self._offloaded:
            return
        tensors, path = self._offloaded
        for tensor, data in zip(tensors, torch.load(path, weights_only=True), strict=True):
            tensor.data = data
        path.unlink()
        self._offloaded = None

    @override
    def reallocate_weights(self) -> None:
        reallocate_weights(self.workload.architecture.get_root(self.model))

    @override
    def enable_prefill_scoring(self) -> None:
        # Generating answers at another batch size would compile again.
        if not (self.has_quantized_kv_cache or self.compiles_on_first_call):
            self.scoring_batch_size = None

    def compute_logits(self, samples: list[Sample]) -> Sequence[Tensor]:
        generator = self.workload.require(TextGenerator)
        if not self.scoring_batch_size:
            return [generator.compute_prefill_logits(self.model, sample) for sample in samples]
        batches = [samples]
        if self.has_single_prompt_path and self.workload.batch_size == 1:
            # That path has the same kernels, so the first sample is enough to show a fault in it.
            batches = [samples[:1], samples[1:]]
        return [
            logits
            for batch in batches
            if batch
            for logits in generator.compute_decode_logits(self.model, batch)
        ]

    def generate_answers(self, samples: list[Sample]) -> list[str]:
        return self.workload.require(TextGenerator).generate_answers(self.model, samples)

    def generate_preview(self, samples: list[Sample]) -> str:
        return self.workload.require(TextGenerator).generate_preview(self.model, samples)

    def generate_images(self, samples: list[Sample]) -> Tensor:
        return self.workload.require(Denoiser).generate_images(self.model, samples)

    def _list_tensors(self) -> list[Tensor]:
        return list(get_plain_tensors(self.workload.architecture.get_root(self.model)).values())
