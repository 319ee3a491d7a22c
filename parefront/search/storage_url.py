"""The URL of a study's database, and its display without credentials."""

from pathlib import Path

import sqlalchemy

from parefront.core.errors import InputError

DATABASE_FILE_NAME = "study.db"


def parse_storage_url(output_directory: Path, storage: str | None) -> sqlalchemy.URL:
    """Return the URL `storage`, or by default that of the SQLite file in `output_directory`."""
    if not storage:
        path = (output_directory / DATABASE_FILE_NAME).resolve()
        return sqlalchemy.URL.create("sqlite", database=str(path))
    _, _, after_scheme = storage.partition("://")
    _, _, after_user_name = after_scheme.partition(":")
    if after_user_name.count("@") > 1 and not storage.startswith("sqlite"):
        # The rest of the password would be parsed as the host, and be sent to a name server.
        raise InputError(
            '--storage has more than one "@" after the user name. Write an "@" in a password as %40.'
        )
    try:
        return sqlalchemy.make_url(storage)
    except sqlalchemy.exc.ArgumentError, ValueError:
        raise InputError(
            "--storage is not a valid database URL. Write it as in postgresql+psycopg://host/name."
        ) from None


def format_storage_url(url: sqlalchemy.URL) -> str:
    """Render `url` without its password and without its query, which may contain a password too."""
    return url.set(query={}).render_as_string(hide_password=True)
