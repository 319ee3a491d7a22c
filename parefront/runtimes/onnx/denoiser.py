"""Running a denoiser's graphs in place of its forward pass."""

import json
from pathlib import Path
from typing import NotRequired, TypedDict, override

import numpy as np
import torch
from diffusers.models.modeling_outputs import Transformer2DModelOutput
from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack

from parefront.compress.cache.region import find_cached_region
from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.compress.features import FeatureCaching
from parefront.core.errors import InputError, UnsupportedError
from parefront.models.config import format_dtype
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.hooks import expand_hooks
from parefront.models.patches import get_hooks
from parefront.models.tensors import bind_arguments, synchronize
from parefront.runtimes.engine import LoadReport
from parefront.runtimes.feature_cache.region_cache import RegionCache, ResidualStreams
from parefront.runtimes.onnx.backbone import OnnxBackbone, replace_backbone
from parefront.runtimes.onnx.denoiser_export import export_denoiser, flatten_call
from parefront.runtimes.onnx.denoiser_graph import extract_subgraph, insert_integer_kernels, partition_graph
from parefront.runtimes.onnx.graph_store import GraphStore
from parefront.runtimes.onnx.usage import format_denoiser_usage


class _GraphMetadata(TypedDict):
    """The JSON in a graph's doc string. Saved variants have these keys."""

    call: dict[str, str | None]  # The example call: None for a tensor, the repr of a constant.
    shapes: dict[str, tuple[list[int], str]]  # Each input's shape and dtype in that call.
    before: NotRequired[str]  # See `partition_graph`.


class OnnxDenoiser(OnnxBackbone):
    """Its graph is traced, so it includes all attached code. Hooks on the denoiser itself would run twice."""

    supports_cuda = True

    def __init__(self, compressed: CompressedModel, instance: EditableModel, store: GraphStore) -> None:
        super().__init__(compressed, instance, store)
        if not store.is_saved:
            self.load_report = _write_graphs(compressed, instance, store)
        caching = compressed.features.find(FeatureCaching)
        self._denoiser = instance.backbone
        self._cache = RegionCache.create(instance, caching) if caching else None
        self._graph_names = ["head", "body", "tail"] if caching else ["whole"]
        first_session = store.get_session(self._graph_names[0])
        self._metadata: _GraphMetadata = json.loads(first_session.get_modelmeta().graph_description)
        replace_backbone(self._denoiser, self.forward)

    @staticmethod
    @override
    def check_model(model: EditableModel) -> None:
        dtype = model.workload.dtype
        is_cuda_half = model.workload.device.type == "cuda" and dtype == torch.float16
        if dtype != torch.float32 and not is_cuda_half:
            raise UnsupportedError(
                f"unsupported dtype {dtype}. Load the pipeline in float32, or with CUDA in float16."
            )

    @staticmethod
    @override
    def has_unsupported_code(module: nn.Module, is_backbone: bool) -> bool:
        return is_backbone and _has_hooks(module)

    @staticmethod
    @override
    def select_unsupported_patches(model: EditableModel, patched_names: set[str]) -> set[str]:
        if not _has_hooks(model.backbone):
            return set()
        return patched_names & {model.module_index.backbone_name}

    @override
    def write_usage(self, directory: Path) -> str:
        return format_denoiser_usage(self._metadata["shapes"], self._graph_names)

    def forward(self, *args: object, **kwargs: object) -> Transformer2DModelOutput | tuple[Tensor]:
        arguments = bind_arguments(self._denoiser, args, kwargs)
        tensors, constants = flatten_call(arguments)
        if differences := _describe_call(tensors, constants).items() ^ self._metadata["call"].items():
            name = min(name for name, _ in differences)
            raise InputError(
                f"This denoiser was exported for calls that differ in {name}. Use runtime eager or compile."
            )
        values = {name: tensor.to(self.store.device) for name, tensor in tensors.items()}
        if self._cache:
            self._run_cached_region(self._cache, values)
        sample = self._run_graph(self._graph_names[-1], values)[0]
        return Transformer2DModelOutput(sample=sample) if arguments.get("return_dict", True) else (sample,)

    def _run_cached_region(self, cache: RegionCache, values: dict[str, Tensor]) -> None:
        """Add to `values` the outputs of "head", and those of "body" or their cached substitutes."""
        batch_size = len(next(iter(values.values())))
        head_outputs = self._run_graph("head", values)
        stream_count = int(self._metadata["before"])
        streams = ResidualStreams(head_outputs[0], head_outputs[1:stream_count]) if stream_count else None
        cached_outputs = cache.look_up(batch_size, streams)
        if cached_outputs is None:
            cache.store(self._run_graph("body", values), streams)
        else:
            values.update(zip(self._get_output_names("body"), cached_outputs, strict=True))

    def _run_graph(self, graph_name: str, values: dict[str, Tensor]) -> list[Tensor]:
        """Run a graph on `values`, and add its outputs to them. No tensor leaves the device."""
        session = self.store.get_session(graph_name)
        device_type, device_index = self.store.device.type, self.store.device.index or 0
        binding = session.io_binding()
        input_names = [graph_input.name for graph_input in session.get_inputs()]
        inputs = {name: values[name].contiguous() for name in input_names}  # Referenced until the run ends.
        for name, tensor in inputs.items():
            dtype = np.dtype(_get_dtype_name(tensor)).type
            binding.bind_input(name, device_type, device_index, dtype, tuple(tensor.shape), tensor.data_ptr())
        output_names = self._get_output_names(graph_name)
        for name in output_names:
            binding.bind_output(name, device_type, device_index)
        synchronize(self.store.device)  # ONNX Runtime uses a separate CUDA stream.
        session.run_with_iobinding(binding)
        outputs = [from_dlpack(output) for output in binding.get_outputs()]
        values.update(zip(output_names, outputs, strict=True))
        return outputs

    def _get_output_names(self, graph_name: str) -> list[str]:
        return [output.name for output in self.store.get_session(graph_name).get_outputs()]


def _write_graphs(compressed: CompressedModel, instance: EditableModel, store: GraphStore) -> LoadReport:
    tensors, constants = flatten_call(compressed.workload.require(Denoiser).get_example_call())
    metadata = _GraphMetadata(
        call=_describe_call(tensors, constants),
        shapes={name: (list(tensor.shape), _get_dtype_name(tensor)) for name, tensor in tensors.items()},
    )
    graph, boundary_names = export_denoiser(compressed, instance)
    skipped_layers = insert_integer_kernels(graph, compressed, instance)
    if caching := compressed.features.find(FeatureCaching):
        subgraphs = partition_graph(
            graph, boundary_names, instance, find_cached_region(instance, caching.depth)
        )
    else:
        subgraphs = {"whole": extract_subgraph(graph, [], graph.outputs)}
    for name, subgraph in subgraphs.items():
        subgraph.doc_string = json.dumps({**metadata, **subgraph.metadata_props})
        store.write_graph(name, subgraph)
    return LoadReport(skipped_layers=skipped_layers)


def _describe_call(tensors: dict[str, Tensor], constants: dict[str, str]) -> dict[str, str | None]:
    return {**dict.fromkeys(tensors), **constants}


def _has_hooks(module: nn.Module) -> bool:
    """Return whether `module` has hooks that remain when its forward pass is replaced."""
    _, *method_hooks = expand_hooks(module.forward)
    return bool(method_hooks or get_hooks(module))


def _get_dtype_name(tensor: Tensor) -> str:
    return format_dtype(tensor.dtype)
