"""Size-limited file reads and atomic file writes."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from parefront.core.errors import InputError, suggest_nearest

PathLike = str | os.PathLike[str]
MAX_FILE_MB = 1000
PARTIAL_SUFFIX = ".parefront-partial"


class NewerFormatError(InputError):
    """A later release of Parefront wrote the file."""


def read_text(path: Path, max_mb: int = MAX_FILE_MB) -> str:
    """Return the UTF-8 text of `path`, without a byte order mark and with normalized newlines."""
    encoding_message = f"{path} is not UTF-8 text. Save it as UTF-8."
    try:
        text = read_bytes(path, max_mb).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(encoding_message) from None
    if "\0" in text:  # ASCII text in UTF-16 decodes without an error.
        raise InputError(encoding_message)
    return re.sub(r"\r\n?", "\n", text)


def read_bytes(path: Path, max_mb: int = MAX_FILE_MB) -> bytes:
    """Return the content of `path`. Raise InputError if it is unreadable or larger than `max_mb`."""
    try:
        if path.stat().st_size > max_mb * 1e6:
            raise InputError(f"{path} is larger than {max_mb:,} MB, the limit for this file type.")
        return path.read_bytes()
    except FileNotFoundError:
        sibling_paths = [str(sibling) for sibling in path.parent.glob(f"*{path.suffix}")]
        raise InputError(f"{path} does not exist. {suggest_nearest(path, sibling_paths)}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def read_versioned_json(path: Path, max_version: int) -> dict[str, Any]:
    """Read a JSON file that Parefront wrote, whose `format_version` must not exceed `max_version`."""
    try:
        data: dict[str, Any] = json.loads(read_text(path))
        version = int(data["format_version"])
    except InputError:
        raise
    except ValueError, KeyError, TypeError, RecursionError:
        raise InputError(f"{path} is damaged, or Parefront did not write it.") from None
    if version > max_version:
        raise NewerFormatError(
            f"{path} has format {version}, and this Parefront reads up to {max_version}. Upgrade Parefront."
        )
    return data


@contextmanager
def open_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` for writing, so that readers see either the old content or the complete new content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with partial_path.open("wb") as file:
            yield file
        partial_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with open_atomically(path) as file:
        file.write(text.encode(errors="backslashreplace"))
