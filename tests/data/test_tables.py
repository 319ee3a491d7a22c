"""The encodings and size limits of tables."""

import pandas
import pyarrow
import pyarrow.parquet
import pytest

from parefront import InputError
from parefront.data.tables import read_rows


def test_deeply_nested_json_is_rejected(tmp_path):
    (tmp_path / "rows.json").write_text("[" * 200_000)
    with pytest.raises(InputError, match="nested too deeply"):
        read_rows(tmp_path / "rows.json")


def test_a_csv_cell_may_exceed_the_default_field_size_limit(tmp_path):
    (tmp_path / "rows.csv").write_text(f"text\n{'word ' * 100_000}\n")
    assert len(read_rows(tmp_path / "rows.csv")[0]["text"]) == 500_000


def test_the_size_limit_of_a_parquet_file_applies_to_the_decoded_data(tmp_path, monkeypatch):
    monkeypatch.setattr("parefront.data.parquet.MAX_FILE_MB", 1)
    pandas.DataFrame({"text": ["x" * 1000] * 5000}).to_parquet(tmp_path / "rows.parquet")
    assert (tmp_path / "rows.parquet").stat().st_size < 100_000
    with pytest.raises(InputError, match="decodes to over"):
        read_rows(tmp_path / "rows.parquet")


@pytest.mark.parametrize("layout", ["dictionary", "string", "list"])
def test_a_parquet_file_that_repeats_a_long_text_is_rejected(tmp_path, layout):
    column = pyarrow.DictionaryArray.from_arrays([0] * 2000, ["x" * 1_000_000])
    if layout == "list":
        column = pyarrow.ListArray.from_arrays([0, 2000], column)
    table = pyarrow.table({"text": column})
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet", store_schema=layout != "string")
    with pytest.raises(InputError, match="decodes to over"):
        read_rows(tmp_path / "rows.parquet")


def test_nested_parquet_columns_are_read(tmp_path):
    rows = [{"text": "a", "choices": ["x", "y"], "answer": {"text": ["x"], "index": 1}, "score": 0.5}] * 3
    rows.append({"text": None, "choices": [], "answer": None, "score": None})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "rows.parquet", row_group_size=3)
    assert read_rows(tmp_path / "rows.parquet") == rows


def test_delta_encoded_parquet_strings_are_read(tmp_path):
    options = {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}}
    pyarrow.parquet.write_table(pyarrow.table({"text": ["ab", "ac"]}), tmp_path / "rows.parquet", **options)
    assert read_rows(tmp_path / "rows.parquet") == [{"text": "ab"}, {"text": "ac"}]
