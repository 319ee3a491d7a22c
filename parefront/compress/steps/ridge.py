"""Ridge regression of a state on a solver's terms, with the penalty selected by cross-validation."""

import torch
from torch import Tensor

from parefront.models.tensors import to_float64

_MAX_VALUES_PER_SAMPLE = 50_000
_RELATIVE_PENALTIES = (1e9, 10, 1, 0.1, 0.01, 0.001)


def fit_ridge_weights(terms: list[Tensor], target: Tensor) -> tuple[list[float], Tensor]:
    """Return the weights that are fitted on all samples, and for each sample those fitted without it.

    Each term has its features on the last axis. The first feature of each term but the first is the
    unfiltered term, and has no penalty. The penalty of the others minimizes the leave-one-out error.
    """
    sample_count = len(target)
    generator = torch.Generator().manual_seed(0)
    value_indices = torch.randperm(target[0].numel(), generator=generator)[:_MAX_VALUES_PER_SAMPLE]
    columns = [term[:sample_count].flatten(1, -2)[:, value_indices] for term in [*terms, target[..., None]]]
    design = to_float64(torch.cat(columns, -1).cpu())  # The target is the last column.
    if not design.isfinite().all():
        raise FloatingPointError("the denoiser's output is not finite")
    sample_grams = design.mT @ design
    total_gram = sample_grams.sum(0)
    leave_one_out_grams = total_gram - sample_grams
    is_penalized = torch.cat(
        [
            torch.ones(terms[0].shape[-1], dtype=torch.bool),
            *(torch.arange(term.shape[-1]) > 0 for term in terms[1:]),
        ]
    )

    # Penalties are relative to the error per sample with the unpenalized features alone.
    baseline_weights = _solve_ridge(total_gram, is_penalized * 1e20)
    baseline_error = _compute_squared_error(total_gram, baseline_weights) / sample_count

    def compute_validation_error(penalties: Tensor) -> float:
        return float(_compute_squared_error(sample_grams, _solve_ridge(leave_one_out_grams, penalties)))

    candidates = [is_penalized * (penalty * baseline_error) for penalty in _RELATIVE_PENALTIES]
    penalties = min(candidates, key=compute_validation_error)
    weights = _solve_ridge(total_gram, penalties)[:-1]
    return weights.tolist(), _solve_ridge(leave_one_out_grams, penalties)[:, :-1]


def _solve_ridge(gram: Tensor, penalties: Tensor) -> Tensor:
    """Return the weights w, followed by -1 for the target, so that wᵀ `gram` w is the squared error."""
    feature_gram = gram[..., :-1, :-1]
    ridge = torch.diag_embed(penalties + 1e-10 * feature_gram.diagonal(0, -2, -1) + 1e-20)
    weights = torch.linalg.solve(feature_gram + ridge, gram[..., :-1, -1])
    return torch.nn.functional.pad(weights, (0, 1), value=-1)


def _compute_squared_error(gram: Tensor, weights: Tensor) -> Tensor:
    return torch.einsum("...i,...ij,...j", weights, gram, weights).clamp(min=0).sum()
