"""Replacing only files that Parefront wrote and that are unmodified since.

The proof is a checksum of each file's name and content, appended to a hidden file in its directory.
"""

import contextlib
import hashlib
import itertools
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from parefront.core.errors import InputError
from parefront.core.filesystem import PathLike, open_atomically

CHECKSUMS_FILE_NAME = ".parefront-checksums"
# A checksum covers the file's role, so that a report never replaces a file of a saved model.
_SINGLE_FILE_ROLE = "single file"
_MEMBER_ROLE = "member of a directory"
_STAGING_PREFIX = ".parefront-staging-"
_FILE_MANAGER_PATTERNS = (".DS_Store", "._*", "Thumbs.db")  # These are ignored, and never deleted.


def write_owned_file(path: Path, content: bytes) -> None:
    """Write `path`. Raise InputError if that would replace a file that Parefront does not own."""
    if not _is_replaceable(path.parent, path, content):
        raise InputError(
            f"{path} exists, and Parefront did not write it or it was edited since. "
            "Delete it, or give another name."
        )
    _write_with_checksum(path.parent, path, content)


def write_without_conflict(directory: Path, name: str, content: bytes) -> Path:
    """Write the file `name` under `directory`, or NAME-2, NAME-3 and so on if it is the user's."""
    preferred_path = directory / name
    numbered_paths = (
        preferred_path.with_stem(f"{preferred_path.stem}-{number}") for number in itertools.count(2)
    )
    candidates = itertools.chain([preferred_path], numbered_paths)
    path = next(candidate for candidate in candidates if _is_replaceable(directory, candidate, content))
    _write_with_checksum(directory, path, content)
    return path


def check_destination(destination: Path, protected_paths: Iterable[PathLike] = ()) -> None:
    """Raise InputError unless `stage_directory` can fill `destination` and no protected path is inside it."""
    for path in map(Path, protected_paths):
        if path.resolve().is_relative_to(destination.resolve()):
            raise InputError(
                f"{destination} cannot store a model: this command uses {path}. Save to another directory."
            )
    if destination.exists() and not destination.is_dir():
        raise InputError(f"{destination} is a file. Save to a new or empty directory.")
    _list_owned_files(destination)
    try:
        with _create_staging_directory(destination):
            pass
    except OSError as error:
        raise InputError(f"A model cannot be saved in {destination}: {error.strerror}.") from None


@contextmanager
def stage_directory(destination: Path, marker_name: str) -> Iterator[Path]:
    """Yield an empty directory whose files then replace the owned files in `destination`.

    On any error `destination` is unchanged. The file `marker_name` is removed first and added last, so it is
    present only in a complete directory. Staging happens inside `destination`, which may be a mount point.
    """
    with _create_staging_directory(destination) as staging_directory:
        new_directory = staging_directory / "new"
        old_directory = staging_directory / "old"
        new_directory.mkdir()
        yield new_directory
        old_names = sorted(_list_owned_files(destination), key=lambda name: name != marker_name)
        new_names = sorted(list_files(new_directory), key=lambda name: name == marker_name)
        _append_checksums(destination, [_hash_file(new_directory, name, _MEMBER_ROLE) for name in new_names])
        for name in new_names:
            # safetensors writes with mode 0600. The marker has the mode that the umask gives.
            shutil.copymode(new_directory / marker_name, new_directory / name)
        moves = [(destination / name, old_directory / name) for name in old_names]
        moves += [(new_directory / name, destination / name) for name in new_names]
        with ExitStack() as rollback:
            for source, target in moves:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.rename(target)
                rollback.callback(target.rename, source)
            rollback.pop_all()
        _remove_empty_directories(destination / parent for name in old_names for parent in Path(name).parents)


def list_files(directory: Path) -> list[str]:
    """Return the relative names of all files and links under `directory`, except metadata files."""
    names = []
    for parent, subdirectory_names, file_names in directory.walk():
        subdirectory_names[:] = [name for name in subdirectory_names if not name.startswith(_STAGING_PREFIX)]
        names += [(parent / name).relative_to(directory) for name in file_names]
    ignored_patterns = (CHECKSUMS_FILE_NAME, *_FILE_MANAGER_PATTERNS)
    return sorted(name.as_posix() for name in names if not any(map(name.match, ignored_patterns)))


@contextmanager
def _create_staging_directory(destination: Path) -> Iterator[Path]:
    missing_directories = [path for path in (destination, *destination.parents) if not path.exists()]
    try:
        destination.mkdir(parents=True, exist_ok=True)
        for stale_directory in destination.glob(f"{_STAGING_PREFIX}*"):  # A killed save leaves one.
            shutil.rmtree(stale_directory, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=destination) as staging_directory:
            yield Path(staging_directory)
    finally:
        _remove_empty_directories(missing_directories)


def _remove_empty_directories(directories: Iterable[Path]) -> None:
    for directory in sorted(set(directories), reverse=True):
        with contextlib.suppress(OSError):
            directory.rmdir()


def _list_owned_files(destination: Path) -> list[str]:
    """Return the file names in `destination`. Raise InputError if Parefront does not own one of them."""
    names = list_files(destination)
    for name in names:
        if not _is_owned(destination, name, _MEMBER_ROLE):
            raise InputError(
                f"{destination} contains {name}, which Parefront did not write or which was edited since. "
                "Saving would delete it. Save to a new or empty directory."
            )
    return names


def _is_replaceable(directory: Path, path: Path, new_content: bytes) -> bool:
    if not path.exists(follow_symlinks=False):
        return True
    if _is_owned(directory, path.relative_to(directory).as_posix(), _SINGLE_FILE_ROLE):
        return True
    if not path.is_file(follow_symlinks=False) or path.stat().st_size > len(new_content):
        return False
    return path.read_bytes() in (b"", new_content)


def _is_owned(directory: Path, name: str, role: str) -> bool:
    checksums_path = directory / CHECKSUMS_FILE_NAME
    if not (checksums_path.is_file() and (directory / name).is_file(follow_symlinks=False)):
        return False
    return _hash_file(directory, name, role).encode() in checksums_path.read_bytes()


def _write_with_checksum(directory: Path, path: Path, content: bytes) -> None:
    hasher = _create_hasher(path.relative_to(directory).as_posix(), _SINGLE_FILE_ROLE)
    hasher.update(content)
    with open_atomically(path) as file:
        file.write(content)
        _append_checksums(directory, [hasher.hexdigest()])


def _append_checksums(directory: Path, checksums: list[str]) -> None:
    with (directory / CHECKSUMS_FILE_NAME).open("a", encoding="ascii") as file:
        file.writelines(f"{checksum}\n" for checksum in checksums)


def _hash_file(directory: Path, name: str, role: str) -> str:
    with (directory / name).open("rb") as file:
        return hashlib.file_digest(file, lambda: _create_hasher(name, role)).hexdigest()


def _create_hasher(name: str, role: str) -> hashlib._Hash:
    return hashlib.sha256(f"{role}\0{name}\0".encode(errors="surrogateescape"))
