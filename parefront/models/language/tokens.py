"""Tokenizing rows into a language model's samples: prompts, or windows of running text."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from typing import TYPE_CHECKING

from parefront.data.rows import Dataset, Row
from parefront.data.splits import Sample, normalize_text
from parefront.models.batching import iterate_batches

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_MIN_PASSAGE_LENGTH = 80  # Characters. A shorter repeated line may be a heading, and is not a duplicate.
_CHUNK_LENGTH = 20_000  # Characters. A tokenizer needs about 100 bytes for each one.
_CONTEXT_LENGTH = 100  # Characters on each side of a chunk boundary that can affect its tokens.
_MAX_BOUNDARY_ATTEMPTS = 32
_MAX_PROMPT_LENGTH = 1_000_000  # Characters that are tokenized in one call.
_WORD_END = re.compile(r"(?<=\w)(?!\w)")


def tokenize_prompts(
    tokenizer: PreTrainedTokenizerBase, rows: list[Row], chat_date: date | None
) -> list[Sample]:
    """Return one sample for each row.

    With `chat_date`, each row is a user's message in the chat template, which sees that date as today.
    """
    samples = []
    is_chat = bool(chat_date and tokenizer.chat_template)
    for batch in iterate_batches(rows, 256):
        texts = [row.text for row in batch]
        if chat_date and is_chat:
            texts = tokenizer.apply_chat_template(
                [[{"role": "user", "content": text}] for text in texts],
                tokenize=False,
                add_generation_prompt=True,
                chat_template=_pin_template_date(tokenizer.get_chat_template(), chat_date),
            )
        if sum(map(len, texts)) <= _MAX_PROMPT_LENGTH:
            prompts = tokenizer(texts, add_special_tokens=not is_chat, verbose=False).input_ids
        else:
            prompts = [_encode_prompt(tokenizer, text, add_special_tokens=not is_chat) for text in texts]
        samples += [Sample(prompt, row) for prompt, row in zip(prompts, batch, strict=True)]
    return samples


def _pin_template_date(template: str, today: date) -> str:
    """Shadow the template's `strftime_now` with a macro. transformers accepts no function as a variable."""
    if "strftime_now" not in template:
        return template
    values = {f"%{code}": today.strftime(f"%{code}") for code in "aAbBcdDeFHIjmMpRSTuUwWxXyYzZ"}
    values |= {"%-d": str(today.day), "%-m": str(today.month)}
    replacements = "".join(f"|replace({code!r}, {value!r})" for code, value in values.items())
    return "{% macro strftime_now(format) %}{{ format" + replacements + " }}{% endmacro %}{{ '' }}" + template


def _encode_prompt(tokenizer: PreTrainedTokenizerBase, text: str, add_special_tokens: bool) -> list[int]:
    if len(text) <= _MAX_PROMPT_LENGTH:
        return list(tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False))
    bos_tokens = get_bos_tokens(tokenizer) if add_special_tokens else []
    return bos_tokens + tokenize_in_chunks(tokenizer, text)


def tokenize_windows(
    tokenizer: PreTrainedTokenizerBase, dataset: Dataset, length: int, drop_repeats: bool
) -> list[Sample]:
    """Return disjoint windows of exactly `length` tokens, each within one category.

    `drop_repeats` removes repeated passages, which could otherwise appear in two splits.
    """
    bos_tokens = get_bos_tokens(tokenizer)
    text_length = length - len(bos_tokens)
    windows = []
    for category, lines in _group_lines_by_category(dataset, drop_repeats).items():
        for token_ids in iterate_batches(tokenize_in_chunks(tokenizer, "\n".join(lines)), text_length):
            if len(token_ids) == text_length:
                row = Row(tokenizer.decode(token_ids), category)
                windows.append(Sample(bos_tokens + token_ids, row, is_window=True))
    return windows


