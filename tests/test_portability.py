"""Nothing on the main paths needs Linux or float64 on the device, and every import is declared."""

import ast
import importlib.metadata
import os
import re
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import SHORT_FLAGS

import parefront

PACKAGE_DIRECTORY = Path(parefront.__file__).parent
POSIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios"}
POSIX_NAMES = {"fork", "getpgrp", "getuid", "killpg", "pass_fds", "preexec_fn", "sched_getaffinity", "setsid"}
POSIX_NAMES |= {"O_ASYNC", "SIGALRM", "SIGKILL", "statvfs"}


@pytest.fixture(scope="module")
def nodes():
    """Every syntax node of the package, with its file's name."""
    return [
        (path.relative_to(PACKAGE_DIRECTORY).as_posix(), node)
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
    ]


def get_imported_packages(nodes):
    names = {node.module for _, node in nodes if isinstance(node, ast.ImportFrom)}
    names |= {alias.name for _, node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return {name.partition(".")[0] for name in names}


def normalize_name(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


def test_no_posix_only_module_or_call_is_used(nodes):
    names = {node.attr for _, node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.arg for _, node in nodes if isinstance(node, ast.keyword)}
    assert (get_imported_packages(nodes) & POSIX_MODULES, names & POSIX_NAMES) == (set(), set())


def test_every_conversion_to_float64_uses_the_helper_that_supports_mps(nodes):
    paths = [
        path for path, node in nodes if isinstance(node, ast.Attribute) and node.attr in ("double", "float64")
    ]
    assert paths == ["models/tensors.py"]


def test_every_imported_package_is_declared(nodes):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = [
        name for key, names in project["optional-dependencies"].items() if key != "dev" for name in names
    ]
    declared = set(map(normalize_name, project["dependencies"] + extras))
    distributions = importlib.metadata.packages_distributions()
    packages = get_imported_packages(nodes) - sys.stdlib_module_names - {"parefront"}
    assert [name for name in packages if declared.isdisjoint(map(normalize_name, distributions[name]))] == []


def test_run_save_and_load_work_without_fcntl(cli, tmp_path, llama_directory):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, subprocess, filelock\nsys.modules['fcntl'] = None\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    result = cli(
        "run", llama_directory, "--recipe", "int8", "--save", "saved", "--json", *SHORT_FLAGS, env=environment
    )
    assert result.exit_code == 0
    assert result.variants["int8"]["metrics"]["load_s"]["value"] > 0
