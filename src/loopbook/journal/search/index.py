"""The search index, which maps trigrams to events. On SQLite it is an FTS5 table, and on PostgreSQL arrays of hashes.

It is derived data that stores no text. It only narrows a search, which checks every candidate against the event
itself and scans the events above the watermark. A search updates the index; an append never does.

Invariant: exactly the events with a key up to the watermark are indexed.
"""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import batched, chain
from typing import NamedTuple

from ...errors import JournalError
from .. import repository
from ..backends.base import Database, Sql, fetch_first
from ..event_chunks import StoredChunks, has_chunks
from .text import Passage, extract_passages
from .trigrams import WILDCARD_TRIGRAM, build_document, extract_trigrams

BATCH_EVENTS = 5_000
BATCH_CHARS = 400_000
ROWS_PER_INSERT = 100
PAUSE_SECONDS = 0.015  # longer than a blocked writer's delay between attempts
MERGE_PAGES = 300
APPEND_TIMEOUT_SECONDS = 1

# The table names change whenever the trigrams do, so that an index is never queried under different rules.
_CREATE_TABLES = """
CREATE VIRTUAL TABLE IF NOT EXISTS search1 USING fts5(
    grams, tokenize='trigram case_sensitive 1', detail=none, content='', contentless_delete=1);
CREATE TABLE IF NOT EXISTS search1_mark (key INTEGER NOT NULL, deletions INTEGER NOT NULL, purged INTEGER NOT NULL);
INSERT INTO search1_mark SELECT 0, 0, 0 WHERE NOT EXISTS (SELECT 1 FROM search1_mark);
"""
_SELECT_APPENDING_TRANSACTIONS = """
SELECT virtualtransaction FROM pg_locks WHERE relation = 'events'::regclass AND mode = 'RowExclusiveLock'
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def _format_hash_array(trigrams: Iterable[str]) -> str:
    hashes = (str(zlib.crc32(trigram.encode()) >> 1) for trigram in trigrams)
    return "{" + ",".join(hashes) + "}"


def _format_fts_query(trigrams: Iterable[str]) -> str:
    conjunction = " ".join('"' + trigram.replace('"', '""') + '"' for trigram in trigrams)
    return f'({conjunction}) OR "{WILDCARD_TRIGRAM}"'


class _Dialect(NamedTuple):
    key_column: str
    encode_document: Callable[[str], str]
    match_condition: str
    encode_query: Callable[[list[str]], str]


_DIALECTS = {
    "sqlite": _Dialect("rowid", str, "search1 MATCH ?", _format_fts_query),
    "postgres": _Dialect(
        "key",
        lambda text: _format_hash_array(extract_trigrams(text)),
        f"grams @> ? OR grams @> '{_format_hash_array([WILDCARD_TRIGRAM])}'",
        _format_hash_array,
    ),
}


class Watermark(NamedTuple):
    key: int  # of the last indexed event
    deletion_count: int  # runs removed from the index so far
    purged_count: int  # how many of those are physically erased


class _Batch(NamedTuple):
    previous_watermark: Watermark
    last_key: int
    documents: list[tuple[int, str]]


def read_watermark(sql: Sql, db: Database, lock: bool = False) -> Watermark | None:
    """Return None if there is no index."""
    if not db.has_table(sql, "search1_mark"):
        return None
    lock_clause = db.for_update if lock else ""
    [row] = sql(f"SELECT key, deletions, purged FROM search1_mark {lock_clause}")
    return Watermark(*row)


def update_index(db: Database, progress: Callable[[int, int], None] | None) -> None:
    """Index the events that exist now. Each batch is built outside the write lock, which is held only briefly."""

    def read_bounds(sql: Sql) -> tuple[Watermark | None, int]:
        [(max_key,)] = sql("SELECT coalesce(max(key), 0) FROM events")
        return read_watermark(sql, db), max_key

    watermark, target_key = db.read(read_bounds)
    start_key = watermark.key if watermark else 0
    if start_key >= target_key:
        return
    if watermark is None:
        db.write(lambda sql: sql(_CREATE_TABLES), durable=False)
    if db.is_shared and not _wait_for_open_appends(db):
        return
    while batch := db.read(partial(_build_next_batch, db=db, target_key=target_key)):
        db.write(partial(_insert_batch, db=db, batch=batch), durable=False)
        if progress:
            progress(max(0, batch.last_key - start_key), target_key - start_key)
        if batch.last_key < target_key:
            time.sleep(PAUSE_SECONDS)


def _wait_for_open_appends(db: Database) -> bool:
    """Return False on a timeout. On a server, an open append may have a key below those already committed."""

    def list_appending_transactions() -> set[object]:
        return set(db.read(lambda sql: sql(_SELECT_APPENDING_TRANSACTIONS)))

    open_transactions = list_appending_transactions()
    deadline = time.monotonic() + APPEND_TIMEOUT_SECONDS
    while open_transactions and time.monotonic() < deadline:
        time.sleep(PAUSE_SECONDS)
        open_transactions &= list_appending_transactions()
    return not open_transactions


def _build_next_batch(sql: Sql, db: Database, target_key: int) -> _Batch | None:
    watermark = read_watermark(sql, db)
    if watermark is None:
        return None
    query = (
        "SELECT e.key, e.run, e.seq, agent, data FROM events e CROSS JOIN runs r"
        f" WHERE r.key = e.run AND e.key > ? AND e.key <= ? ORDER BY e.key LIMIT {BATCH_EVENTS}"
    )
    last_key = 0
    char_count = 0
    documents = []
    for key, run_key, seq, agent, data in db.stream(sql, query, (watermark.key, target_key)):
        last_key = key
        _, passages = load_passages(sql, run_key, seq, data)
        document = build_document(agent, passages, BATCH_CHARS)
        if document:
            documents.append((key, _DIALECTS[db.dialect].encode_document(document)))
        char_count += len(document)
        if char_count > BATCH_CHARS:
            break
    return _Batch(watermark, last_key, documents) if last_key else None


def _insert_batch(sql: Sql, db: Database, batch: _Batch) -> None:
    if read_watermark(sql, db, lock=True) != batch.previous_watermark:
        return  # another search indexed these events first, or a prune deleted some of them
    key_column = _DIALECTS[db.dialect].key_column
    for rows in batched(batch.documents, ROWS_PER_INSERT, strict=False):
        placeholders = ", ".join("(?, ?)" for _ in rows)
        sql(f"INSERT INTO search1 ({key_column}, grams) VALUES {placeholders}", list(chain.from_iterable(rows)))
    sql("UPDATE search1_mark SET key = ?", (batch.last_key,))


def load_passages(sql: Sql, run_key: int, seq: int, data: str) -> tuple[float, list[Passage]]:
    """Return the time and the passages of a stored event. A damaged event has none, so that it fails no search."""

    def read_intact_chunks() -> Iterator[str]:
        with suppress(JournalError):
            yield from StoredChunks(sql, run_key, seq, data).read_text()

    try:
        event = repository.decode_event(data)
    except JournalError:
        return 0, []
    is_text_chunked = has_chunks(data) and not getattr(event, "text", "")
    return event.at, extract_passages(event, read_intact_chunks if is_text_chunked else None)


def build_candidate_subquery(db: Database, trigrams: list[str]) -> tuple[str, str]:
    """Return a subquery for the `key` of each indexed event that may have all `trigrams`, and its parameter."""
    dialect = _DIALECTS[db.dialect]
    subquery = f"(SELECT {dialect.key_column} AS key FROM search1 WHERE {dialect.match_condition})"
    return subquery, dialect.encode_query(trigrams)


def remove_run(sql: Sql, db: Database, run_key: int) -> None:
    """Remove a run from the index. Call it in the transaction that deletes the run's events, before it does."""
    watermark = read_watermark(sql, db, lock=True)
    if watermark is None:
        return
    key_column = _DIALECTS[db.dialect].key_column
    sql(f"DELETE FROM search1 WHERE {key_column} IN (SELECT key FROM events WHERE run = ?)", (run_key,))
    # SQLite reuses the keys above the highest remaining one, so the watermark must not stay above that.
    query = "SELECT key FROM events WHERE run <> ? AND key <= ? ORDER BY key DESC LIMIT 1"
    highest_row = fetch_first(sql(query, (run_key, watermark.key)))
    sql("UPDATE search1_mark SET key = ?, deletions = deletions + 1", highest_row or (0,))


def purge_deleted_entries(db: Database) -> None:
    """Rewrite the index incrementally, because FTS5 only marks entries as deleted. On PostgreSQL autovacuum does it."""

    def merge_pages(sql: Sql, page_count: int) -> bool:
        """Return whether there was anything to merge."""
        [(changes_before,)] = sql("SELECT total_changes()")
        sql("INSERT INTO search1 (search1, rank) VALUES ('merge', ?)", (page_count,))
        [(changes_after,)] = sql("SELECT total_changes()")
        return bool(changes_after - changes_before > 1)

    watermark = db.read(partial(read_watermark, db=db))
    if db.is_shared or watermark is None or watermark.purged_count == watermark.deletion_count:
        return
    page_count = -MERGE_PAGES  # a negative count starts a merge of all segments, and a positive one continues it
    while db.write(partial(merge_pages, page_count=page_count), durable=False):
        page_count = MERGE_PAGES
        time.sleep(PAUSE_SECONDS)
    db.write(lambda sql: sql("UPDATE search1_mark SET purged = ?", (watermark.deletion_count,)), durable=False)
