"""Failures can be diagnosed: the log, exit codes, progress and the wording of suggestions."""

import errno
import importlib.metadata
import io
import itertools
import os
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import SHORT_FLAGS, create_recipe

import parefront
from parefront import InputError
from parefront.core import progress
from parefront.core.errors import is_disk_full, suggest_nearest
from parefront.core.logs import log_to_console
from parefront.recipes.recipe import resolve_recipe

WARNING_METRIC_SCRIPT = """
import logging, warnings
def rate_output(output, original):
    warnings.warn("a Python warning")
    logging.getLogger("transformers.models").warning("a library warning at https://ann:SECRET@host")
    return 1 / (output == original)
"""


def run_cli(directory, *arguments, setup_code=""):
    script = f"{setup_code}\nfrom parefront.cli.main import main\nmain()"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_version_flag_prints_the_installed_version(cli):
    assert cli("--version").stdout == f"parefront {importlib.metadata.version('parefront')}\n"


@pytest.mark.parametrize("flags", [[], ["--verbose"]])
def test_warnings_and_tracebacks_are_in_the_log_and_printed_only_with_verbose(
    tmp_path, llama_directory, flags
):
    (tmp_path / "metric.py").write_text(WARNING_METRIC_SCRIPT)
    (tmp_path / "pruned.yaml").write_text("apply: [{method: drop_blocks, ratio: 0.6}]")
    arguments = [
        "--recipe",
        "pruned.yaml",
        "--metric",
        "metric.py:rate_output",
        "--out",
        "out",
        *SHORT_FLAGS,
        *flags,
    ]
    process = run_cli(tmp_path, "score", llama_directory, *arguments)
    log = (tmp_path / "out/parefront.log").read_text()
    assert process.returncode == 1
    for text in ("a Python warning", "a library warning", "in rate_output\n"):
        assert (text in log, text in process.stderr) == (True, bool(flags))
    assert "SECRET" not in log + process.stderr


def test_internal_error_in_a_job_exits_3_and_points_to_the_log(tmp_path, llama_directory):
    setup_code = "from parefront.api import measurement; measurement._finalize_variants = None"
    process = run_cli(tmp_path, "score", llama_directory, "--out", "out", setup_code=setup_code)
    assert (process.returncode, "Traceback" in process.stderr) == (3, False)
    assert "internal error: TypeError" in process.stderr
    assert "Traceback" in (tmp_path / "out/parefront.log").read_text()


def test_internal_error_with_no_log_prints_its_traceback(tmp_path):
    process = run_cli(tmp_path, "compare", ".", setup_code="import parefront; parefront.compare = None")
    assert (process.returncode, "Traceback" in process.stderr) == (3, True)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": itertools.count(0, 6).__next__}))
    with log_to_console():
        list(progress.track_progress(range(4), "Scoring"))
    if is_terminal:
        assert "━" in stream.getvalue() and "0:00:18 left" in stream.getvalue()
    else:
        assert stream.getvalue() == "Scoring: 50%, about 0:00:12 left\n"


def test_worker_that_hangs_in_native_code_terminates_with_its_parent(tmp_path):
    script = (
        "import ctypes\n"
        "from parefront.measure.worker.process import WorkerProcess\n"
        "class Hang:\n"
        "    def __reduce__(self):\n"
        "        return exec, ('import ctypes; print(flush=True); ctypes.PyDLL(None).sleep(1000)',)\n"
        "WorkerProcess().send_request(Hang())\n"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as parent:
        parent.stderr.readline()
        children = psutil.Process(parent.pid).children()
        parent.send_signal(signal.SIGKILL)
    _, remaining_children = psutil.wait_procs(children, timeout=5)
    assert children
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in remaining_children)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), True),
        (OSError("4096 requested and 0 written"), True),
        (RuntimeError("I/O error: No space left on device (os error 28)"), True),
        (ValueError("8 GPUs were requested and 1 is present"), False),
        (InputError('The prompt "File too large" is empty.'), False),
    ],
)
def test_only_a_failed_write_counts_as_a_full_disk(error, expected):
    assert is_disk_full(error) == expected


def test_only_a_similar_name_is_suggested():
    assert suggest_nearest("quantise", ["quantize", "smooth"]) == 'Nearest: "quantize".'
    assert suggest_nearest("gguf", ["quantize", "smooth"]) == ""
    assert suggest_nearest("my/long/path/a", ["my/long/path/zzz"]) == ""


@pytest.mark.parametrize(
    "unsupported_recipe",
    ["int4", create_recipe(runtime="vllm"), create_recipe({"method": "quantize", "weights": "int2"})],
)
def test_unsupported_value_lists_the_supported_values(unsupported_recipe):
    with pytest.raises(InputError, match="Supported: ") as error:
        resolve_recipe(unsupported_recipe)
    assert "Nearest" not in str(error.value)


def test_unsupported_model_format_is_named(tmp_path):
    (tmp_path / "model.gguf").touch()
    for path in (tmp_path, tmp_path / "model.gguf"):
        with pytest.raises(InputError, match="GGUF format"):
            parefront.dry_run(path, "int8")
