"""Comparing generated answers with the user's references."""

from collections import defaultdict

import regex

from parefront.core.errors import InputError
from parefront.measure.metrics.outputs import ModelOutputs
from parefront.measure.metrics.scorer import ScoreValues

# These scripts put no spaces between words, so each character counts as one word.
_UNSPACED_CHARACTER = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]\p{M}*"
)
_NON_ASCII_PUNCTUATION = regex.compile(r"(?![\x00-\x7f])\p{P}")
_NON_WORD = regex.compile(r"[^\p{L}\p{M}\p{N}_]+")


def score_answers(outputs: ModelOutputs) -> ScoreValues:
    if not all(sample.row.references for sample in outputs.samples):
        raise InputError(
            'Text metrics need --data with a "reference" in every row. '
            "A search requires at least 6 rows, and no --score-all."
        )
    values: ScoreValues = defaultdict(list)
    for answer, sample in zip(outputs.answers, outputs.samples, strict=True):
        for name, value in compare_texts(answer, list(sample.row.references)).items():
            values[name].append(value)
    return values


def compare_texts(answer: str, references: list[str]) -> dict[str, float]:
    """Return the exact match, F1, ROUGE-L and BLEU of `answer`, each from 0 to 1."""
    from sacrebleu import sentence_bleu
    from torchmetrics.functional.text import rouge_score, squad

    if not answer.strip():  # SQuAD's normalization would match it with a reference such as "A".
        return dict.fromkeys(["exact_match", "f1", "rouge", "bleu"], 0.0)
    answer, *references = (_UNSPACED_CHARACTER.sub(r" \g<0> ", text) for text in [answer, *references])
    squad_answer, *squad_references = (_NON_ASCII_PUNCTUATION.sub("", text) for text in [answer, *references])
    target = {"answers": {"text": squad_references, "answer_start": [0] * len(references)}, "id": ""}
    overlap = squad({"prediction_text": squad_answer, "id": ""}, target)  # type: ignore[arg-type]
    # ROUGE's default normalizer drops every letter outside a to z.
    rouge = rouge_score(
        answer, [references], rouge_keys="rougeL", normalizer=lambda text: _NON_WORD.sub(" ", text.lower())
    )
    # torchmetrics' BLEU is 0 wherever one n-gram order has no match, even with smoothing.
    bleu = sentence_bleu(answer, references, smooth_method="add-k", use_effective_order=True)
    return {
        "exact_match": float(overlap["exact_match"]) / 100,
        "f1": float(overlap["f1"]) / 100,
        "rouge": float(rouge["rougeL_fmeasure"]),
        "bleu": round(bleu.score / 100, 12),
    }
