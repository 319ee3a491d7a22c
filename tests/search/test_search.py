"""Whole searches on tiny models, with kills, crashes and a full disk."""

import ctypes
import json
import os
import resource
import signal
import subprocess
import sys

import optuna
import psutil
import tiny
import yaml
from helpers import SHORT_FLAGS

import parefront

STUDY = {
    "recipe": {
        "runtime": "onnx",
        "apply": [{"method": "quantize", "per": "block", "weights": {"choice": ["none", "int8", "int4"]}}],
    }
}
CONNECTION_LOGGER = """\
import sys

def log_connection(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        open("connections.txt", "a").write(repr(arguments))

sys.addaudithook(log_connection)
"""


def create_search_arguments(model, trial_count):
    options = ["--study", "study.yaml", "--trials", trial_count, "--out", "out", "--json", *SHORT_FLAGS]
    return ["search", model, *options]


def load_stored_study(output_directory):
    return optuna.load_study(study_name="parefront", storage=f"sqlite:///{output_directory}/study.db")


def test_a_killed_search_resumes_and_its_finalists_can_be_run(cli, tmp_path, llama_directory):
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(STUDY))
    arguments = create_search_arguments(llama_directory, trial_count=10)
    command = [sys.executable, "-m", "parefront", *map(str, arguments)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as search_process:
        assert any(line.startswith("trial-003") for line in search_process.stderr)
        search_process.send_signal(signal.SIGSTOP)  # It keeps the output directory and the database open.
        assert len(parefront.compare(tmp_path / "out").variants) >= 4
        workers = psutil.Process(search_process.pid).children()
        search_process.kill()
    assert workers
    _, remaining_workers = psutil.wait_procs(workers, timeout=20)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in remaining_workers)

    resumed = cli(*arguments)
    assert resumed.exit_code == 0
    assert "trial-003:" not in resumed.stderr
    trials = [variant for name, variant in resumed.variants.items() if name != "original"]
    assert len({str(trial["recipe"]) for trial in trials}) == len(trials) == 10
    assert {(trial["status"], trial["split"]) for trial in trials} == {
        ("ok", "held-out"),
        ("stopped", "search"),
    }
    assert [trial.state.name for trial in load_stored_study(tmp_path / "out").trials] == ["COMPLETE"] * 10
    assert cli("compare", "out", "--json").variants == resumed.variants
    assert json.loads(resumed.stdout)["sensitivity"]

    finalist = next(trial for trial in trials if trial["status"] == "ok")
    recipe_path = f"out/recipes/{finalist['name']}.yaml"
    rerun = cli("run", llama_directory, "--recipe", recipe_path, "--json", *SHORT_FLAGS)
    assert rerun.variants[finalist["name"]]["metrics"]["kl"] == finalist["metrics"]["kl"]


def test_a_crash_or_a_hang_fails_one_trial_and_a_users_function_is_an_objective(tmp_path):
    def length(output):  # The function's name is the metric's.
        return len(output)

    def inject_fault(norm, *_):
        if len(norm.stack) == 2:
            os.abort()
        if len(norm.stack) == 1:
            ctypes.PyDLL(None).sleep(1000)  # This keeps the GIL, as a hung kernel does.

    model = tiny.create_language_model()
    vars(model.model.norm)["stack"] = model.model.layers
    model.model.norm.register_forward_hook(inject_fault)
    dropped_blocks = {"choice": ["model.layers.1", "model.layers.[12]"]}
    study = {
        "objectives": ["size_mb", "length"],
        "timeout": 8,
        "recipe": {"apply": [{"method": "drop_blocks", "target": dropped_blocks, "optional": True}]},
    }
    options = {"prompt_tokens": 12, "new_tokens": 6, "samples": 4, "max_timing": 0.2, "metric": length}
    result = parefront.run_study(
        model, study, trials=20, out=tmp_path, tokenizer=tiny.get_tokenizer(), **options
    )
    assert sorted(result.frame.status) == ["failed", "failed", "ok", "ok"]
    assert result.objectives == {"size_mb": False, "length": True}
    for expected_text in ("died with SIGABRT", "stopped after 8 s", "space is exhausted"):
        assert expected_text in repr(result)


def test_a_full_disk_fails_no_trial_and_the_search_resumes(cli, tmp_path, llama_directory):
    def limit_file_size():
        max_bytes = 300_000  # less than the model's ONNX weights
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))

    (tmp_path / "study.yaml").write_text("recipe: {runtime: {choice: [eager, onnx]}}")
    arguments = create_search_arguments(llama_directory, trial_count=2)
    interrupted = cli(*arguments, preexec_fn=limit_file_size)
    assert interrupted.exit_code == 2
    assert "The disk is full" in interrupted.stderr
    assert "failed" not in [variant["status"] for variant in cli(*arguments).variants.values()]


def test_the_default_search_of_a_pipeline_covers_every_family_and_opens_no_connection(cli, tmp_path):
    tiny.create_dit().save_pretrained(tmp_path / "dit")
    (tmp_path / "sitecustomize.py").write_text(CONNECTION_LOGGER)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    options = ["--steps", 12, "--samples", 4, "--max-timing", 0.2, "--require", "psnr>=0", "--json"]
    result = cli("search", "dit", "--trials", 9, "--out", "out", *options, env=environment)
    assert [variant["error"] for variant in result.variants.values()] == [None] * 10
    assert json.loads(result.stdout)["shares"]["parts"]
    assert not (tmp_path / "connections.txt").exists()
    families = json.loads(result.stdout)["families"]
    assert {name: len(family["points"]) >= 2 for name, family in families.items()} == dict.fromkeys(
        ["quantization", "pruning", "steps", "caching"], True
    )
