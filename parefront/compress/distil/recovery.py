"""The method `distil`."""

import itertools
import random
from typing import ClassVar

import torch
from torch import Tensor, nn

from parefront.compress.distil.distillation import Distillation
from parefront.compress.distil.training import Trainer
from parefront.compress.draft import Draft
from parefront.compress.method_config import Phase
from parefront.core.errors import UnsupportedError
from parefront.models.diffusion.denoiser import Denoiser
from parefront.models.language.generator import TextGenerator
from parefront.models.tensors import enable_gradients
from parefront.results.specs import MethodSpec

_SAMPLING_STEP_COUNTS = range(4, 12)  # Each gives other timesteps to train on.


class Distil(Distillation):
    """Train adapters on the original's outputs (Hinton et al. 2015), and merge them into the weights.

    It recovers much of the quality that pruning loses, and adds no latency. Listed before `quantize`, it
    trains the float weights. Listed after it, it trains the scales of a language model's quantized weights.
    """

    method: str = "distil"

    phase = Phase.FORMAT
    family = "pruning"
    example: ClassVar[MethodSpec] = {"budget": "2m"}
    example_prerequisites = ({"method": "sparsify"},)

    def check(self, draft: Draft) -> None:
        super().check(draft)
        weight_methods = [method for method in draft.methods if method.phase is Phase.WEIGHTS]
        few_step_names = [method.method for method in weight_methods if method.family == "steps"]
        if few_step_names:
            raise UnsupportedError(
                f"the teacher is the original, so training would undo what {few_step_names[0]} changed. "
                "Remove one of the two entries."
            )
        follows_quantize = any(method.method == "quantize" for method in draft.get_methods_before(self))
        if follows_quantize and not draft.workload.defaults.can_train_quantized_scales:
            raise UnsupportedError(
                "distil trains only the float weights of a denoiser. List it before quantize."
            )
        if not follows_quantize and not weight_methods:
            raise UnsupportedError(
                "the recipe changes no weights before distil, so there is no quality to recover. "
                "Prune or quantize first."
            )

    def apply(self, draft: Draft) -> None:
        schemes = draft.quantization.schemes.values()
        if any(scheme.weights == "float8" or scheme.backend == "quanto" for scheme in schemes):
            raise UnsupportedError(
                "layers with weights=float8 or backend=quanto cannot be trained. "
                "List distil before that quantize entry."
            )
        self.train_adapters(draft)

    def run_training(self, draft: Draft, trainer: Trainer) -> None:
        workload = draft.workload
        teacher = workload.architecture.get_backbone(workload.copy_model())
        if text_generator := workload.find(TextGenerator):
            _match_token_distributions(draft, text_generator, teacher, trainer)
        else:
            _match_denoiser_predictions(draft, workload.require(Denoiser), teacher, trainer)


def _match_token_distributions(
    draft: Draft, text_generator: TextGenerator, teacher: nn.Module, trainer: Trainer
) -> None:
    """Minimize the cross-entropy against the teacher's next-token distributions."""
    documents = [sample.content for sample in text_generator.get_corpus(all_windows=True)]
    rng = random.Random(draft.workload.config.seed)
    while True:
        for document in rng.sample(documents, len(documents)):
            token_ids = torch.tensor([document], device=draft.workload.device)
            teacher_probabilities = teacher(token_ids, use_cache=False).logits[0].float().softmax(-1)
            with torch.enable_grad():
                logits = draft.model(token_ids, use_cache=False).logits[0].float()
                nn.functional.cross_entropy(logits, teacher_probabilities).backward()
            trainer.step()


def _match_denoiser_predictions(
    draft: Draft, denoiser: Denoiser, teacher: nn.Module, trainer: Trainer
) -> None:
    """Let the student sample from new noise, and minimize each prediction's error against the teacher's."""
    from parefront.models.diffusion.pipelines import wrap_pipeline

    def train_on_prediction(prediction: Tensor, arguments: dict[str, object]) -> None:
        teacher_prediction = teacher(**arguments)[0].float()
        # The logarithm gives every timestep the same weight, though their errors differ a hundredfold.
        nn.functional.mse_loss(prediction.float(), teacher_prediction).add(1e-12).log().backward()
        trainer.step()

    step_counts = itertools.cycle(_SAMPLING_STEP_COUNTS)
    with enable_gradients(draft.backbone, train_on_prediction):
        for step_count, samples in zip(step_counts, denoiser.iterate_calibration_batches(), strict=False):
            denoiser.run_denoising_steps(wrap_pipeline(draft.model, step_count), samples)