def _group_lines_by_category(dataset: Dataset, drop_repeats: bool) -> dict[str | None, list[str]]:
    rows = dataset.rows if dataset.full_text is None else map(Row, dataset.full_text.split("\n"))
    lines_by_category: dict[str | None, list[str]] = defaultdict(list)
    previous_texts = set()
    for row in rows:
        normalized_text = normalize_text(row.text)
        is_repeat = len(row.text) >= _MIN_PASSAGE_LENGTH and normalized_text in previous_texts
        if not (drop_repeats and is_repeat):
            lines_by_category[row.category].append(row.text)
        previous_texts.add(normalized_text)
    return lines_by_category


def tokenize_in_chunks(tokenizer: PreTrainedTokenizerBase, text: str) -> list[int]:
    """Tokenize `text` in chunks. Each chunk is preceded by some context, whose tokens are dropped."""
    token_ids: list[int] = []
    interned_ids: dict[int, int] = {}  # One int object for each id takes a fifth of the memory.
    for spans in itertools.batched(_split_into_chunks(tokenizer, text), 32, strict=False):
        contexts = [text[max(start - _CONTEXT_LENGTH, 0) : start] for start, _ in spans]
        chunks = [context + text[start:end] for context, (start, end) in zip(contexts, spans, strict=True)]
        encoded_contexts = _encode_texts(tokenizer, contexts)
        for context_ids, chunk_ids in zip(encoded_contexts, _encode_texts(tokenizer, chunks), strict=True):
            new_ids = chunk_ids[len(context_ids) :]
            token_ids += map(interned_ids.setdefault, new_ids, new_ids, strict=True)
    return token_ids


def _split_into_chunks(tokenizer: PreTrainedTokenizerBase, text: str) -> Iterator[tuple[int, int]]:
    start = 0
    while len(text) - start > 2 * _CHUNK_LENGTH:
        end = _find_token_boundary(tokenizer, text, start + _CHUNK_LENGTH)
        yield start, end
        start = end
    yield start, len(text)


def _find_token_boundary(tokenizer: PreTrainedTokenizerBase, text: str, position: int) -> int:
    """Return a position soon after `position` that no token spans. Word ends are tested first."""
    word_ends = _WORD_END.finditer(text, position, position + _CHUNK_LENGTH // 2)
    candidates = [match.start() for match in itertools.islice(word_ends, _MAX_BOUNDARY_ATTEMPTS)]
    for candidate in [*candidates, *range(position, position + _MAX_BOUNDARY_ATTEMPTS)]:
        context = text[candidate - _CONTEXT_LENGTH : candidate]
        extended_context = context + text[candidate : candidate + _CONTEXT_LENGTH]
        context_ids, extended_ids = _encode_texts(tokenizer, [context, extended_context])
        if extended_ids[: len(context_ids)] == context_ids:
            return candidate
    return position


def _encode_texts(tokenizer: PreTrainedTokenizerBase, texts: list[str]) -> list[list[int]]:
    token_ids: list[list[int]] = tokenizer(texts, add_special_tokens=False, verbose=False).input_ids
    return token_ids


def get_bos_tokens(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """Return the token with which `tokenizer` starts every text, or an empty list."""
    return [token for token in tokenizer.encode("") if token == tokenizer.bos_token_id][:1]


def remove_special_tokens(tokenizer: PreTrainedTokenizerBase, text: str) -> str:
    """Remove special tokens after decoding. Decoding must keep them, since they may delimit reasoning."""
    for token in tokenizer.added_tokens_decoder.values():
        if token.special:
            text = text.replace(token.content, "")
    return text


def compute_repetition_rate(token_ids: list[int]) -> float:
    """Return the fraction of the 4-grams in `token_ids` that repeat an earlier one."""
    ngrams = [tuple(token_ids[start : start + 4]) for start in range(len(token_ids) - 3)]
    return 1 - len(set(ngrams)) / len(ngrams) if ngrams else 0
