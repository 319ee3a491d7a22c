"""Multiple choice compared with lm-eval: the agreement of the answers, and the duration of each process.

    python benchmarks/multiple_choice.py arc_easy.jsonl

Each row has `query`, `choices` and `gold`. lm-eval runs at its fastest batch size, and skips indexing its
built-in tasks.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import check_target, exit_with_status

from parefront.data.rows import read_data
from parefront.models.config import WorkloadConfig
from parefront.models.loading import open_workload
from parefront.results.record_files import read_records

MODEL = "openai-community/gpt2"
ROW_COUNT = 300
LM_EVAL_CODE = """
import json, sys
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

task = json.loads(sys.argv[1])
model = sys.argv[2]
batch_size = int(sys.argv[3])
results = simple_evaluate(
    "hf", {"pretrained": model, "dtype": "float32"}, [task], batch_size=batch_size, device="cpu",
    task_manager=TaskManager(include_defaults=False), bootstrap_iters=0,
)
print(json.dumps([[row["acc"], row["acc_norm"]] for row in results["samples"]["questions"]]))
"""


def time_python(*arguments: object) -> tuple[float, str]:
    """Run Python with `arguments`. Return its duration in seconds and its standard output."""
    start_time = time.perf_counter()
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return time.perf_counter() - start_time, process.stdout


def check_agreement(data_path: Path, output_directory: Path, expected_scores: list[list[float]]) -> None:
    """Compare the scores in `output_directory` with `expected_scores`, which are in the file's order."""
    rows = read_data(data_path).rows
    samples = open_workload(MODEL, WorkloadConfig(data=str(data_path), score_all=True)).splits["held-out"]
    scores = read_records(output_directory).records[0].scores
    scored_samples = zip(samples, scores["accuracy"].values, scores["accuracy_norm"].values, strict=True)
    match_count = sum(
        expected_scores[rows.index(sample.row)] == actual_scores for sample, *actual_scores in scored_samples
    )
    accuracy = sum(scores["accuracy"].values) / ROW_COUNT
    check_target(
        "both accuracies agree item by item",
        f"{match_count} of {ROW_COUNT}, accuracy {accuracy:.3f}",
        match_count == ROW_COUNT,
    )


def compare_with_lm_eval(source_path: Path, scratch_directory: Path) -> None:
    data_path = scratch_directory / "questions.jsonl"
    data_path.write_text("\n".join(source_path.read_text().splitlines()[:ROW_COUNT]))
    task = {
        "task": "questions",
        "dataset_path": "json",
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "query",
        "doc_to_choice": "choices",
        "doc_to_target": "gold",
        "dataset_kwargs": {"data_files": {"test": str(data_path)}, "cache_dir": str(scratch_directory)},
    }
    lm_eval_durations = []
    parefront_durations = []
    for batch_size in (8, 16, 32):
        lm_eval_s, lm_eval_stdout = time_python("-c", LM_EVAL_CODE, json.dumps(task), MODEL, batch_size)
        output_directory = scratch_directory / str(batch_size)
        options = ["--data", data_path, "--score-all", "--metric", "accuracy", "--out", output_directory]
        parefront_s, _ = time_python("-m", "parefront", "score", MODEL, "--device", "cpu", *options)
        lm_eval_durations.append(lm_eval_s)
        parefront_durations.append(parefront_s)
        print(f"lm-eval at batch {batch_size}: {lm_eval_s:.1f} s; Parefront: {parefront_s:.1f} s", flush=True)

    check_agreement(data_path, output_directory, json.loads(lm_eval_stdout.splitlines()[-1]))
    speedup = min(lm_eval_durations) / statistics.median(parefront_durations)
    check_target("Parefront's median is 2x as fast as lm-eval's best", f"{speedup:.2f}x", speedup >= 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        compare_with_lm_eval(Path(sys.argv[1]), Path(directory))
    exit_with_status()
