"""The weights that a draft still shares with the original."""

from torch import Tensor

from parefront.compress.editable_model import EditableModel
from parefront.models.tensors import get_plain_tensors
from parefront.models.workload import Workload


def get_original_pointers(workload: Workload) -> set[int]:
    """Return the addresses of the original's tensors."""
    root = workload.architecture.get_root(workload.model)
    return {tensor.data_ptr() for tensor in get_plain_tensors(root).values()}


def copy_shared_weights(instance: EditableModel) -> None:
    """Copy the shared weights, so that their memory counts and training cannot modify the original."""
    original_pointers = get_original_pointers(instance.workload)
    for weight in instance.root.parameters():
        if type(weight.data) is Tensor and weight.data_ptr() in original_pointers:
            weight.data = weight.data.clone()
