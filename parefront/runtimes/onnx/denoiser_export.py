"""Tracing a denoiser to an ONNX graph without weights, once for each structure."""

import warnings
from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from parefront.compress.cache.region import list_cacheable_modules
from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.core.errors import UnsupportedError, describe_error
from parefront.core.logs import get_version
from parefront.core.private_api import keystr, tree_flatten_with_path, tree_leaves, tree_map_only
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.tensors import list_tensors, observe_modules
from parefront.runtimes.onnx.operators import OPSET_VERSION

INITIALIZER_PREFIX = "denoiser"  # The attribute of `_TracedDenoiser`, which starts each weight's name.
FIRST_INPUT_KEY = "first_input"  # The boundary key of the first cacheable module's input.


def get_output_key_prefix(module_index: int) -> str:
    """Return the start of the boundary keys of the outputs of a cacheable module."""
    return f"module_{module_index}_"


def flatten_call(arguments: Mapping[str, object]) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return a call's tensors, which are graph inputs, and the reprs of the constants in the graph."""
    tensors, constants = {}, {}
    for path, leaf in tree_flatten_with_path(_normalize_arguments(arguments))[0]:
        if isinstance(leaf, Tensor):
            tensors[keystr(path)] = leaf
        elif leaf is not None:
            constants[keystr(path)] = repr(leaf)
    return tensors, constants


def export_denoiser(compressed: CompressedModel, instance: EditableModel) -> tuple[ir.Graph, dict[str, str]]:
    """Return the float graph, and the names of its values at the boundaries of cacheable modules, by key."""
    weights = dict(instance.backbone.named_parameters(prefix=INITIALIZER_PREFIX))
    cache_key = [
        "export",
        compressed.structure_key,
        [get_version(library) for library in ("torch", "diffusers", "onnxscript")],
        {name: weight.shape for name, weight in weights.items()},
    ]
    serialized_graph, boundary_names = compressed.workload.cache.get_or_compute(
        cache_key, lambda: _trace_denoiser(instance), persist=True
    )
    graph = ir.from_proto(onnx.ModelProto.FromString(serialized_graph.numpy().tobytes())).graph
    for name, initializer in graph.initializers.items():
        if name in weights:
            initializer.const_value = ir.tensor(weights[name].detach().cpu().contiguous().numpy(), name=name)
            initializer.shape = ir.Shape(weights[name].shape)
    return graph, boundary_names


def _normalize_arguments(arguments: Mapping[str, Any]) -> dict[str, object]:
    """Give the timestep one form. Schedulers pass an integer or a float, per batch or per image."""
    timestep = torch.as_tensor(arguments["timestep"], dtype=torch.float32)
    if timestep.ndim < 2:
        batch_size = len(next(iter(arguments.values())))
        timestep = timestep.flatten().expand(batch_size)
    normalized_arguments = {name: value for name, value in arguments.items() if name != "return_dict"}
    return normalized_arguments | {"timestep": timestep.contiguous()}


class _TracedDenoiser(nn.Module):
    """Also returns the tensors at the boundaries of cacheable modules, so one export serves every cache."""

    def __init__(self, instance: EditableModel, example_call: Mapping[str, object]) -> None:
        super().__init__()
        self.denoiser = instance.backbone
        self._example_call = _normalize_arguments(example_call)
        self._observed_modules = [
            (get_output_key_prefix(index), module)
            for index, module in enumerate(list_cacheable_modules(instance))
        ]
        self.boundary_keys: list[str] = []  # Set by `forward`, in the order of its extra outputs.

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        boundaries: dict[str, Tensor] = {}

        def record_boundaries(key_prefix: str, inputs: Tensor, output: object) -> None:
            boundaries.setdefault(FIRST_INPUT_KEY, inputs)
            for index, tensor in enumerate(list_tensors(output)):
                boundaries[f"{key_prefix}{index}"] = tensor

        remaining_tensors = iter(tensors)
        arguments = tree_map_only(Tensor, lambda _: next(remaining_tensors), self._example_call)
        with observe_modules(self._observed_modules, record_boundaries):
            output = self.denoiser(**arguments)[0]
        self.boundary_keys = list(boundaries)
        return [output, *boundaries.values()]


def _trace_denoiser(instance: EditableModel) -> tuple[Tensor, dict[str, str]]:
    """Return the bytes of the graph without its weights, and the name of the value at each boundary."""
    example_call = instance.workload.require(Denoiser).get_example_call()
    inputs, _ = flatten_call(example_call)
    traced = _TracedDenoiser(instance, example_call).eval()
    shapes = tuple(dict.fromkeys(range(tensor.ndim), torch.export.Dim.AUTO) for tensor in inputs.values())
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            traced(*inputs.values())  # torch.export would discard the assignment to boundary_keys.
            boundary_keys = traced.boundary_keys
            program = torch.export.export(traced, tuple(tree_leaves(inputs)), dynamic_shapes=(shapes,))
            exported = torch.onnx.export(
                program, input_names=list(inputs), opset_version=OPSET_VERSION, optimize=False, verbose=False
            )
    except Exception as error:
        raise UnsupportedError(
            f"{type(instance.backbone).__name__} does not export to ONNX. {describe_error(error)}"
        ) from error
    assert exported
    graph = exported.model.graph
    boundary_names = {
        key: str(value.name) for key, value in zip(boundary_keys, graph.outputs[1:], strict=True)
    }
    while len(graph.outputs) > 1:  # Deleting a slice would leave them marked as outputs, and so unsaved.
        graph.outputs.pop()
    for name, weight in traced.named_parameters():
        if name in graph.initializers:
            placeholder = torch.empty(0, dtype=weight.dtype).numpy()
            graph.initializers[name].const_value = ir.tensor(placeholder, name=name)
    ClearMetadataAndDocStringPass()(exported.model)  # They hold stack traces with local paths.
    for value in ir.convenience.create_value_mapping(graph).values():
        value.metadata_props.clear()
    serialized_graph = bytearray(ir.to_proto(exported.model).SerializeToString())
    return torch.frombuffer(serialized_graph, dtype=torch.uint8), boundary_names
