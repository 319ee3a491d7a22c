"""Calling a pipeline for a measurement, and restoring its state afterwards."""

import copy
from collections.abc import Mapping, Sized
from contextlib import ExitStack
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from parefront.core.errors import InputError
from parefront.core.private_api import get_progress_bar_config

if TYPE_CHECKING:
    from diffusers import DiffusionPipeline


def render_images(pipeline: DiffusionPipeline, arguments: Mapping[str, object]) -> Tensor:
    """Return values in [0, 1] of shape (batch, channels, height, width). A video's frames are axis 1."""
    with ExitStack() as cleanup:
        cleanup.callback(pipeline.set_progress_bar_config, **get_progress_bar_config(pipeline))
        pipeline.set_progress_bar_config(disable=True)
        if isinstance(vae := getattr(pipeline, "vae", None), nn.Module):
            cleanup.callback(_restore_dtype, vae, next(vae.parameters()).dtype)
        if isinstance(safety_checker := getattr(pipeline, "safety_checker", None), nn.Module):
            _keep_unfiltered_images(safety_checker, cleanup)
        images = torch.from_numpy(pipeline(**arguments, output_type="np")[0]).movedim(-1, -3).float()
    _check_shape(images, arguments)
    return images


def _check_shape(images: Tensor, arguments: Mapping[str, object]) -> None:
    """Raise InputError if the pipeline silently changed the requested resolution or frame count."""
    height, width = images.shape[-2:]
    if "height" in arguments and (height, width) != (arguments["height"], arguments["width"]):
        raise InputError(
            f"--resolution {arguments['height']} gives images of {width} x {height} pixels. "
            "Give a size that the pipeline supports."
        )
    if "num_frames" in arguments and images.ndim == 5 and images.shape[1] != arguments["num_frames"]:
        raise InputError(
            f"--frames {arguments['num_frames']} gives {images.shape[1]} frames. "
            "Give a count that the pipeline supports."
        )


def _restore_dtype(vae: nn.Module, dtype: torch.dtype) -> None:
    """Undo SDXL's cast of a float16 VAE to float32, which an interrupted call never reverts."""
    if next(vae.parameters()).dtype != dtype:
        nn.Module.to(vae, dtype)


def _keep_unfiltered_images(safety_checker: nn.Module, cleanup: ExitStack) -> None:
    """Discard the checker's result, since two blacked-out images would match perfectly. It is still timed."""
    unfiltered_images = []

    def copy_images(_: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        unfiltered_images.append(copy.deepcopy(kwargs["images"] if "images" in kwargs else args[1]))

    def restore_images(_: nn.Module, __: object, output: tuple[Sized, ...]) -> tuple[object, ...]:
        cleared_flags = [[False] * len(flags) for flags in output[1:]]
        return unfiltered_images.pop(), *cleared_flags

    cleanup.enter_context(safety_checker.register_forward_pre_hook(copy_images, with_kwargs=True))
    cleanup.enter_context(safety_checker.register_forward_hook(restore_images))
