"""Reading the user's data into rows."""

import http.server
import json
import subprocess
import sys
import threading

import pandas
import pytest

from parefront import InputError
from parefront.data.rows import read_data

TABLE = pandas.DataFrame({"Prompt": ["A café, at night", 'Say "hi"'], "Category": ["x", "y"]})


@pytest.mark.parametrize(
    ("name", "write_table"),
    [
        ("plain.csv", lambda path: TABLE.to_csv(path, index=False)),
        (
            "excel.csv",
            lambda path: TABLE.to_csv(
                path, index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
            ),
        ),
        ("plain.tsv", lambda path: path.write_text('Prompt\tCategory\nA café, at night\tx\n\nSay "hi"\ty\n')),
        ("rows.jsonl", lambda path: TABLE.to_json(path, orient="records", lines=True)),
        ("rows.json", lambda path: TABLE.to_json(path, orient="records")),
        ("indexed.csv", TABLE.to_csv),
        ("rows.parquet", TABLE.to_parquet),
    ],
)
def test_every_table_format_gives_the_same_rows(tmp_path, name, write_table):
    write_table(tmp_path / name)
    rows = read_data(tmp_path / name).rows
    assert [(row.text, row.category) for row in rows] == [("A café, at night", "x"), ('Say "hi"', "y")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"My prompts\nprompt,category\na,b\n", "no title above it"),
        ("a.csv", b"words\nhello\n", "--column"),
        ("a.txt", "héllo".encode("utf-16-le"), "not UTF-8"),
        ("a.txt", b"\n \n", "contains no text"),
        ("a.jsonl", b'{"prompt": "a"}\n{"prompt": }\n', "line 2"),
        ("a.parquet", b"prompt\n", "not a Parquet file"),
        ("a.csv", b'question,choices,answer\nq,"[""1"", ""2""]",1\n', "matches several choices"),
        ("a.jsonl", b'{"question": "q", "choices": ["a", "b"], "answer": 2}', "Count from 0"),
    ],
)
def test_invalid_data_is_rejected_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_data(tmp_path / name)


@pytest.mark.parametrize("answer", [1, 1.0, "1", "B", "no"])
def test_an_answer_is_the_index_letter_or_text_of_a_choice(tmp_path, answer):
    (tmp_path / "a.jsonl").write_text(json.dumps({"query": "q", "choices": ["yes", "no"], "gold": answer}))
    assert read_data(tmp_path / "a.jsonl").rows[0].answer == 1


def test_a_hub_dataset_is_downloaded_with_very_large_timeouts(tmp_path):
    body = b"prompt\nfrom the hub\n"

    class HubHandler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path.startswith("/datasets/me/set/resolve/") else 404)
            headers = {"X-Repo-Commit": "0" * 40, "ETag": '"1"', "Content-Length": len(body)}
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        code = (
            "from parefront.data.rows import read_data\n"
            "print(read_data('hf://datasets/me/set/a/b.csv').rows[0].text)"
        )
        environment = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        environment |= dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], str(10**9))
        stdout = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        server.shutdown()
    assert stdout == "from the hub\n"


@pytest.mark.parametrize(
    ("cell", "references"),
    [
        ({"text": ["Bob"], "answer_start": [3]}, ("Bob",)),
        ("['a', 'b']", ("a", "b")),
        ("[1, 2]", ("[1, 2]",)),
        (7, ("7",)),
    ],
)
def test_references_are_parsed_from_common_dataset_layouts(tmp_path, cell, references):
    (tmp_path / "a.jsonl").write_text(json.dumps({"question": "q", "answers": cell}))
    assert read_data(tmp_path / "a.jsonl").rows[0].references == references
