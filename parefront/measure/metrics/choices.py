"""Multiple choice, by the likelihood of each choice after the question."""

import contextlib
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from parefront.core.errors import InputError
from parefront.core.progress import report_progress
from parefront.data.rows import Row
from parefront.measure.metrics.outputs import ModelOutputs, NonFiniteError
from parefront.measure.metrics.scorer import ScoreValues
from parefront.models.language.generator import TextGenerator
from parefront.models.language.tokens import get_bos_tokens
from parefront.runtimes.torch_engine import TorchEngine

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_MAX_BATCH_TOKENS = 1024
_QUESTION_SEGMENT = 0  # The choices are the segments 1, 2, ...
_PADDING_SEGMENT = -1


@dataclass(frozen=True)
class _Question:
    tokens: list[int]
    choices: list[list[int]]

    @property
    def packed_length(self) -> int:
        """The length of the question and all choices in one row. A choice's last token is no input."""
        return len(self.tokens) + sum(len(choice) - 1 for choice in self.choices)


@dataclass(frozen=True)
class _PackedBatch:
    """One row for each question, which is followed by all its choices."""

    input_ids: Tensor
    position_ids: Tensor
    segment_ids: Tensor
    predicting_indices: list[int]  # For each token of each choice, the flat index of the preceding position.


def score_choices(outputs: ModelOutputs) -> ScoreValues:
    rows = [sample.row for sample in outputs.samples]
    if not all(row.choices for row in rows):
        raise InputError(
            'Multiple choice needs --data with "choices" and "answer" in every row. '
            "A search requires at least 6 rows, and no --score-all."
        )
    likelihoods = _get_cached_likelihoods(outputs)
    if failure_count := sum(not np.isfinite(row_likelihoods).all() for row_likelihoods in likelihoods):
        raise NonFiniteError(failure_count, len(likelihoods))
    original_likelihoods = likelihoods if outputs.is_original else _get_cached_likelihoods(outputs.original)

    values: ScoreValues = {"accuracy": [], "accuracy_norm": [], "flips": []}
    for row, row_likelihoods, original in zip(rows, likelihoods, original_likelihoods, strict=True):
        prediction = np.argmax(row_likelihoods)
        per_character = np.divide(row_likelihoods, list(map(len, row.choices)))
        values["accuracy"].append(float(prediction == row.answer))
        values["accuracy_norm"].append(float(per_character.argmax() == row.answer))
        values["flips"].append(float(prediction != np.argmax(original)))
    return values


def _get_cached_likelihoods(outputs: ModelOutputs) -> list[list[float]]:
    return outputs.get_or_compute("likelihoods", outputs.samples, partial(compute_likelihoods, outputs))


