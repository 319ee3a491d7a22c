"""An exporter: `--save DIR --format npz`."""

from pathlib import Path

import numpy as np

from parefront.compress.compressed_model import CompressedModel
from parefront.core.errors import UnsupportedError
from parefront.export.exporter import Exporter


class NpzExporter(Exporter):
    """Write a NumPy archive of float weights, with the integer values of each quantized Linear layer."""

    name = "npz"

    def check(self, compressed: CompressedModel) -> None:
        super().check(compressed)
        for name, scheme in compressed.schemes.items():
            if scheme.weights == "float8" or scheme.backend == "quanto" or scheme.activations != "none":
                raise UnsupportedError(f"format npz holds integer weights alone, and {name} has {scheme}.")

    def export(self, compressed: CompressedModel, directory: Path) -> str:
        tensors = {}
        for name, module in compressed.instantiate().modules.items():
            tensors |= dict(module.named_parameters(name, recurse=False))
        for name in compressed.schemes:
            weight = compressed.get_quantized_weight(name)
            del tensors[f"{name}.weight"]
            tensors |= {f"{name}.{key}": tensor for key, tensor in vars(weight).items()}
        np.savez(
            directory / "weights.npz", **{name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        )
        return 'import numpy\n\nweights = numpy.load("weights.npz")'
