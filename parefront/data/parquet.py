"""Reading Parquet files within a size limit. A few kilobytes of Parquet can decode to any size."""

import io
from pathlib import Path

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from parefront.core.errors import InputError
from parefront.core.filesystem import MAX_FILE_MB, read_bytes

_BATCH_ROW_COUNT = 256
_ROW_BYTES = 200  # The size of an empty row in Python.
_VALUE_BYTES = 8  # The size of a reference to one value in Python.


def read_parquet_rows(path: Path) -> list[dict[str, object]]:
    """Return the rows of `path`. Raise InputError if it is malformed or decodes to over MAX_FILE_MB."""
    content = io.BytesIO(read_bytes(path))
    try:
        return [row for batch in _read_batches(content, path) for row in batch.to_pylist()]
    except pyarrow.ArrowException, OSError:
        raise InputError(f"{path} is not a Parquet file, or is damaged.") from None


def _read_batches(content: io.BytesIO, path: Path) -> list[pyarrow.RecordBatch]:
    metadata = pyarrow.parquet.read_metadata(content)
    row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in row_groups for index in range(group.num_columns)]
    overhead_bytes = _ROW_BYTES * metadata.num_rows + _VALUE_BYTES * sum(chunk.num_values for chunk in chunks)
    _check_decoded_size(path, overhead_bytes + sum(chunk.total_uncompressed_size for chunk in chunks))

    # In a dictionary array, repeated strings can be counted before they are expanded.
    # pyarrow cannot read a delta-encoded column as one.
    column_paths = {chunk.path_in_schema for chunk in chunks}
    delta_column_paths = {chunk.path_in_schema for chunk in chunks if "DELTA" in "".join(chunk.encodings)}
    file = pyarrow.parquet.ParquetFile(content, read_dictionary=column_paths - delta_column_paths)
    batches = []
    decoded_bytes = overhead_bytes
    for group_index in range(metadata.num_row_groups):
        for batch in file.iter_batches(_BATCH_ROW_COUNT, row_groups=[group_index]):
            decoded_bytes += sum(map(_compute_decoded_size, batch.columns))
            _check_decoded_size(path, decoded_bytes)
            batches.append(batch)
    return batches


def _check_decoded_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_FILE_MB * 1e6:
        raise InputError(f"{path} decodes to over {MAX_FILE_MB:,} MB, the limit for a table. Use fewer rows.")


def _compute_decoded_size(array: pyarrow.Array) -> int:
    if pyarrow.types.is_dictionary(array.type):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return int(pyarrow.compute.sum(lengths, min_count=0).as_py())
    if pyarrow.types.is_struct(array.type):
        return sum(map(_compute_decoded_size, array.flatten()))
    if pyarrow.types.is_nested(array.type):
        return _compute_decoded_size(array.values)
    return int(array.nbytes)
