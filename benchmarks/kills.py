"""Kill a search at random times. No finished trial may be lost or repeated, and no process may survive.

python benchmarks/kills.py [KILL_COUNT]
"""

import json
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import optuna
import psutil
from common import check_target, exit_with_status

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import tiny

DEFAULT_KILL_COUNT = 20
STUDY = (
    "recipe: {runtime: onnx, apply: [{method: quantize, per: module, weights: {choice: [none, int8, int4]}}]}"
)
COMMAND = [sys.executable, "-m", "parefront", "search", "model", "--study", "study.yaml", "--out", "out"]
COMMAND += ["--json", "--prompt-tokens", "12", "--new-tokens", "6", "--samples", "8", "--max-timing", "1"]


@dataclass
class KilledSearch:
    """One search, whose command is repeatedly started and killed."""

    directory: Path
    logged_trial_names: list[str] = field(default_factory=list)
    surviving_process_count: int = 0
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    def load_trials(self) -> list[optuna.trial.FrozenTrial]:
        if not self.logged_trial_names:
            return []
        storage = f"sqlite:///{self.directory / 'out' / 'study.db'}"
        return optuna.load_study(study_name="parefront", storage=storage).trials

    def run_and_kill(self, iteration: int) -> None:
        # Most kills hit a trial. Every fourth may hit the start-up, and every fifth the final measurement.
        may_hit_startup = iteration % 4 == 3
        new_trial_count = 1 if iteration % 5 == 4 else 1000
        kill_signal = signal.SIGINT if iteration % 3 == 2 else signal.SIGKILL
        command = [*COMMAND, "--trials", str(len(self.load_trials()) + new_trial_count)]
        has_logged_trial = threading.Event()
        child_processes: list[psutil.Process] = []

        def kill_after_delay(process: subprocess.Popen[str]) -> None:
            has_logged_trial.wait(self.rng.uniform(0.5, 10) if may_hit_startup else None)
            time.sleep(self.rng.uniform(0, 1.5))
            if process.poll() is None:
                child_processes.extend(psutil.Process(process.pid).children(recursive=True))
                process.send_signal(kill_signal)

        with subprocess.Popen(
            command, cwd=self.directory, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
        ) as process:
            threading.Thread(target=kill_after_delay, args=(process,), daemon=True).start()
            for line in process.stderr:
                if line.startswith("trial-"):
                    self.logged_trial_names.append(line.partition(":")[0])
                    has_logged_trial.set()
        _, remaining_processes = psutil.wait_procs(child_processes, timeout=1)
        self.surviving_process_count += sum(
            child.status() != psutil.STATUS_ZOMBIE for child in remaining_processes
        )


def run_benchmark(directory: Path, kill_count: int) -> None:
    tiny.create_language_model().save_pretrained(directory / "model")
    tiny.get_tokenizer().save_pretrained(directory / "model")
    (directory / "study.yaml").write_text(STUDY)
    search = KilledSearch(directory)
    for iteration in range(kill_count):
        search.run_and_kill(iteration)

    trial_count = len(search.load_trials()) + 1
    result = subprocess.run(
        [*COMMAND, "--trials", str(trial_count)], cwd=directory, capture_output=True, text=True, check=True
    )
    variants = json.loads(result.stdout)["variants"][1:]
    logged_names = search.logged_trial_names
    lost_names = set(logged_names) - {variant["name"] for variant in variants}
    repeated_name_count = len(logged_names) - len(set(logged_names))
    repeated_recipe_count = len(variants) - len({str(variant["recipe"]) for variant in variants})
    repeat_count = repeated_name_count + repeated_recipe_count
    states = {trial.state.name for trial in search.load_trials()}
    check_target(
        f"after {kill_count} kills, none of {trial_count} trials is lost",
        str(len(lost_names)),
        not lost_names and len(variants) == trial_count,
    )
    check_target("no trial is repeated", str(repeat_count), not repeat_count)
    check_target(
        "no process or trial is left running",
        f"{search.surviving_process_count} processes; {states}",
        not search.surviving_process_count and states == {"COMPLETE"},
    )


def main() -> None:
    # A background job ignores SIGINT, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(Path(directory), int(sys.argv[1]) if sys.argv[1:] else DEFAULT_KILL_COUNT)
    exit_with_status()


if __name__ == "__main__":
    main()
