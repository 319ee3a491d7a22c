"""Static calibration of a denoiser's convolutions, and the error that quantizing each one causes."""

from typing import TypedDict

import torch
from torch import Tensor, nn

from parefront.compress.draft import Draft
from parefront.compress.output_errors import estimate_output_errors
from parefront.compress.quantize.simulated import fake_quantize_filters, simulate_convolution
from parefront.compress.schemes import ValueRange
from parefront.core.private_api import convolve
from parefront.models.tensors import observe_modules

_RANGE_MULTIPLIER = 1.1  # Other seeds give slightly wider ranges than the calibration seeds.


class ConvolutionCalibration(TypedDict):
    ranges: tuple[ValueRange, ValueRange]  # Of the input and the output.
    bias_correction: Tensor  # It offsets the mean error of the quantized filters (Nagel et al. 2019).
    multiplication_count: int  # For one sample.


def calibrate_convolutions(draft: Draft) -> dict[str, ConvolutionCalibration]:
    """Return the calibration of each convolution of the backbone that the pipeline runs."""
    return draft.get_or_compute("convolution calibrations", lambda: _measure_convolutions(draft))


def estimate_convolution_errors(draft: Draft) -> dict[str, float]:
    """Return the output error from quantizing each calibrated convolution. This runs backward passes."""
    convolutions = draft.get_backbone_modules(nn.Conv2d)
    calibrations = calibrate_convolutions(draft)

    def get_quantized_output(name: str, args: tuple[object, ...], *_: object) -> list[tuple[str, Tensor]]:
        (inputs,) = args
        assert isinstance(inputs, Tensor)
        ranges, bias_correction = calibrations[name]["ranges"], calibrations[name]["bias_correction"]
        return [(name, simulate_convolution(convolutions[name], ranges, bias_correction, inputs))]

    errors = draft.get_or_compute(
        "convolution errors", lambda: estimate_output_errors(draft, calibrations, get_quantized_output)
    )
    return dict.fromkeys(calibrations, 0.0) | errors


def _measure_convolutions(draft: Draft) -> dict[str, ConvolutionCalibration]:
    convolutions = draft.get_backbone_modules(nn.Conv2d)
    # The rows are the input and the output. The columns are the negated minimum and the maximum.
    bounds = {name: torch.zeros(2, 2) for name in convolutions}
    bound_multipliers = torch.tensor([-_RANGE_MULTIPLIER, _RANGE_MULTIPLIER])
    mean_errors: dict[str, list[Tensor]] = {name: [] for name in convolutions}
    multiplication_counts: dict[str, int] = {}

    def record_call(name: str, inputs: Tensor, output: Tensor) -> None:
        layer = convolutions[name]
        extremes = torch.stack([torch.stack(tuple(values.aminmax())) for values in (inputs, output)])
        bounds[name] = torch.maximum(bounds[name], extremes * bound_multipliers)
        weight_error = layer.weight - fake_quantize_filters(layer)
        output_error = convolve(layer, inputs.mean(0, keepdim=True), weight_error, None)
        mean_errors[name].append(output_error.mean((0, 2, 3)))
        multiplication_counts[name] = output[0, 0].numel() * layer.weight.numel()

    with observe_modules(convolutions.items(), record_call):
        draft.workload.run_calibration(draft.model)
    calibrations = {}
    for name, multiplication_count in multiplication_counts.items():
        input_range, output_range = ((-negated_low, high) for negated_low, high in bounds[name].tolist())
        calibrations[name] = ConvolutionCalibration(
            ranges=(input_range, output_range),
            bias_correction=torch.stack(mean_errors[name]).mean(0),
            multiplication_count=multiplication_count,
        )
    return calibrations
