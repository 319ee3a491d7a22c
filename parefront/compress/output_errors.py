"""First-order estimates of the output error that changes inside a network cause, many per backward pass."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from parefront.compress.draft import Draft
from parefront.models.tensors import list_tensors

type AlternativeOutputs[K] = Callable[
    [str, tuple[object, ...], dict[str, object], object], Iterable[tuple[K, object]]
]


def estimate_output_errors[K: Hashable](
    draft: Draft, module_names: Iterable[str], get_alternatives: AlternativeOutputs[K]
) -> dict[K, float]:
    """Return, for each key, the error at the network's output if modules gave their alternative outputs.

    A perturbation, dotted with the gradient of a random projection of the network's output, is its
    first-order effect on that projection. Its mean square is the error, in the workload's unit.

    Args:
        draft: Holds the unperturbed network.
        module_names: The modules whose outputs are perturbed.
        get_alternatives: Called as `(name, args, kwargs, output)` after a module runs. It returns pairs
            of a key and an alternative output.
    """
    errors: dict[K, float] = defaultdict(float)
    independent_axes = draft.workload.architecture.independent_axes

    def accumulate_error(key: K, perturbation: Tensor, gradient: Tensor) -> None:
        effects = (gradient.float() * perturbation).flatten(independent_axes).sum(-1)
        errors[key] += float(effects.square().sum())

    @torch.no_grad()
    def register_perturbations(
        name: str, _: nn.Module, args: tuple[object, ...], kwargs: dict[str, object], output: object
    ) -> None:
        for key, alternative_output in get_alternatives(name, args, kwargs, output):
            # The dict removes duplicates: a UNet block also returns its last features as a skip connection.
            alternatives = dict(zip(list_tensors(output), list_tensors(alternative_output), strict=False))
            for tensor, alternative in alternatives.items():
                if tensor.is_floating_point():
                    perturbation = (alternative - tensor).float()
                    tensor.requires_grad_().register_hook(partial(accumulate_error, key, perturbation))

    with ExitStack() as hooks, torch.enable_grad():
        for name in module_names:
            hook = partial(register_perturbations, name)
            hooks.enter_context(draft.modules[name].register_forward_hook(hook, with_kwargs=True))
        for projection in draft.workload.iterate_projections(draft.model):
            if projection.requires_grad:  # Otherwise none of the modules ran.
                projection.backward()
    return dict(errors)
