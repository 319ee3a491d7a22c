"""A command replaces only files that it can prove it wrote, and never loses a finished measurement."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
from helpers import INT8, SHORT_FLAGS, SHORT_OPTIONS, build, create_recipe, get_workload, read_files
from studies import write_study

import parefront
from parefront import InputError
from parefront.compress import Method, Phase
from parefront.core.ownership import check_destination, stage_directory, write_without_conflict
from parefront.models.disk_cache import DiskCache
from parefront.recipes.build import build_variant
from parefront.recipes.checkpoint.saving import save_variant
from parefront.recipes.recipe import resolve_recipe

USER_FILES = [
    "report.html",
    ".lock",
    ".draft.1.partial",
    "recipes/trial-000.yaml",
    "records/user/notes.json",
    "cache/scratch/notes.txt",
    "cache/0123456789abcdef/0123456789abcdef.pt",
]
SLOW_SAVE_SCRIPT = """
import time

from parefront.cli.main import main
from parefront.compress import Method, Phase, register

def save_slowly(*_):
    print("writing", flush=True)
    time.sleep(100)

@register
class SlowSave(Method):
    phase = Phase.CONTROL
    family = "caching"

    def apply(self, draft):
        draft.workload.serializer.save_pretrained = save_slowly

main()
"""


def list_files_containing(directory, text):
    return [name for name, content in read_files(directory).items() if text.encode() in content]


def write_user_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("user content")
    return read_files(directory)


def stage_files(destination, **contents):
    with stage_directory(destination, marker_name="marker") as staging_directory:
        for name, text in {"marker": "", **contents}.items():
            (staging_directory / name).write_text(text)


def test_search_preserves_user_files_in_its_output_directory(tmp_path, llama_directory):
    expected_files = write_user_files(tmp_path, USER_FILES)
    study = {"recipe": create_recipe(INT8)}
    result = parefront.run_study(
        llama_directory, study, trials=1, out=tmp_path, cache_gb=1e-9, **SHORT_OPTIONS
    )
    assert expected_files.items() <= read_files(tmp_path).items()
    assert result.report == tmp_path / "report-2.html"
    assert "quantize" in (tmp_path / "recipes/trial-000-2.yaml").read_text()


def test_eviction_deletes_only_cache_entries(tmp_path):
    expected_files = write_user_files(tmp_path, ["embeddings/train.pt"])
    DiskCache(tmp_path / "key", 10, torch.device("cpu")).get_or_compute("entry", lambda: torch.ones(100))
    assert read_files(tmp_path) == expected_files


def test_generated_file_is_replaced_until_the_user_edits_it(tmp_path):
    assert [write_without_conflict(tmp_path, "a.txt", text).name for text in (b"1", b"2")] == ["a.txt"] * 2
    (tmp_path / "a.txt").write_text("edited")
    assert [write_without_conflict(tmp_path, "a.txt", text).name for text in (b"3", b"4")] == ["a-2.txt"] * 2
    assert [(tmp_path / name).read_text() for name in ("a.txt", "a-2.txt")] == ["edited", "4"]


def test_report_replaces_an_earlier_report_but_no_record_or_user_file(tmp_path):
    output_directory = write_study(tmp_path / "out")
    parefront.compare(output_directory).write(tmp_path / "table.md")
    parefront.compare(output_directory, require="kl<=0.041").write(tmp_path / "table.md")
    assert "violation" in (tmp_path / "table.md").read_text()
    stage_files(tmp_path / "saved", **{"README.md": "a model card"})
    expected_files = write_user_files(tmp_path, ["notes.md"])
    record_path = next(output_directory.glob("records/*/*.json"))
    for path in (tmp_path / "notes.md", tmp_path / "saved/README.md", record_path):
        with pytest.raises(InputError, match="did not write it"):
            parefront.compare(output_directory).write(path)
    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize("name", ["README.md", "recipe.yaml", "parefront.json", "config.json"])
def test_saving_again_preserves_an_edited_file(tmp_path, name):
    save_variant(get_workload("llama"), build("llama"), tmp_path)
    with (tmp_path / name).open("a") as file:
        file.write("\n")
    expected_files = read_files(tmp_path)
    with pytest.raises(InputError, match=name):
        save_variant(get_workload("llama"), build("llama", INT8), tmp_path)
    assert read_files(tmp_path) == expected_files


def test_saving_preserves_a_symlink_in_the_destination(tmp_path):
    stage_files(tmp_path / "saved")
    (tmp_path / "saved/data").symlink_to(tmp_path, target_is_directory=True)
    with pytest.raises(InputError, match="contains data"):
        stage_files(tmp_path / "saved")
    assert (tmp_path / "saved/data").is_symlink()


def test_saving_preserves_the_inode_of_the_destination_as_a_mount_point_requires(tmp_path):
    (tmp_path / "lost+found").mkdir()
    inode = tmp_path.stat().st_ino
    stage_files(tmp_path, old="1")
    stage_files(tmp_path, new="2")
    assert tmp_path.stat().st_ino == inode
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"lost+found", "marker", "new"}


def test_interrupt_between_two_renames_restores_the_earlier_save(tmp_path, monkeypatch):
    stage_files(tmp_path, first="1", second="1")
    rename = Path.rename
    targets = []

    def interrupt_fifth_rename(source, target):
        targets.append(target)
        if len(targets) == 5:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupt_fifth_rename)
    with pytest.raises(KeyboardInterrupt):
        stage_files(tmp_path, first="2", second="2")
    assert {path.name: path.read_text() for path in tmp_path.glob("[!.]*")} == {
        "first": "1",
        "second": "1",
        "marker": "",
    }


def test_saved_files_follow_the_umask(tmp_path):
    previous_umask = os.umask(0o027)
    try:
        save_variant(get_workload("llama"), build("llama", INT8), tmp_path)
    finally:
        os.umask(previous_umask)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*") if path.is_file()} == {0o640}


def test_run_does_not_overwrite_its_input_model_or_recipe(tmp_path, llama_directory):
    saved_directory = tmp_path / "saved"
    save_variant(get_workload("llama"), build("llama"), saved_directory)
    check_destination(saved_directory)
    for model, recipe in [(saved_directory, "int8"), (llama_directory, saved_directory / "recipe.yaml")]:
        with pytest.raises(InputError, match="this command uses"):
            parefront.run_recipe(model, recipe, out=tmp_path / "out", save=saved_directory)


def test_failed_save_preserves_the_measurement_and_leaves_no_partial_files(tmp_path, llama_directory):
    class FillDisk(Method):
        phase = Phase.CONTROL
        family = "caching"

        def apply(self, draft):
            def raise_disk_full(*_):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

            draft.workload.serializer.save_pretrained = raise_disk_full

    with pytest.raises(InputError, match=r"disk is full.*measurement is stored"):
        parefront.run_recipe(
            llama_directory, FillDisk(), out=tmp_path / "out", save=tmp_path / "new/saved", **SHORT_OPTIONS
        )
    assert {"speedup", "kl", "memory_mb"} <= parefront.compare(tmp_path / "out").variants[1].metrics.keys()
    assert (tmp_path / "out/report.html").exists()
    assert not (tmp_path / "new").exists()


def test_interrupt_while_saving_preserves_the_measurement(tmp_path, llama_directory):
    (tmp_path / "slow_save.py").write_text(SLOW_SAVE_SCRIPT)
    (tmp_path / "slow.yaml").write_text("apply: [{method: slow_save}]")
    arguments = [
        "run",
        llama_directory,
        "--recipe",
        "slow.yaml",
        "--out",
        "out",
        "--save",
        "saved",
        *SHORT_FLAGS,
    ]
    command = [sys.executable, "slow_save.py", *map(str, arguments)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("writing") for line in process.stderr)
        process.send_signal(signal.SIGTERM)
    assert "speedup" in parefront.compare(tmp_path / "out").variants[1].metrics
    assert not (tmp_path / "saved").exists()


def test_saved_pipeline_contains_no_local_path(tmp_path, create_evaluator):
    model_directory = tmp_path / "alice.smith/model"
    tiny.create_stable_diffusion().save_pretrained(model_directory)
    workload = create_evaluator(str(model_directory), steps=2).workload
    for name, methods in {"standard": [], "native": [INT8]}.items():
        variant = build_variant(workload, resolve_recipe(create_recipe(*methods)))
        save_variant(workload, variant, tmp_path / name)
        assert list_files_containing(tmp_path / name, "alice.smith") == []


def test_local_draft_model_is_saved_with_the_variant(tmp_path, llama_directory):
    draft_directory = shutil.copytree(llama_directory, tmp_path / "alice.smith/small")
    variant = build("llama", {"method": "speculate", "draft": str(draft_directory)})
    save_variant(get_workload("llama"), variant, tmp_path / "saved")
    shutil.rmtree(draft_directory)
    assert list_files_containing(tmp_path / "saved", "alice.smith") == []
    loaded_model = parefront.load(tmp_path / "saved")
    loaded_model.generate(torch.tensor([[1, 2, 3]]), max_new_tokens=8)
    assert loaded_model.decode_counters["accepted"] > 0
