"""Removing credentials and local paths from text that is printed or shared."""

import os
import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import JsonValue

_USER_INFO = re.compile(r"(\w://[^\s:/]*):\S*@")
_SECRET_PARAMETER = re.compile(r"([?&]\w*(?:password|pwd|token|secret|signature|key)\w*=)[^\s&'\"]+", re.I)
_PATH_ROOT = r"(?:[A-Za-z]:|~|\.\.)?[/\\]"
_PATH_START = rf"(?<![^\s'\"`(=\[<,:])(?:file://)?{_PATH_ROOT}"
# A directory name may contain up to three words.
_DIRECTORIES = re.compile(rf"{_PATH_START}(?:[^\s/\\'\"]+(?: [^\s/\\'\"]+){{0,2}}[/\\]+)+")


def redact_credentials(text: str) -> str:
    """Mask the passwords and tokens of every URL in `text`."""
    return _SECRET_PARAMETER.sub(r"\1***", _USER_INFO.sub(r"\1:***@", text))


def shorten_path(name: str | os.PathLike[str]) -> str:
    """Reduce a path outside the working directory to its last component. A hub name is unchanged."""
    text = os.fspath(name)
    if not re.match(_PATH_ROOT, text):
        return text
    if snapshot := re.search(r"models--([^/\\]+)[/\\]snapshots", text):
        return snapshot[1].replace("--", "/")
    return PureWindowsPath(text).name  # PureWindowsPath splits at both separators.


def shorten_paths_in_text(text: str) -> str:
    """Remove the directories of every absolute path in a message."""
    return _DIRECTORIES.sub("", text)


def shorten_paths_in_data(data: JsonValue) -> JsonValue:
    """Apply `shorten_path` to every string in JSON data."""
    if isinstance(data, dict):
        return shorten_paths_in_mapping(data)
    if isinstance(data, list):
        return [shorten_paths_in_data(value) for value in data]
    return shorten_path(data) if isinstance(data, str) else data


def shorten_paths_in_mapping(data: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    """Apply `shorten_path` to every string in a JSON object."""
    return {key: shorten_paths_in_data(value) for key, value in data.items()}
