"""The precision in which a checkpoint stores its weights, which may be lower than the one they run in."""

import json
import math
from collections import Counter
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

_HALF_DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16}


def read_storage_dtype(directory: Path) -> torch.dtype | None:
    """Return the 16-bit dtype that most weights in `directory` have, or None if they have another."""
    paths = _list_weight_files(directory, "safetensors")
    element_counts: Counter[torch.dtype | None] = Counter({None: 0})
    for path in paths:
        with safe_open(path, "pt") as file:
            for tensor_slice in map(file.get_slice, file.keys()):
                half_dtype = _HALF_DTYPES.get(tensor_slice.get_dtype())
                element_counts[half_dtype] += math.prod(tensor_slice.get_shape())
    if not paths:
        for path in _list_weight_files(directory, "bin"):
            for tensor in torch.load(path, map_location="meta", weights_only=True).values():
                half_dtype = tensor.dtype if tensor.dtype in _HALF_DTYPES.values() else None
                element_counts[half_dtype] += tensor.numel()
    return element_counts.most_common(1)[0][0]


def _list_weight_files(directory: Path, extension: str) -> list[Path]:
    """Return the files that are loaded, and not variants such as model.fp16.safetensors."""
    for stem in ("model", "pytorch_model", "diffusion_pytorch_model"):
        if (path := directory / f"{stem}.{extension}").is_file():
            return [path]
        if (index_path := directory / f"{stem}.{extension}.index.json").is_file():
            shard_names = set(json.loads(index_path.read_bytes())["weight_map"].values())
            return [directory / name for name in shard_names]
    return []


def narrow_losslessly(tensor: Tensor, storage_dtype: torch.dtype | None) -> Tensor:
    """Return a float32 `tensor` in `storage_dtype` if that keeps every value, and otherwise unchanged."""
    if storage_dtype is None or tensor.dtype != torch.float32:
        return tensor
    narrowed = tensor.to(storage_dtype)
    return narrowed if narrowed.float().equal(tensor) else tensor
