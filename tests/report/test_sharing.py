"""Reports contain no local paths or credentials."""

import pytest
from studies import create_record

import parefront
from parefront.core.redaction import redact_credentials, shorten_path
from parefront.results.model_card import format_model_card
from parefront.results.record_files import write_record


def test_no_report_or_model_card_contains_a_local_path(tmp_path):
    directory = tmp_path / "alice smith"
    for name, status in {"original": "ok", "fast": "ok", "broken": "failed"}.items():
        record = create_record(name, len(name), 0, ["quantize"], status=status)
        record.provenance.model = str(directory / "my-model")
        record.provenance.data = str(directory / "prompts.csv")
        record.recipe = {
            "runtime": "onnx",
            "apply": [{"method": "speculate", "draft": str(directory / "small")}],
        }
        if status == "failed":
            record.error = f"OSError: '{directory / 'small'}' does not load."
        write_record(directory / "out", record)
    result = parefront.compare(directory / "out").with_report(directory / "report.html")
    texts = [format_model_card(record)]
    for suffix in ("html", "md", "json", "csv"):
        result.write(tmp_path / f"report.{suffix}")
        texts.append((tmp_path / f"report.{suffix}").read_text())
    assert ["alice smith" in text for text in texts] == [False] * 5
    assert all("my-model" in text for text in texts[:4])
    assert result.records[0].provenance.model == str(directory / "my-model")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("owner/model", "owner/model"),
        (r"C:\Users\alice\model", "model"),
        ("../alice/model/", "model"),
        ("/home/alice/hub/models--owner--model/snapshots/abc", "owner/model"),
    ],
)
def test_path_is_shortened_and_hub_name_is_not(name, expected):
    assert shorten_path(name) == expected


def test_credentials_in_a_url_are_masked():
    text = "at tcp://ann:P@ss/word@host:1 or https://host/x?a=1&password=secret"
    assert redact_credentials(text) == "at tcp://ann:***@host:1 or https://host/x?a=1&password=***"
