"""A search on several workers."""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
import yaml
from helpers import SHORT_FLAGS

from parefront.results.conditions import Conditions
from parefront.search.executors.pool import WorkerPool

STUDY = {"recipe": {"runtime": "onnx", "apply": [{"method": "sparsify", "ratio": {"range": [0.01, 0.1]}}]}}


@pytest.fixture
def cluster(tmp_path):
    """Start a scheduler and two workers on loopback. Yield its address, and the workers by directory."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    with ExitStack() as cleanup:

        def start_process(directory, *arguments):
            directory.mkdir()
            command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0"]
            process = cleanup.enter_context(
                subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL)
            )
            cleanup.callback(process.kill)
            return psutil.Process(process.pid)

        start_process(tmp_path / "scheduler", "scheduler", "--port", str(free_port))
        address = f"tcp://127.0.0.1:{free_port}"
        workers = {
            directory: start_process(directory, "worker", address, "--no-nanny", "--local-directory", ".")
            for directory in (tmp_path / "a", tmp_path / "b")
        }
        yield address, workers


def wait_for_busy_worker(workers, search_process):
    """Return a worker that is in a trial: only then does its directory contain a graph."""
    while True:
        assert search_process.poll() is None
        for directory, worker in workers.items():
            if any(directory.rglob("decoder.onnx")):
                return worker


def test_the_trial_of_a_killed_worker_is_repeated_by_the_other(tmp_path, llama_directory, cluster):
    address, workers = cluster
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(STUDY))
    (tmp_path / "model").symlink_to(llama_directory)
    (tmp_path / "prompts.txt").write_text("\n".join(f"Prompt {index}" for index in range(12)))
    arguments = ["search", "model", "--study", "study.yaml", "--data", "prompts.txt", "--trials", 12]
    arguments += ["--threads", 1, "--cluster", address, "--json", *SHORT_FLAGS]
    command = [sys.executable, "-m", "parefront", *map(str, arguments)]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as search_process:
        assert any(line.startswith("trial-001") for line in search_process.stderr)
        busy_worker = wait_for_busy_worker(workers, search_process)
        child_processes = [child for worker in workers.values() for child in worker.children()]
        busy_worker.kill()
        stdout, stderr = search_process.communicate()
    assert search_process.returncode == 0, stderr
    assert "its connection to the cluster ended" in stderr
    trials = json.loads(stdout)["variants"][1:]
    assert len({str(trial["recipe"]) for trial in trials}) == len(trials) == 12
    assert {(trial["error"], trial["provenance"]["data"]) for trial in trials} == {(None, "prompts.txt")}
    assert child_processes
    _, remaining_processes = psutil.wait_procs(child_processes, timeout=20)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in remaining_processes)


def test_a_worker_with_different_hardware_is_removed():
    def create_worker(hardware):
        info = SimpleNamespace(conditions=Conditions(hardware=hardware))
        return SimpleNamespace(info=info, close=lambda: None)

    used_hardware = []

    def record_hardware(worker):
        used_hardware.append(worker.info.conditions.hardware)
        time.sleep(0.1)

    batches = iter([{"a": create_worker("old")}, {"b": create_worker("new"), "c": create_worker("old")}])
    pool = WorkerPool(lambda: next(batches, {}))
    pool.run_on_one(lambda worker: None)
    pool.run_on_all(record_hardware)
    assert set(used_hardware) == {"old"}
    assert len(used_hardware) >= 2
    assert pool.notes == [
        "The worker b was removed from the search: "
        "its conditions differ from those of the first worker in hardware."
    ]
