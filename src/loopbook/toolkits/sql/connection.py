"""Selects the database backend for a URL or path."""

import os
import re
from pathlib import Path

from ...errors import MissingExtra, UsageError
from .database import Database, QueryLimits
from .sqlite import SQLiteDatabase

_SCHEME = re.compile(r"(?i)([a-z][a-z0-9]+)(?:\+\w+)?://")  # a SQLAlchemy URL also names a driver


def connect(url: str | os.PathLike[str], limits: QueryLimits, allow_functions: str = "") -> Database:
    """Open the database at `url` and check that it is readable. No error message contains a password."""
    text = os.fspath(url).strip()
    scheme_match = _SCHEME.match(text)
    scheme = scheme_match[1].lower() if scheme_match else None
    location = text[scheme_match.end() :] if scheme_match else text

    if scheme is None and _is_file_path(location):
        return SQLiteDatabase(Path(location), limits)
    if scheme in ("sqlite", "sqlite3"):
        path = location.removeprefix("/").partition("?")[0]
        return SQLiteDatabase(Path(path), limits)
    if scheme in ("postgres", "postgresql"):
        try:
            from .postgres import PostgresDatabase
        except ImportError:
            raise MissingExtra("sql") from None
        return PostgresDatabase(location, limits, allow_functions.replace(",", " ").split())
    raise UsageError("url must be the path of a SQLite file, sqlite:///PATH or postgresql://USER@HOST/DATABASE.")


def _is_file_path(text: str) -> bool:
    """Text with `=` or `@` may be a connection string, whose password a "no such file" error would quote."""
    return os.path.exists(text) or not re.search(r"[=@]", text)
