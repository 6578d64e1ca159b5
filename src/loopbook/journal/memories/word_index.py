"""The index from words to memories. SQLite's tokenizer stems the words on both databases, so their results agree."""

from contextlib import closing

import apsw

from ..backends.base import Database, Sql

TOKENIZER = "porter unicode61 remove_diacritics 2"
TABLES = {
    "sqlite": f"""
CREATE VIRTUAL TABLE memory_words USING fts5 (text, content='', contentless_delete=1, tokenize='{TOKENIZER}');
""",
    "postgres": """
CREATE TABLE memory_words (rowid BIGINT PRIMARY KEY, stems TEXT[] COLLATE "C" NOT NULL);
CREATE INDEX memory_stems ON memory_words USING gin (stems) WITH (fastupdate = off);
""",
}


def add_memory(sql: Sql, db: Database, scope_number: int, key: int, text: str) -> None:
    if db.dialect == "sqlite":
        sql("INSERT INTO memory_words (rowid, text) VALUES (?, ?)", (key, text))
    else:
        sql("INSERT INTO memory_words VALUES (?, ?)", (key, _extract_stems(scope_number, text)))


def add_all_memories(sql: Sql, db: Database) -> None:
    """Fill an empty index from the table `memories`."""
    for scope_number, key, text in db.stream(sql, "SELECT scope, key, text FROM memories WHERE text IS NOT NULL"):
        add_memory(sql, db, scope_number, key, text)


def delete_keys(sql: Sql, key_range: tuple[int, int]) -> None:
    sql("DELETE FROM memory_words WHERE rowid BETWEEN ? AND ?", key_range)


def purge_deleted_entries(sql: Sql, db: Database) -> None:
    """Rewrite the index, because FTS5 only marks entries as deleted. On PostgreSQL autovacuum does it."""
    if db.dialect == "sqlite":
        sql("INSERT INTO memory_words (memory_words) VALUES ('optimize')")


def find_keys(
    sql: Sql, db: Database, scope_number: int, key_range: tuple[int, int], word: str, limit: int
) -> list[int]:
    """Return the keys of at most `limit` memories that contain `word`, which must be alphanumeric."""
    if db.dialect == "sqlite":
        query = "SELECT rowid FROM memory_words(?) WHERE rowid BETWEEN ? AND ? LIMIT ?"
        return [key for (key,) in sql(query, (f'"{word}"', *key_range, limit))]
    stems = _extract_stems(scope_number, word)
    if not stems:
        return []
    query = "SELECT rowid FROM memory_words WHERE stems @> ? AND rowid BETWEEN ? AND ? LIMIT ?"
    return [key for (key,) in sql(query, (stems, *key_range, limit))]


def _extract_stems(scope_number: int, text: str) -> list[str]:
    """Prefix each stem with its scope, so that a word that is common in other scopes costs nothing."""
    name, *options = TOKENIZER.split()
    with closing(apsw.Connection(":memory:")) as connection:
        tokens = connection.fts5_tokenizer(name, options)(text.encode(), apsw.FTS5_TOKENIZE_DOCUMENT, None)
    return [f"{scope_number} {token[-1]:.200}" for token in tokens]  # the size of an index entry is limited
