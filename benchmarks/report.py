"""The time that `compare` takes on many variants, and that its HTML report takes to open and to redraw.

python benchmarks/report.py
"""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import check_target, exit_with_status
from playwright.sync_api import sync_playwright

from parefront.results.changes import Changes
from parefront.results.record_files import write_record
from parefront.results.records import Scores

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from studies import create_record

MODULES = [f"model.layers.{block}.mlp.{name}_proj" for block in range(70) for name in ("gate", "up", "down")]
TIME_LIMITS_S = {100: 2, 2000: 10}  # by variant count


def write_records(directory: Path, variant_count: int) -> None:
    """Write records of the size of SmolLM2's: 210 modules, and four metrics on 32 texts."""
    rng = random.Random(0)
    for name in ["original", *(f"trial-{index}" for index in range(variant_count))]:
        speedup = rng.uniform(1, 9)
        record = create_record(name, speedup, 0, ["quantize"])
        record.changes = Changes(
            families=record.changes.families,
            precision=dict.fromkeys(MODULES, "int8"),
            changed_modules=MODULES,
            parameter_share=1,
        )
        value_lists = [[speedup**2 * rng.random() / 1e3 for _ in range(32)] for _ in range(5)]
        record.scores = {
            metric: Scores(values=value_lists.pop(), maximize=False)
            for metric in ("kl", "kl_tail", "top1", "perplexity")
        }
        record.scores["perplexity"].original = value_lists.pop()
        write_record(directory, record)


def time_compare(directory: Path, report_path: Path) -> float:
    """Return the seconds that `parefront compare --report` takes."""
    command = [sys.executable, "-m", "parefront", "compare", directory, "--report", report_path]
    start_time = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start_time


def time_page(report_path: Path) -> tuple[float, float]:
    """Return the seconds that the report takes to open, and to redraw with another x axis."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start_time = time.perf_counter()
        page.goto(report_path.as_uri())
        page.wait_for_selector("#plot .point")
        opened_time = time.perf_counter()
        page.select_option("#x", "size_mb")
        page.evaluate("new Promise(requestAnimationFrame)")
        return opened_time - start_time, time.perf_counter() - opened_time


for variant_count, limit_s in TIME_LIMITS_S.items():
    with tempfile.TemporaryDirectory() as directory:
        report_path = Path(directory, "page.html")
        write_records(Path(directory), variant_count)
        compare_s = time_compare(Path(directory), report_path)
        check_target(
            f"{variant_count} variants, with the page, in {limit_s} s",
            f"{compare_s:.2f} s",
            compare_s < limit_s,
        )
        open_s, redraw_s = time_page(report_path)
        size_mb = report_path.stat().st_size / 1e6
        print(f"  {size_mb:.1f} MB; opens in {open_s:.1f} s, redraws in {redraw_s:.2f} s")
exit_with_status()
