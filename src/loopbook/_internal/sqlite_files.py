"""Recognizes the SQLite files that toolkits must not read."""

import os

JOURNAL_APPLICATION_ID = 0x4C4F4F50  # "LOOP"


def is_open_database(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is part of a database that has a write-ahead log.

    Never open such a file: closing it releases this process's POSIX locks on it, and it may be the journal.
    """
    name = os.fspath(path)
    database_name = name[:-4] if name.endswith(("-wal", "-shm")) else name
    return os.access(f"{database_name}-wal", os.F_OK)  # unlike `exists`, it raises no exception internally


def has_journal_header(data: bytes) -> bool:
    """SQLite stores the application id at offset 68 of the file."""
    return data.startswith(b"SQLite") and data[68:72] == JOURNAL_APPLICATION_ID.to_bytes(4)
