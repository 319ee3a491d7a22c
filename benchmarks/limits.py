"""Peak memory for inputs near the documented limits."""

import random
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from common import check_target, exit_with_status, measure_command

from parefront.results.summary import estimate_score

TEXT_BYTES = 50_000_000
CHARACTERS_PER_LINE = 60
BYTES_PER_CHARACTER = 3


def measure_score_estimation() -> None:
    scores = np.random.default_rng(0).lognormal(0, 1, 1_000_000).tolist()
    tracemalloc.start()
    start_time = time.perf_counter()
    estimate_score("kl", scores)
    duration_s = time.perf_counter() - start_time
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    measurement = f"{peak_bytes / 1e6:.0f} MB, {duration_s:.2f} s"
    check_target("a million scores within 1 GB", measurement, peak_bytes < 1e9)


def measure_large_text() -> None:
    rng = random.Random(0)
    characters = [chr(code_point) for code_point in range(0x4E00, 0x5200)]
    line_count = TEXT_BYTES // (CHARACTERS_PER_LINE * BYTES_PER_CHARACTER)
    lines = ["".join(rng.choices(characters, k=CHARACTERS_PER_LINE)) for _ in range(line_count)]
    for description, separator in {"in short lines": "。\n", "in one line": ""}.items():
        with tempfile.TemporaryDirectory() as directory:
            text_path = Path(directory, "text.txt")
            text_path.write_text(separator.join(lines), encoding="utf-8")
            options = ["--data", text_path, "--samples", 4, "--out", Path(directory, "out")]
            result = measure_command("score", "distilbert/distilgpt2", *options)
        measurement = f"{result.peak_bytes / 1e9:.2f} GB in all processes, {result.duration_s:.0f} s"
        check_target(f"50 MB of Chinese {description} within 3 GB", measurement, result.peak_bytes < 3e9)


if __name__ == "__main__":
    measure_score_estimation()
    measure_large_text()
    exit_with_status()