@torch.no_grad()
def compute_likelihoods(outputs: ModelOutputs) -> list[list[float]]:
    """Return the log-likelihood of each choice of each sample."""
    questions = [_encode_question(outputs.text_generator, sample.row) for sample in outputs.samples]
    pending_indices = sorted(range(len(questions)), key=lambda index: -questions[index].packed_length)
    can_pack = _can_pack(outputs, questions[pending_indices[0]])
    likelihoods: dict[int, list[float]] = {}
    with report_progress("Scoring choices") as update_progress:
        while pending_indices:
            longest_question = questions[pending_indices[0]]
            if can_pack:
                batch_size = max(1, _MAX_BATCH_TOKENS // longest_question.packed_length)
                results = _score_packed(outputs, [questions[index] for index in pending_indices[:batch_size]])
            else:
                results = [_score_separately(outputs, longest_question)]
            likelihoods.update(zip(pending_indices, results, strict=False))
            del pending_indices[: len(results)]
            update_progress(len(likelihoods) / len(questions))
    return [likelihoods[index] for index in range(len(questions))]


def _get_model(outputs: ModelOutputs) -> PreTrainedModel:
    return outputs.engine.require(TorchEngine, "The metric accuracy").model


def _encode_question(generator: TextGenerator, row: Row) -> _Question:
    """Tokenize each choice after its question, as it would be in running text."""
    texts = [row.text, *(f"{row.text} {choice}" for choice in row.choices)]
    question, *sequences = generator.tokenizer(texts, add_special_tokens=False, verbose=False).input_ids
    choices = [sequence[min(len(question), len(sequence) - 1) :] for sequence in sequences]
    max_question_length = generator.context_length + 1 - max(map(len, choices))
    if max_question_length < 1:
        raise InputError(
            f'A choice of "{row.text:.60}" is longer than the model\'s context '
            f"of {generator.context_length} tokens. Shorten it."
        )
    return _Question((get_bos_tokens(generator.tokenizer) + question)[-max_question_length:], choices)


def _can_pack(outputs: ModelOutputs, longest_question: _Question) -> bool:
    """Test whether the model applies a 4D mask. ONNX graphs, sliding windows and recurrent layers do not."""
    tolerance = 1e-4 if outputs.workload.dtype == torch.float32 else 2e-2
    with contextlib.suppress(Exception):
        (packed_likelihoods,) = _score_packed(outputs, [longest_question])
        expected = _score_separately(outputs, longest_question)
        return np.allclose(packed_likelihoods, expected, rtol=tolerance, atol=0)
    return False


def _score_separately(outputs: ModelOutputs, question: _Question) -> list[float]:
    """Return the log-likelihood of each choice, from one row for each."""
    width = max(map(len, question.choices))
    rows = [question.tokens + choice[:-1] + [0] * (width - len(choice)) for choice in question.choices]
    logits = _get_model(outputs)(torch.tensor(rows, device=outputs.workload.device), use_cache=False).logits
    start = len(question.tokens) - 1
    return [
        _sum_log_probabilities(row_logits[start : start + len(choice)], choice)
        for row_logits, choice in zip(logits, question.choices, strict=True)
    ]


def _score_packed(outputs: ModelOutputs, questions: list[_Question]) -> list[list[float]]:
    """Return the log-likelihood of each choice, from one row for each question."""
    model = _get_model(outputs)
    device = outputs.workload.device
    batch = _pack_questions(questions)
    mask = _create_attention_mask(batch.segment_ids, outputs.workload.dtype)
    unique_indices, logit_rows = torch.tensor(batch.predicting_indices, device=device).unique(
        return_inverse=True
    )

    def select_positions(_: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
        return args[0].flatten(0, 1)[unique_indices][None]

    with model.get_output_embeddings().register_forward_pre_hook(select_positions):
        logits = model(
            input_ids=batch.input_ids.to(device),
            position_ids=batch.position_ids.to(device),
            attention_mask=mask.to(device),
            use_cache=False,
        ).logits
    choices = [choice for question in questions for choice in question.choices]
    target_tokens = torch.tensor([token for choice in choices for token in choice], device=device)
    log_probabilities = logits[0].float().log_softmax(1)[logit_rows, target_tokens].cpu()
    likelihoods = (float(part.sum()) for part in log_probabilities.split(list(map(len, choices))))
    return [[next(likelihoods) for _ in question.choices] for question in questions]


def _pack_questions(questions: list[_Question]) -> _PackedBatch:
    width = max(question.packed_length for question in questions)
    input_ids = torch.zeros(len(questions), width, dtype=torch.long)
    position_ids = torch.zeros_like(input_ids)
    segment_ids = torch.full_like(input_ids, _PADDING_SEGMENT)
    predicting_indices: list[int] = []
    for row, question in enumerate(questions):
        question_length = len(question.tokens)
        input_ids[row, :question_length] = torch.tensor(question.tokens)
        position_ids[row, :question_length] = torch.arange(question_length)
        segment_ids[row, :question_length] = _QUESTION_SEGMENT
        start = question_length
        for segment_id, choice in enumerate(question.choices, start=1):
            input_length = len(choice) - 1
            end = start + input_length
            input_ids[row, start:end] = torch.tensor(choice[:-1])
            position_ids[row, start:end] = torch.arange(question_length, question_length + input_length)
            segment_ids[row, start:end] = segment_id
            predicting_indices += [
                row * width + column for column in (question_length - 1, *range(start, end))
            ]
            start = end
    return _PackedBatch(input_ids, position_ids, segment_ids, predicting_indices)


def _create_attention_mask(segment_ids: Tensor, dtype: torch.dtype) -> Tensor:
    """Return an additive causal mask in which a choice attends only to the question and to itself."""
    key_segments = segment_ids[:, None]
    query_segments = segment_ids[:, :, None]
    is_visible = ((key_segments == _QUESTION_SEGMENT) | (key_segments == query_segments)).tril()
    mask = torch.zeros(is_visible.shape, dtype=dtype).masked_fill(~is_visible, torch.finfo(dtype).min)
    return mask[:, None]


def _sum_log_probabilities(logits: Tensor, tokens: list[int]) -> float:
    return float(logits.float().log_softmax(1)[range(len(tokens)), tokens].sum())
