"""Each fault gives a message that names its cause, and loses no data."""

import errno
import http.server
import os
import resource
import shutil
import socket
import sys
import threading
from pathlib import Path

import pytest
import tiny
from helpers import INT8, SHORT_FLAGS, build, create_recipe, get_workload, read_files

import parefront
from parefront import InputError
from parefront.models.language.generator import TextGenerator
from parefront.recipes.checkpoint.saving import save_variant
from parefront.search.storage import TrialStore

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-1"


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_a_prompt_longer_than_the_context_is_rejected(create_evaluator, tmp_path):
    data_path = tmp_path / "prompts.csv"
    data_path.write_text(f"prompt\nshort\n{'long ' * 60}\n")
    with pytest.raises(InputError, match=r'"long long.*299 tokens.*\b250\b'):
        create_evaluator(tiny.create_language_model(), data=data_path)
    with pytest.raises(InputError, match=r"299 tokens.*\b245\b"):
        create_evaluator(tiny.create_language_model(), data=data_path, shared_prefix=5)


def test_a_line_of_text_longer_than_the_context_is_split_into_windows(create_evaluator, tmp_path):
    (tmp_path / "book.txt").write_text("long " * 60)
    evaluator = create_evaluator(tiny.create_language_model(), data=tmp_path / "book.txt", prompt_tokens=100)
    assert evaluator.workload.require(TextGenerator).is_running_text


def test_a_checkpoint_without_its_head_is_rejected(tmp_path):
    tiny.create_language_model("mistral").model.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="checkpoint lacks 1 weights"):
        parefront.apply_recipe(tmp_path, "int8")


def test_a_truncated_checkpoint_is_rejected(tmp_path, llama_directory):
    truncate_file(shutil.copytree(llama_directory, tmp_path / "model") / "model.safetensors")
    with pytest.raises(InputError, match=r"model does not load.*Safetensor"):
        parefront.apply_recipe(tmp_path / "model", "int8")


def test_a_truncated_study_or_graph_is_rejected(tmp_path):
    shutil.copytree(FORMAT_1_DIRECTORY, tmp_path, dirs_exist_ok=True)
    for path in (tmp_path / "out/study.db", tmp_path / "saved/decoder.onnx.data"):
        truncate_file(path)
    with pytest.raises(InputError, match=r"study\.db cannot be used"):
        TrialStore(tmp_path / "out", None, {}, {"latency_s": False, "kl": False})
    with pytest.raises(InputError, match=r"cannot open.*decoder\.onnx"):
        parefront.load(tmp_path / "saved")


def test_a_gated_model_a_missing_model_and_an_unreachable_hub_have_distinct_errors(cli, tmp_path):
    class HubHandler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            is_gated = self.path.startswith("/me/gated/")
            self.send_response(403 if is_gated else 404)
            self.send_header("X-Error-Code", "GatedRepo" if is_gated else "RepoNotFound")
            self.send_header("Content-Length", "0")
            self.end_headers()

    def get_error_output(model_name, port):
        environment = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path / "hub")}
        result = cli("run", model_name, "--recipe", "int8", env=environment, timeout=100)
        assert result.exit_code == 2
        assert not (tmp_path / "runs").exists()
        return result.stderr

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert "is gated" in get_error_output("me/gated", server.server_port)
        assert "hub does not serve it" in get_error_output("me/absent", server.server_port)
        server.shutdown()
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        assert "hub cannot be reached" in get_error_output("me/model", non_listening_socket.getsockname()[1])


def test_an_unwritable_directory_is_rejected(tmp_path, llama_directory):
    (tmp_path / "file").write_text("user data")
    with pytest.raises(InputError, match="cannot be the output directory"):
        parefront.run_recipe(llama_directory, "int8", out=tmp_path / "file" / "out")
    with pytest.raises(InputError, match="cannot be saved in"):
        parefront.run_recipe(llama_directory, "int8", out=tmp_path / "out", save=tmp_path / "file" / "saved")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_full_disk_in_a_run_keeps_the_earlier_results(cli, tmp_path, llama_directory):
    output_directory = shutil.copytree(FORMAT_1_DIRECTORY / "out", tmp_path / "out")
    expected_files = read_files(output_directory)
    result = cli(
        *("run", llama_directory, "--recipe", "int8", "--out", output_directory, *SHORT_FLAGS),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert result.exit_code == 2
    assert "The disk is full" in result.stderr
    assert expected_files.items() <= read_files(output_directory).items()
    assert not list(output_directory.rglob("*partial"))


def test_a_failed_save_leaves_the_earlier_one_and_no_partial_file(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save_variant(get_workload("llama"), build("llama"), tmp_path / "saved")
    expected_files = read_files(tmp_path)
    monkeypatch.setattr("parefront.recipes.checkpoint.saving.save_file", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        save_variant(get_workload("llama"), build("llama", INT8), tmp_path / "saved")
    assert read_files(tmp_path) == expected_files


def test_compile_without_a_compiler_is_rejected_before_a_build(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(InputError, match="needs the compiler no-such-compiler"):
        parefront.dry_run(tiny.create_language_model(), create_recipe(runtime="compile"))


def test_the_error_for_a_missing_extra_names_it(tmp_path, llama_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"parefront\[cluster\]"):
        parefront.run_study(llama_directory, cluster="tcp://127.0.0.1:1", out=tmp_path)
