"""Fixtures for the tests of the report package."""

import pytest
from studies import write_study

import parefront


@pytest.fixture
def study_directory(tmp_path):
    return write_study(tmp_path / "out")


@pytest.fixture
def compare_table(tmp_path):
    """Return a function that writes CSV text to scores.csv, and compares its rows."""

    def compare(text, **options):
        path = tmp_path / "scores.csv"
        path.write_bytes(text.encode())
        return parefront.compare(path, **options)

    return compare
