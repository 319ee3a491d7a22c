"""Every output format agrees with the records, and escapes users' text."""

import csv
import io
import json
import re
import shlex

import pytest
from studies import HOSTILE

import parefront
from parefront.report.recommendation import format_save_command


@pytest.fixture
def comparison(study_directory):
    return parefront.compare(study_directory, require="kl<=0.041")


@pytest.fixture
def render(comparison, tmp_path):
    """Return a function that writes the report with a suffix, and returns its text."""

    def render_text(suffix):
        path = tmp_path / f"report.{suffix}"
        comparison.write(path)
        return path.read_text(encoding="utf-8-sig")

    return render_text


def test_csv_and_json_agree_with_the_records(render):
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(render("csv")))}
    metrics = {variant["name"]: variant["metrics"] for variant in json.loads(render("json"))["variants"]}
    assert float(rows["both"]["speedup"]) == metrics["both"]["speedup"]["value"] == pytest.approx(8)
    assert float(rows[f"'{HOSTILE}"]["kl"]) == metrics[HOSTILE]["kl"]["value"] == pytest.approx(0.01)


def test_markdown_has_the_table_and_escapes_markup(render):
    text_outside_code = re.sub(r"(?m)^    .*", "", render("md"))
    assert "| both | violation | 8 (" in text_outside_code
    assert not re.search(r"(?<!\\)[<\[$]", text_outside_code)


def test_svg_interprets_neither_math_nor_tags(render):
    svg = render("svg")
    assert "$x$" in svg
    assert "<img" not in svg


def test_png_is_written(comparison, tmp_path):
    comparison.write(tmp_path / "report.png")
    assert (tmp_path / "report.png").read_bytes().startswith(b"\x89PNG")


def test_notebook_html_escapes_tags(comparison):
    assert "<img" not in comparison._repr_html_()


def test_repr_shows_names_verbatim(comparison):
    assert HOSTILE in repr(comparison)


def test_save_command_quotes_the_name(comparison):
    assert shlex.split(format_save_command(comparison.pick))[-1] == f"--variant={HOSTILE}"
