"""The stored format of memories: docs/reference/journal.md. A change here needs a version and a migration.

A memory's key is its scope's number times 2**32, plus its id. A scope is therefore one range of keys, in the table
and in the word index, and every query names that range.
"""

from ...errors import JournalError
from ..backends.base import Database, Sql, fetch_first
from . import word_index

VERSION = 1  # also identifies the embedding model, because vectors of two models cannot be compared
DIMENSIONS = 384
IDS_PER_SCOPE = 2**32

_TABLES = """
CREATE TABLE memory_format (version INTEGER NOT NULL);

CREATE TABLE memory_scopes (number {rowid}, scope {name} NOT NULL UNIQUE);

CREATE TABLE memories (
    key    {rowid},
    scope  BIGINT NOT NULL,
    call   TEXT,
    run    TEXT,
    saved  {real} NOT NULL,
    text   TEXT,
    digest {blob},
    sketch {blob},
    vector {blob}
);
CREATE INDEX memories_by_call ON memories (scope, call) WHERE call IS NOT NULL;
CREATE INDEX memories_by_digest ON memories (scope, digest) WHERE digest IS NOT NULL;
CREATE INDEX memories_sketches ON memories (scope, sketch) WHERE sketch IS NOT NULL;
"""


def has_tables(sql: Sql, db: Database) -> bool:
    """Return whether the memory tables exist. Raises `JournalError` if their format is newer than `VERSION`."""
    if not db.has_table(sql, "memory_format"):
        return False
    newer_format = fetch_first(sql("SELECT version FROM memory_format WHERE version > ?", (VERSION,)))
    if newer_format:
        raise JournalError(
            f"The memories in the journal {db.location} have format {newer_format[0]}, from a newer loopbook; "
            f"this one reads {VERSION}. Upgrade loopbook."
        )
    return True


def create_tables(sql: Sql, db: Database) -> None:
    db.acquire_named_lock(sql, "memories")
    if not has_tables(sql, db):
        sql(_TABLES.format(**db.types) + word_index.TABLES[db.dialect])
        sql("INSERT INTO memory_format VALUES (?)", (VERSION,))


def get_key_range(scope_number: int) -> tuple[int, int]:
    """Return the lowest and the highest key of a scope."""
    return scope_number * IDS_PER_SCOPE, (scope_number + 1) * IDS_PER_SCOPE - 1
