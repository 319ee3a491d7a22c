"""A random projection of the edited weights, for comparing two builds up to floating-point noise."""

import torch

from parefront.compress.draft import Draft
from parefront.recipes.shared_storage import get_original_pointers

_PROJECTION_COUNT = 8
_SAMPLED_ELEMENTS = 4096  # Of each tensor.


def compute_weights_signature(draft: Draft) -> list[float]:
    """Project the float weights and quantization scales that the methods changed onto random directions."""
    original_pointers = get_original_pointers(draft.workload)
    tensors: list[torch.Tensor] = [
        weight for weight in draft.root.parameters() if weight.data_ptr() not in original_pointers
    ]
    calibrated_weights = draft.quantization.calibrated_weights
    tensors += [calibrated_weights[name].scales for name in sorted(calibrated_weights)]
    generator = torch.Generator().manual_seed(0)
    directions = torch.randn(_PROJECTION_COUNT, _SAMPLED_ELEMENTS, generator=generator)
    signature = torch.zeros(_PROJECTION_COUNT)
    for tensor in tensors:
        if type(tensor.data) is torch.Tensor and tensor.numel():
            indices = torch.randint(tensor.numel(), (_SAMPLED_ELEMENTS,), generator=generator)
            signature += directions @ tensor.flatten()[indices].float().nan_to_num(0, 0, 0).cpu()
    values: list[float] = signature.nan_to_num(0, 0, 0).tolist()
    return values
