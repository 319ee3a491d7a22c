"""Editing an exported denoiser: integer kernels, and the partition around a cached region."""

from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir
from torch import nn

from parefront.compress.cache.region import CachedRegion, list_cacheable_modules
from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.runtimes.onnx.denoiser_export import FIRST_INPUT_KEY, INITIALIZER_PREFIX, get_output_key_prefix
from parefront.runtimes.onnx.operators import NodeWriter, QuantizedMatrix, add_integer_convolution

_LAYER_OPERATORS = ("Conv", "Gemm", "MatMul")


def insert_integer_kernels(
    graph: ir.Graph, compressed: CompressedModel, instance: EditableModel
) -> dict[str, str]:
    """Replace the nodes of the layers that have a scheme. Return those that stay in float, with reasons."""
    module_paths = {module: path for path, module in instance.backbone.named_modules()}
    layer_names = filter(instance.module_index.is_in_backbone, compressed.schemes)
    skipped_layers = {}
    for name, layer in instance.layers(layer_names).items():
        nodes = _find_weight_consumers(graph, f"{INITIALIZER_PREFIX}.{module_paths[layer]}.weight")
        if nodes and all(node.op_type in _LAYER_OPERATORS for node in nodes):
            _replace_layer_nodes(graph, nodes, compressed, name, layer)
        else:
            skipped_layers[name] = "the exported graph does not run it as a layer"
    return skipped_layers


def _find_weight_consumers(graph: ir.Graph, initializer_name: str) -> list[ir.Node]:
    """Return the nodes that read the initializer, directly or transposed."""
    weight = graph.initializers.get(initializer_name)
    if weight is None:
        return []
    nodes: list[ir.Node] = []
    for node in weight.consumers():
        nodes.extend(node.successors() if node.op_type == "Transpose" else [node])
    return nodes


def _replace_layer_nodes(
    graph: ir.Graph,
    nodes: list[ir.Node],
    compressed: CompressedModel,
    name: str,
    layer: nn.Linear | nn.Conv2d,
) -> None:
    writer = NodeWriter(name)
    matrix = QuantizedMatrix(writer, compressed, [name]) if isinstance(layer, nn.Linear) else None
    for node in nodes:
        start_index = len(writer.nodes)
        if matrix:
            output = matrix.add_product(node.inputs[0], layer.bias if node.op_type == "Gemm" else None)
        else:
            bias = compressed.bias_corrections[name] + (0 if layer.bias is None else layer.bias)
            output = add_integer_convolution(
                writer, node.inputs[0], layer.weight, bias, compressed.schemes[name], node.attributes
            )
        new_nodes = writer.nodes[start_index:]
        ir.convenience.replace_nodes_and_values(graph, node, [node], new_nodes, node.outputs, [output])
    for constant in writer.constants:
        graph.register_initializer(constant)


def partition_graph(
    graph: ir.Graph, boundary_names: Mapping[str, str], instance: EditableModel, region: CachedRegion
) -> dict[str, ir.Graph]:
    """Return the graphs "head", which runs first, "body", which runs on a cache miss, and "tail".

    For a transformer, the first outputs of "head" are the first block's input and the region's inputs.
    Its metadata "before" counts them.
    """
    values = ir.convenience.create_value_mapping(graph)
    cacheable_modules = list_cacheable_modules(instance)

    def get_outputs(module: nn.Module) -> list[ir.Value]:
        key_prefix = get_output_key_prefix(cacheable_modules.index(module))
        return [values[name] for key, name in boundary_names.items() if key.startswith(key_prefix)]

    streams = []
    if region.leading:
        streams = [values[boundary_names[FIRST_INPUT_KEY]], *get_outputs(region.leading[-1])]
    region_outputs = get_outputs(region.skipped[-1])
    head_outputs = _select_head_outputs(graph, streams, region_outputs)
    graphs = {
        "head": extract_subgraph(graph, [], head_outputs),
        "body": extract_subgraph(graph, head_outputs, region_outputs),
        "tail": extract_subgraph(graph, [*head_outputs, *region_outputs], graph.outputs),
    }
    graphs["head"].metadata_props["before"] = str(len(streams))
    return graphs


def _select_head_outputs(
    graph: ir.Graph, streams: list[ir.Value], region_outputs: list[ir.Value]
) -> list[ir.Value]:
    """Return `streams` and what else the body or tail reads. Nodes that both need belong to the head."""
    input_dependent_values: set[ir.Value | None] = set(graph.inputs)
    for node in graph:
        if not input_dependent_values.isdisjoint(node.inputs):
            input_dependent_values.update(node.outputs)
    body_nodes = _find_ancestors(region_outputs, [])
    tail_nodes = _find_ancestors(graph.outputs, region_outputs)
    head_nodes = _find_ancestors(streams, []) | (body_nodes & tail_nodes)
    later_inputs = {value for node in (body_nodes | tail_nodes) - head_nodes for value in node.inputs}
    crossing_values = (input_dependent_values & later_inputs) - set(streams)
    head_values = [value for node in graph if node in head_nodes for value in node.outputs]
    return [*streams, *(value for value in head_values if value in crossing_values)]


def extract_subgraph(graph: ir.Graph, extra_inputs: list[ir.Value], outputs: Sequence[ir.Value]) -> ir.Graph:
    """Return the part of `graph` that computes `outputs` from its inputs and `extra_inputs`."""
    used_values = {value for node in _find_ancestors(outputs, extra_inputs) for value in node.inputs}
    inputs = [value for value in [*graph.inputs, *extra_inputs] if value in used_values]
    return ir.convenience.extract(graph, inputs, list(outputs))


def _find_ancestors(values: Iterable[ir.Value | None], stop_values: list[ir.Value]) -> set[ir.Node]:
    """Return the nodes on which `values` depend, other than through `stop_values`."""
    ancestors: set[ir.Node] = set()
    pending_values = list(values)
    while pending_values:
        value = pending_values.pop()
        if value is None or value in stop_values:
            continue
        node = value.producer()
        if node and node not in ancestors:
            ancestors.add(node)
            pending_values += node.inputs
    return ancestors
