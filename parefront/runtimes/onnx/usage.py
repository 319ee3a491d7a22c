"""Code for a model card, which runs the saved graphs with onnxruntime alone."""

from collections.abc import Mapping, Sequence

_DECODER_TEMPLATE = """\
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("decoder.onnx")
input_ids = np.array([[1, 2, 3]])  # From the tokenizer in blueprint/.
length = input_ids.shape[1]
positions = np.arange(length)
values = {{
    **np.load("rotary.npz"),
    "input_ids": input_ids,
    "position_ids": positions[None],
    "rows": positions,  # The positions whose logits are returned.
    "last_positions": np.int32([length - 1]),
    "total_length": np.array(length, np.int32),
}}
inputs = {{}}
for graph_input in session.get_inputs():
    if graph_input.name.startswith("past_"):  # To decode, pass the matching present_ output here.
        _, head_count, _, head_width = graph_input.shape
        inputs[graph_input.name] = np.zeros((1, head_count, length, head_width), np.{cache_dtype})
    else:
        inputs[graph_input.name] = values[graph_input.name]
output = session.run(["logits"], inputs)[0]"""

_DENOISER_TEMPLATE = """\
import numpy as np
import onnxruntime

# One denoiser call. The other components are in weights.safetensors, and the scheduler in parefront.json.
values = {{
{inputs}
}}
for graph_name in {graph_names}:
    session = onnxruntime.InferenceSession(f"{{graph_name}}.onnx")
    inputs = {{graph_input.name: values[graph_input.name] for graph_input in session.get_inputs()}}
    outputs = session.run(None, inputs)
    values.update(zip([graph_output.name for graph_output in session.get_outputs()], outputs))
output = outputs[0]"""


def format_decoder_usage(cache_dtype: str) -> str:
    return _DECODER_TEMPLATE.format(cache_dtype=cache_dtype)


def format_denoiser_usage(
    input_shapes: Mapping[str, tuple[Sequence[int], str]], graph_names: Sequence[str]
) -> str:
    """Return code that runs `graph_names` in order. `input_shapes` has each input's shape and dtype."""
    input_lines = [
        f"    {name!r}: np.ones({tuple(shape)}, np.{dtype})," for name, (shape, dtype) in input_shapes.items()
    ]
    return _DENOISER_TEMPLATE.format(inputs="\n".join(input_lines), graph_names=list(graph_names))
