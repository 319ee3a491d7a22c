"""Comparing engines by their outputs on a few held-out samples."""

import torch
from torch import Tensor

from parefront.models.language.generator import TextGenerator
from parefront.models.model import Model
from parefront.models.workload import Workload
from parefront.runtimes.engine import Engine, ImageEngine, LogitEngine
from parefront.runtimes.torch_engine import TorchEngine

FLOAT_TOLERANCE = 1e-3  # The relative error that another float kernel may add.


def compute_outputs(workload: Workload, engine: Engine) -> Tensor:
    """Return the logits or images of `engine`."""
    samples = workload.get_samples("held-out", 2)
    if generator := workload.find(TextGenerator):
        logits = engine.require(LogitEngine, "The suite").compute_logits(generator.complete_samples(samples))
        return torch.stack(list(logits)).float()
    return engine.require(ImageEngine, "The suite").generate_images(samples)


def compute_model_outputs(workload: Workload, model: Model) -> Tensor:
    """Return the outputs of a model object. A language model decodes, so that its KV cache counts."""
    engine = TorchEngine(workload, model)
    engine.scoring_batch_size = 2
    return compute_outputs(workload, engine)


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())
