"""The limits and the number syntax of YAML files."""

import subprocess
import sys

import pytest

from parefront import InputError
from parefront.core.yaml_io import read_yaml

EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [*a{level}, *a{level}]\n" for level in range(25)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EXPONENTIAL_ALIASES, "aliases expanded"),
        ("a: &a [*a]", "levels deep"),
        ("[" * 5000 + "]" * 5000, "levels deep"),
        ("# " + "x" * 1_100_000, "larger than 1 MB"),
    ],
    ids=["aliases", "cycle", "nesting", "size"],
)
def test_yaml_past_a_limit_is_rejected(tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "recipe.yaml")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1e-2", 0.01),
        ("1.5E3", 1500),
        ("010", 10),
        ("08", 8),
        ("1_000", 1000),
        ("2:4", "2:4"),
        ("1.2.3e4", "1.2.3e4"),
    ],
)
def test_numbers_are_parsed_as_decimal(tmp_path, text, expected):
    (tmp_path / "recipe.yaml").write_bytes(f"\ufeffa: {text}\r\n".encode())
    assert read_yaml(tmp_path / "recipe.yaml") == {"a": expected}


def test_oversized_files_are_rejected_within_memory_and_cpu_limits(tmp_path):
    (tmp_path / "aliases.yaml").write_text(EXPONENTIAL_ALIASES)
    with (tmp_path / "large.csv").open("w") as file:
        file.truncate(10**11)
    code = """
import resource
from pathlib import Path
from parefront import InputError
from parefront.core.yaml_io import read_yaml
from parefront.data.tables import read_rows
resource.setrlimit(resource.RLIMIT_AS, (500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for read_file, name in [(read_yaml, "aliases.yaml"), (read_rows, "large.csv")]:
    try:
        read_file(Path(name))
    except InputError as error:
        print(error)
"""
    stdout = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert "aliases expanded" in stdout
    assert "larger than 1,000 MB" in stdout
