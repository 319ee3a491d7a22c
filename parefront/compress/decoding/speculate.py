"""The method `speculate`."""

from pydantic import PositiveInt

from parefront.compress.compressed_model import CompressedModel
from parefront.compress.draft import Draft
from parefront.compress.features import Speculation
from parefront.compress.method import Method
from parefront.compress.method_config import Phase
from parefront.compress.quantize.quantize import Quantize
from parefront.core.errors import InputError, UnsupportedError
from parefront.models.config import WorkloadConfig
from parefront.models.detection import detect_task
from parefront.models.language.generator import TextGenerator
from parefront.models.loading import open_workload


class Speculate(Method):
    """Propose several draft tokens, and verify them in one forward pass (Leviathan et al. 2022).

    Draft tokens come from earlier in the text (prompt lookup), or from a small draft model. Each token is
    still sampled from the variant's logits, so the output has the same distribution, up to kernel rounding.
    It is effective at batch size 1, on text that repeats its prompt or that the draft model predicts well.
    Larger batches decode without speculation.
    """

    method: str = "speculate"
    draft: str | None = None
    """The hub name or directory of a draft model with the same tokenizer. The default is prompt lookup."""
    tokens: PositiveInt = 6
    """The maximum number of draft tokens per forward pass."""

    phase = Phase.FEATURES
    family = "steps"
    requires = TextGenerator
    is_repeatable = False
    is_replayed = True
    preserves_output = True

    def check(self, draft: Draft) -> None:
        draft.check_feature(Speculation)
        if self.draft and detect_task(self.draft) != TextGenerator.task:
            raise InputError(f'draft "{self.draft}" is not a language model. Name a causal language model.')

    def apply(self, draft: Draft) -> None:
        draft_model = _build_draft_model(draft, self.draft) if self.draft else None
        draft.add_feature(Speculation(self.tokens, draft_model))
        if draft.workload.batch_size > 1:
            draft.notes.append("Speculation acts at batch 1 only, so it did nothing here.")


def _build_draft_model(target: Draft, name: str) -> CompressedModel:
    """Build the model `name` for the runtime of `target`, in int8 if `target` is quantized."""
    options = {"device": str(target.workload.device), "dtype": target.workload.dtype}
    workload = open_workload(name, WorkloadConfig.parse(options, "draft"))
    workload.scratch_directory = target.workload.scratch_directory
    draft = Draft(workload, target.runtime)
    target_vocabulary = target.workload.require(TextGenerator).tokenizer.get_vocab()
    if workload.require(TextGenerator).tokenizer.get_vocab() != target_vocabulary:
        raise UnsupportedError(
            f'draft "{name}" has another tokenizer than {target.workload.name}. '
            "Name a model with the same vocabulary."
        )
    draft.runtime.check_model(draft)
    draft.check_feature(Speculation)
    if target.quantization.schemes:
        Quantize().apply(draft)
    return draft.freeze()
