"""Importance scores of blocks and sublayers on the calibration split, by module name."""

from collections import defaultdict

from torch import Tensor, cosine_similarity, nn

from parefront.compress.draft import Draft
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.diffusion.unet import ShortcutBlock, has_shortcut
from parefront.models.language.layout import get_decoder_layout
from parefront.models.tensors import list_tensors, observe_modules, slice_batch

_ABLATION_STEP_FRACTIONS = (0.15, 0.45, 0.85)  # An early, a middle and a late step.


def measure_block_influence(draft: Draft) -> dict[str, float]:
    """Return the cosine distance between the input and the output of each transformer block."""
    influence: dict[str, float] = defaultdict(float)

    def accumulate_distance(name: str, inputs: Tensor, output: object) -> None:
        hidden_states = [tensor for tensor in list_tensors(output) if tensor.shape == inputs.shape][-1]
        influence[name] += _compute_cosine_distance(inputs, hidden_states)

    blocks = [
        (name, draft.modules[name]) for name in draft.module_index.stacked_blocks if name in draft.modules
    ]
    with observe_modules(blocks, accumulate_distance):
        draft.workload.run_calibration(draft.model)
    return dict(influence)


def measure_sublayer_influence(draft: Draft) -> dict[str, float]:
    """Return the cosine distance between the residual stream before and after each attention and MLP."""
    sublayers = {
        draft.get_name(sublayer.module): sublayer for sublayer in get_decoder_layout(draft.model).sublayers
    }
    influence: dict[str, float] = defaultdict(float)
    residual_streams: dict[str, Tensor] = {}

    def record_stream(name: str, inputs: Tensor, _: object) -> None:
        residual_streams[name] = inputs

    def accumulate_distance(name: str, _: Tensor, update: Tensor) -> None:
        stream = residual_streams.pop(name)
        influence[name] += _compute_cosine_distance(stream, stream + update)

    first_modules = [(name, sublayer.norm) for name, sublayer in sublayers.items()]
    last_modules = [
        (name, sublayer.post_norm or sublayer.output_projection) for name, sublayer in sublayers.items()
    ]
    with observe_modules(first_modules, record_stream), observe_modules(last_modules, accumulate_distance):
        draft.workload.run_calibration(draft.model)
    return dict(influence)


def measure_ablation_errors(draft: Draft) -> dict[str, float]:
    """Return the relative squared error of a UNet's output without each residual block or attention."""
    all_calls = draft.workload.require(Denoiser).get_trajectory()["calls"]
    calls = [
        slice_batch(all_calls[round(fraction * (len(all_calls) - 1))], slice(-2, None))
        for fraction in _ABLATION_STEP_FRACTIONS
    ]
    references = [draft.backbone(**arguments)[0].float() for arguments in calls]
    errors = {}
    for name, block in draft.get_backbone_modules(nn.Module).items():
        if not has_shortcut(block):
            continue
        draft.replace_module(name, ShortcutBlock(block))
        errors[name] = sum(
            _compute_relative_squared_error(draft.backbone(**arguments)[0], reference)
            for arguments, reference in zip(calls, references, strict=True)
        )
        draft.replace_module(name, block)
    return errors


def _compute_cosine_distance(first: Tensor, second: Tensor) -> float:
    return float(1 - cosine_similarity(first.float(), second.float(), dim=-1).mean())


def _compute_relative_squared_error(actual: Tensor, reference: Tensor) -> float:
    return float((actual - reference).square().sum() / reference.square().sum())
