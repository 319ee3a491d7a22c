"""Tokenizing running text."""

import random

import pytest
import tiny
from tokenizers import normalizers
from transformers import AutoTokenizer

from parefront.data.rows import Dataset
from parefront.models.language.tokens import tokenize_in_chunks, tokenize_windows


def test_a_repeated_passage_occurs_once_in_the_windows():
    passage = "the same long paragraph " * 5
    full_text = f"{passage}\nsomething else between them\n{passage}\n{'.' * 20}"
    windows = tokenize_windows(tiny.get_tokenizer(), Dataset([], full_text=full_text), 10, drop_repeats=True)
    assert "".join(window.row.text for window in windows).count(passage) == 1


@pytest.mark.parametrize("has_prefix_normalizer", [False, True])
def test_chunked_tokenization_equals_tokenization_of_the_full_text(has_prefix_normalizer):
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    if has_prefix_normalizer:  # As in Llama 2.
        tokenizer.backend_tokenizer.normalizer = normalizers.Prepend("▁")
    rng = random.Random(0)
    text = "".join(rng.choices(["the", "café", "12", ".", "'s", " ", " ", "  ", "\n", "字"], k=400_000))
    assert tokenize_in_chunks(tokenizer, text) == tokenizer(text, add_special_tokens=False).input_ids
