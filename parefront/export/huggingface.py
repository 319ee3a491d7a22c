"""The directory that plain transformers or diffusers loads."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import override

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.editable_model import EditableModel
from parefront.compress.method import Method
from parefront.compress.quantize.quantize import Quantize
from parefront.export.exporter import Exporter
from parefront.models.model import Model
from parefront.models.sampling import SamplingConfig
from parefront.models.workload import Workload


class HuggingFaceExporter(Exporter):
    """Holds float variants that the model's own library can build from a config."""

    name = "huggingface"

    @override
    def check_methods(self, methods: Sequence[Method]) -> None:
        super().check_methods(methods)
        if any(isinstance(method, Quantize) and method.weights != "none" for method in methods):
            raise self.create_error("quantized weights")

    @override
    def check(self, compressed: CompressedModel) -> None:
        super().check(compressed)
        if change := find_nonstandard_change(compressed, compressed.instantiate()):
            raise self.create_error(change)
        workload, sampling_config = compressed.workload, compressed.sampling_config
        if not workload.serializer.can_save_pretrained(sampling_config):
            raise self.create_error("a pipeline class, solver or list of timesteps that diffusers lacks")

    @override
    def export(self, compressed: CompressedModel, directory: Path) -> str:
        workload, model = compressed.workload, compressed.instantiate().model
        workload.architecture.update_weight_tying(model)
        return save_pretrained(workload, model, compressed.sampling_config, directory)


def find_nonstandard_change(compressed: CompressedModel, instance: EditableModel) -> str | None:
    """Describe a change to the weights that no config can express. `instance` is the float model."""
    if compressed.schemes:
        return "quantized weights"
    if len({weight.dtype for weight in instance.root.parameters()}) > 1:
        return "weights in several dtypes"
    index, architecture = instance.module_index, compressed.workload.architecture
    removable_blocks = index.stacked_blocks if architecture.can_drop_blocks_in_config else []
    if dropped_names := sorted(set(compressed.dropped) - set(removable_blocks)):
        return f"the removal of {dropped_names[0]}"
    for name, layer in instance.layers(sorted(compressed.edited & instance.modules.keys())).items():
        # Sorted, because GPT-2 stores its matrices transposed.
        if sorted(layer.weight.shape) != sorted(index.modules[name].get_parameter("weight").shape):
            return f"the new shape of {name}"
    return None


def save_pretrained(
    workload: Workload, model: Model, sampling_config: SamplingConfig | None, directory: Path
) -> str:
    """Save `model` in the checkpoint's dtype where that is lossless.

    Returns:
        The code that loads it, or "" if its library cannot hold `sampling_config` and nothing was saved.
    """
    with ExitStack() as restore:
        for name, weight in workload.architecture.get_root(model).named_parameters():
            restore.callback(setattr, weight, "data", weight.data)
            weight.data = workload.narrow_for_storage(name, weight.data)
        return workload.serializer.save_pretrained(model, sampling_config, directory)
