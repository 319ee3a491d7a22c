"""GPTQ (Frantar et al. 2022): the columns not yet quantized compensate for each column's error."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial

import torch
from torch import Tensor, nn

from parefront.compress.draft import Draft
from parefront.compress.schemes import (
    QuantizationScheme,
    QuantizedWeight,
    compute_quantization_parameters,
    quantize_values,
    split_into_groups,
)
from parefront.core.progress import track_progress
from parefront.models.tensors import observe_modules, to_float64

_MAX_HESSIAN_BYTES = 4e9  # Of all Hessians that one calibration pass accumulates.
_DAMPING = 0.03
_CLIP_RATIOS = (1, 0.96, 0.92, 0.88, 0.84, 0.8, 0.75, 0.7)
_BLOCK_SIZE = 64  # The columns between two updates of the remaining matrix.


def quantize_layers_gptq(
    draft: Draft, schemes: Mapping[str, QuantizationScheme]
) -> dict[str, QuantizedWeight]:
    """Return the weights of the layers in `schemes`, except those that calibration never runs."""
    quantized_weights: dict[str, QuantizedWeight] = {}
    for pass_names in _split_into_passes(draft):
        if schemes.keys().isdisjoint(pass_names):
            continue
        hessians = draft.get_or_compute(
            ["moments", pass_names], partial(_measure_hessians, draft, pass_names)
        )
        for sharing_names, hessian in track_progress(hessians, "Quantizing with GPTQ"):
            names_by_scheme = defaultdict(list)
            for name in sharing_names:
                if name in schemes:
                    names_by_scheme[schemes[name]].append(name)
            for scheme, names in names_by_scheme.items():
                key = ["gptq", names, scheme.bits, scheme.group_size]
                fields = draft.get_or_compute(key, partial(_quantize_jointly, draft, names, hessian, scheme))
                for name, values, scales, zero_points in zip(names, *fields, strict=True):
                    quantized_weights[name] = QuantizedWeight(values, scales, zero_points)
    return quantized_weights


def quantize_gptq(weight: Tensor, hessian: Tensor, scheme: QuantizationScheme) -> QuantizedWeight:
    """Quantize the matrix `weight`. `hessian` is the mean of x xᵀ over the layer's inputs x."""
    groups = split_into_groups(weight, scheme.group_size)
    energy = hessian.diagonal()
    grouped_energy = split_into_groups(energy[None], scheme.group_size)
    scales, zero_points = _search_quantization_parameters(groups, grouped_energy, scheme.bits)
    # The inputs with the most energy come first, while many columns remain to absorb their error.
    order = energy.argsort(descending=True)
    feedback = _compute_error_feedback(hessian, order).to(weight.device)

    # The next three tensors are transposed, so that a column is contiguous.
    errors = weight.float().T[order]  # A column holds its weights until it is quantized.
    columns = errors.clone()
    values = zero_points.expand_as(groups).flatten(1).T.to(torch.uint8).contiguous()
    group_indices = (order // groups.shape[2]).tolist()
    group_scales = scales[..., 0].T.contiguous()
    group_zero_points = zero_points[..., 0].T.contiguous()
    for start in range(0, len(order), _BLOCK_SIZE):
        end = min(start + _BLOCK_SIZE, len(order))
        for index, original_index in enumerate(order[start:end].tolist(), start):
            scale, zero_point = group_scales[group_indices[index]], group_zero_points[group_indices[index]]
            column_values = quantize_values(columns[index], scale, zero_point, scheme.bits)
            values[original_index] = column_values
            error = errors[index].sub_((column_values - zero_point) * scale)
            columns[index + 1 : end].addr_(feedback[index, index + 1 : end], error)
        columns[end:].addmm_(feedback[start:end, end:].T, errors[start:end])
    return QuantizedWeight(values.T.reshape(groups.shape), scales, zero_points.to(torch.uint8))


def _quantize_jointly(
    draft: Draft, names: list[str], hessian: Tensor, scheme: QuantizationScheme
) -> list[tuple[Tensor, ...]]:
    """Quantize layers that share `hessian` as one matrix. Return values, scales and zero points by layer."""
    weights: list[Tensor] = [layer.weight for layer in draft.layers(names).values()]
    stacked = quantize_gptq(torch.cat(weights), hessian.to(weights[0].device), scheme)
    row_counts = [len(weight) for weight in weights]
    return [tensor.split(row_counts) for tensor in (stacked.values, stacked.scales, stacked.zero_points)]


def _compute_error_feedback(hessian: Tensor, order: Tensor) -> Tensor:
    """Return the factors by which the error of each column, in `order`, is added to the later columns."""
    energy = hessian.diagonal()
    damped_hessian = hessian + torch.diag(_DAMPING * (energy + energy.median()) / 2 + 1e-12)
    # With hessian = R Rᵀ and R upper triangular, no inverse is needed (LDLQ, Chee et al. 2023).
    reverse_order = order.flip(0)
    upper: Tensor = torch.linalg.cholesky(to_float64(damped_hessian[reverse_order][:, reverse_order])).flip(
        0, 1
    )
    return (upper / upper.diagonal()).float()


def _search_quantization_parameters(groups: Tensor, energy: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """Return for each group the clipped scale and zero point with the least error, weighted by `energy`."""
    best_scales, best_zero_points = compute_quantization_parameters(groups, bits)
    if bits >= 8:
        return best_scales, best_zero_points
    min_errors = torch.full_like(best_scales, torch.inf)
    for clip_ratio in _CLIP_RATIOS:
        scales, zero_points = compute_quantization_parameters(groups, bits, clip_ratio)
        residuals = (quantize_values(groups, scales, zero_points, bits) - zero_points) * scales - groups
        errors = (residuals.square() * energy).sum(-1, keepdim=True)
        is_better = errors < min_errors
        best_scales = scales.where(is_better, best_scales)
        best_zero_points = zero_points.where(is_better, best_zero_points)
        min_errors = errors.minimum(min_errors)
    return best_scales, best_zero_points


def _split_into_passes(draft: Draft) -> Iterator[list[str]]:
    """Yield the backbone's Linear layers in groups whose float32 Hessians fit in `_MAX_HESSIAN_BYTES`."""
    names: list[str] = []
    total_bytes = 0
    for name, layer in draft.get_backbone_modules(nn.Linear).items():
        hessian_bytes = 4 * layer.in_features**2
        if names and total_bytes + hessian_bytes > _MAX_HESSIAN_BYTES:
            yield names
            names = []
            total_bytes = 0
        names.append(name)
        total_bytes += hessian_bytes
    yield names


def _measure_hessians(draft: Draft, names: list[str]) -> list[tuple[list[str], Tensor]]:
    """Return each Hessian with its layers. Layers that read one tensor, such as q, k and v, share one."""
    sums: dict[str, Tensor] = {}
    row_counts = Counter[str]()
    owners: dict[str, str] = {}  # For each layer, the first layer that reads its input.
    last_inputs: Tensor | None = None
    last_owner = ""

    def accumulate_inputs(name: str, inputs: Tensor, _: object) -> None:
        nonlocal last_inputs, last_owner
        owner = owners.setdefault(name, last_owner if inputs is last_inputs else name)
        if owner != name:
            return
        last_inputs, last_owner = inputs, name
        rows = inputs.flatten(0, -2).float()
        sums[name] = sums[name].addmm_(rows.T, rows) if name in sums else rows.T @ rows
        row_counts[name] += len(rows)

    with observe_modules(draft.layers(names).items(), accumulate_inputs):
        draft.workload.run_calibration(draft.model, use_corpus=True)
    return [
        ([name for name in owners if owners[name] == owner], total.cpu() / row_counts[owner])
        for owner, total in sums.items()
    ]
