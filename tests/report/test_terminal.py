"""The width of the terminal table, and the grouping of its notes."""

import re
from collections import Counter

import numpy as np
import pytest
from studies import create_record

import parefront
from parefront.report.formatting import format_cell
from parefront.results.record_files import write_record
from parefront.results.records import Rates, Scores

LANGUAGE_SCORES = {"kl": 0.000234, "top1": 0.612, "perplexity": 2.345}
IMAGE_SCORES = {"psnr": 31.23, "ssim": 0.612, "dino": 0.923, "kid": 0.000123}
CUSTOM_SCORES = {f"custom_score_{index}": 0.000123 for index in range(8)}


def compare_search(directory, scores):
    """Compare a search of four variants, each with noisy values around `scores`."""
    noise = 1 + np.linspace(-0.05, 0.05, 8)
    for index, name in enumerate(["original", "trial-001", "trial-002", "trial-003"]):
        record = create_record(name, 1 + 11.1 * index, 0, ["quantize"], notes=["A shared note."])
        record.scores = {
            metric: Scores(values=list(value * noise), maximize=metric != "kl")
            for metric, value in scores.items()
        }
        record.scalar_metrics["memory_mb"] = 12345
        record.rates = Rates()
        write_record(directory, record)
    return parefront.compare(directory)


def get_table_lines(text):
    return [line for line in text.splitlines() if line.startswith(" ")]


@pytest.mark.parametrize("scores", [LANGUAGE_SCORES, IMAGE_SCORES])
def test_default_search_fits_120_columns_with_every_digit(tmp_path, scores):
    comparison = compare_search(tmp_path, scores)
    lines = get_table_lines(repr(comparison))
    assert max(map(len, lines)) <= 120
    cells = set(re.split(r"[\s–]+", " ".join(lines)))
    for name in comparison.columns:
        value, interval = format_cell(comparison.pick.metrics[name])
        assert {name, value, *re.findall(r"[\d.,e-]+", interval)} <= cells


def test_secondary_columns_are_omitted_and_named(tmp_path):
    text = repr(compare_search(tmp_path, LANGUAGE_SCORES | CUSTOM_SCORES))
    lines = get_table_lines(text)
    assert max(map(len, lines)) <= 120
    assert {"speedup", "kl", "latency_s", "size_mb"} <= set(lines[1].split())
    assert re.search(r"Omitted for width: .*custom_score_7, memory_mb\.", text)


@pytest.mark.parametrize("scores", [LANGUAGE_SCORES, IMAGE_SCORES])
def test_no_sentence_is_repeated(tmp_path, scores):
    text = repr(compare_search(tmp_path, scores))
    assert "original, trial-003, trial-002, trial-001: A shared note." in text
    sentences = re.findall(r"[A-Z][^\n]*?\.(?=\s)", text)
    assert [sentence for sentence, count in Counter(sentences).items() if count > 1] == []
