"""Error types, and helpers that classify errors and format their messages."""

import difflib
import errno
import os
import re
import traceback
from collections.abc import Collection, Iterable
from pathlib import Path

from parefront.core.redaction import redact_credentials

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_MIN_SIMILARITY = 0.6
_MAX_MESSAGE_LENGTH = 600
_DISK_FULL_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class InputError(ValueError):
    """Invalid user input. The CLI prints the message and exits with status 2."""


class UnsupportedError(InputError):
    """A well-formed recipe that the model, runtime or device does not support. A search skips it."""


def suggest_nearest(word: object, valid_names: Iterable[str]) -> str:
    """Suggest the name in `valid_names` that is most similar to `word`. Return "" if none is similar."""
    # A shared directory would make unrelated paths look similar.
    directory, separator, _ = str(word).lower().rpartition("/")
    prefix = directory + separator
    names_by_key = {name.lower().removeprefix(prefix): name for name in valid_names}
    key = str(word).lower().removeprefix(prefix)
    matches = difflib.get_close_matches(key, names_by_key, n=1, cutoff=_MIN_SIMILARITY)
    return f'Nearest: "{names_by_key[matches[0]]}".' if matches else ""


def list_supported(word: object, supported: Collection[str]) -> str:
    """Suggest a value in `supported` if `word` is a typo of one, or else list them all."""
    # A value that differs only in its digits, such as int2 from int8, is not a typo.
    letters = re.sub(r"\d", "", str(word))
    is_other_size = any(re.sub(r"\d", "", name) == letters for name in supported)
    suggestion = "" if is_other_size else suggest_nearest(word, supported)
    return suggestion or f"Supported: {', '.join(supported)}."


def is_disk_full(error: BaseException | None) -> bool:
    """Return whether `error`, or an error in its context, is a write to a full disk or past a quota."""
    if error is None:
        return False
    if isinstance(error, OSError):
        is_short_write = re.fullmatch(r"\d+ requested and \d+ written", str(error))  # numpy gives no errno.
        is_full = error.errno in _DISK_FULL_CODES or bool(is_short_write)
    else:
        # Rust libraries such as safetensors keep only the text of the OS error.
        is_full = any(f"{os.strerror(code)} (os error {code})" in str(error) for code in _DISK_FULL_CODES)
    return is_full or is_disk_full(error.__context__)


def is_internal(error: BaseException) -> bool:
    """Return whether `error` is a programming error raised by Parefront, not by a model or a library."""
    frames = traceback.extract_tb(error.__traceback__)
    is_raised_here = bool(frames) and Path(frames[-1].filename).is_relative_to(_PACKAGE_DIRECTORY)
    is_programming_error = isinstance(
        error, ArithmeticError | AssertionError | AttributeError | LookupError | NameError | TypeError
    )
    return is_raised_here and is_programming_error


def strip_control_characters(line: str) -> str:
    """Replace control characters with spaces, so that user input cannot send terminal escape sequences."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line)


def describe_error(error: BaseException) -> str:
    """Return a one-line description of `error`, without credentials."""
    text = redact_credentials(" ".join(str(error).split()))[:_MAX_MESSAGE_LENGTH]
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"
