"""Loading a model as a workload."""

import copy
from os import PathLike
from typing import TYPE_CHECKING

import torch

from parefront.core.errors import InputError, describe_error, is_disk_full, is_internal, list_supported
from parefront.core.private_api import get_float32_module_names
from parefront.models.config import WorkloadConfig
from parefront.models.detection import detect_task, get_model_directory, get_model_name, is_name_or_path
from parefront.models.model import Model
from parefront.models.storage_dtype import read_storage_dtype
from parefront.models.tensors import reallocate_weights
from parefront.models.workload import Workload

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def select_device(requested_device: str | None) -> torch.device:
    """Return `requested_device`, or by default the accelerator if there is one, and otherwise the CPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if requested_device is None:
        return accelerator or torch.device("cpu")
    available_devices = ["cpu"]
    if accelerator:
        available_devices.append(accelerator.type)
        for index in range(torch.accelerator.device_count()):
            available_devices.append(f"{accelerator.type}:{index}")
    if requested_device not in available_devices:
        raise InputError(
            f'There is no device "{requested_device}" on this machine. '
            f"{list_supported(requested_device, available_devices)}"
        )
    return torch.device(requested_device)


def get_workload_class(task: str) -> type[Workload]:
    # Each class takes seconds to import, and a job needs only one.
    if task == "language":
        from parefront.models.language.workload import CausalLMWorkload

        return CausalLMWorkload
    from parefront.models.diffusion.workload import DiffusionWorkload

    return DiffusionWorkload


def open_workload(
    model: Model | str | PathLike[str],
    config: WorkloadConfig,
    tokenizer: PreTrainedTokenizerBase | None = None,
) -> Workload:
    """Return the workload for a hub name, a directory or a live model.

    Unless `config` says otherwise, a live model keeps its device and dtype, and any other model is loaded
    in float32 on a CPU and in half precision on an accelerator.
    """
    workload_class = get_workload_class(detect_task(model, config.revision))
    name = get_model_name(model)
    if not is_name_or_path(model):
        return workload_class(name, _convert_live_model(model, config), config, tokenizer)
    device = select_device(config.device)
    dtype = getattr(torch, config.dtype) if config.dtype else _get_default_dtype(device)
    loaded_model = load_pretrained(
        workload_class, name, dtype, device, config.trust_remote_code, config.revision
    )
    workload = workload_class(name, loaded_model, config, tokenizer)
    directory = get_model_directory(name, config.revision)
    workload.commit = directory.name if directory.parent.name == "snapshots" else None
    for component_name in _get_networks(loaded_model):
        subdirectory = directory / component_name
        weight_directory = subdirectory if subdirectory.is_dir() else directory
        workload.storage_dtypes[component_name] = read_storage_dtype(weight_directory)
    return workload


def load_pretrained(
    workload_class: type[Workload],
    name: str,
    dtype: torch.dtype,
    device: torch.device,
    trust_remote_code: bool,
    revision: str | None = None,
) -> Model:
    """Load the model `name` onto `device`. Raise InputError if the checkpoint is at fault."""
    try:
        model = workload_class.load_pretrained(name, dtype, trust_remote_code, revision).to(device)
        _check_quantization(model)
    except Exception as error:
        if is_disk_full(error) or is_internal(error):
            raise
        if "trust_remote_code" in str(error) and not trust_remote_code:
            raise InputError(f"{name} contains custom code. To run it, give --trust-remote-code.") from None
        raise InputError(
            f"{name} does not load as a {workload_class.task} model. {describe_error(error)}"
        ) from error
    # Memory-mapped weights may be unaligned, which slows the original by up to 20%.
    for network in _get_networks(model).values():
        reallocate_weights(network)
    return model


def _get_default_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cpu":
        return torch.float32
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat16 else torch.float16


def _convert_live_model(model: Model, config: WorkloadConfig) -> Model:
    """Return `model`, or a copy if `config` names another device or a dtype."""
    _check_quantization(model)
    device = select_device(config.device) if config.device else model.device
    dtype = getattr(torch, config.dtype) if config.dtype else None
    if device == model.device and not dtype:
        return model
    model = copy.deepcopy(model).to(device)
    if dtype:
        # Buffers keep their dtype, as in from_pretrained: rotary frequencies need float32.
        for network in _get_networks(model).values():
            float32_names = get_float32_module_names(network)
            for weight_name, weight in network.named_parameters():
                if weight.is_floating_point() and float32_names.isdisjoint(weight_name.split(".")):
                    weight.data = weight.data.to(dtype)
    return model


def _check_quantization(model: Model) -> None:
    """Reject an unknown quant_method. transformers only warns, and loads the weights without their scales."""
    for network in _get_networks(model).values():
        quantization_config = getattr(getattr(network, "config", None), "quantization_config", None)
        if quantization_config and not getattr(network, "is_quantized", False):
            method = dict(quantization_config).get("quant_method")
            raise InputError(
                f'{type(network).__name__} is quantized with quant_method "{method}", which the installed '
                "libraries cannot load. Give the unquantized model."
            )


def _get_networks(model: Model) -> dict[str, torch.nn.Module]:
    """Return a pipeline's networks by component name, or a language model under the name ""."""
    components = getattr(model, "components", {"": model})
    return {
        name: component for name, component in components.items() if isinstance(component, torch.nn.Module)
    }
