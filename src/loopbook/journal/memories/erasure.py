"""Erasing memories. Each function runs inside a transaction."""

from collections.abc import Mapping, Sequence
from itertools import batched

from ..backends.base import Database, Row, Sql, fetch_first
from . import schema, word_index

_MAX_PARAMETER_COUNT = 1_000
_SELECT_MEMORIES = "SELECT s.scope, number, key FROM memories m JOIN memory_scopes s ON s.number = m.scope"


def lock_scope(sql: Sql, db: Database, scope: str) -> None:
    db.acquire_named_lock(sql, f"memories of {scope}")


def erase_key_range(sql: Sql, key_range: tuple[int, int]) -> list[int]:
    """Replace memories with tombstones, and return their ids."""
    word_index.delete_keys(sql, key_range)
    rows = sql(
        "UPDATE memories SET text = NULL, digest = NULL, sketch = NULL, vector = NULL, run = NULL"
        " WHERE key BETWEEN ? AND ? RETURNING key",
        key_range,
    )
    return sorted(key % schema.IDS_PER_SCOPE for (key,) in rows)


def erase_memories_of_runs(sql: Sql, db: Database, run_ids: list[str]) -> None:
    """Erase the memories that these runs saved. A scope that this leaves empty is deleted, since it names a user."""
    if not (run_ids and schema.has_tables(sql, db)):
        return
    rows: list[Row] = []
    for batch in batched(run_ids, _MAX_PARAMETER_COUNT, strict=False):
        rows += sql(f"{_SELECT_MEMORIES} WHERE run IN ({', '.join('?' * len(batch))})", batch)
    _erase_memories(sql, db, rows)


def preserve_metadata(sql: Sql, db: Database, run_keys: Sequence[int]) -> None:
    """Copy the metadata of runs that are about to be pruned to their memories, which outlive them."""
    if not schema.has_tables(sql, db):
        return
    for batch in batched(run_keys, _MAX_PARAMETER_COUNT, strict=False):
        sql(
            "INSERT INTO memory_metadata SELECT m.key, m.saved, d.name, d.value"
            " FROM memories m JOIN runs r ON r.id = m.run JOIN metadata d ON d.run = r.key"
            f" WHERE coalesce(r.root, r.key) IN ({', '.join('?' * len(batch))})"
            " AND m.saved >= r.started ON CONFLICT DO NOTHING",  # an earlier run may have had the same id
            batch,
        )


def erase_memories_of_pruned_runs(sql: Sql, db: Database, metadata: Mapping[str, str]) -> None:
    """Erase the memories whose pruned run had all entries of `metadata`. Keys are reused, so `saved` counts too."""
    if not schema.has_tables(sql, db):
        return
    select_matches = " INTERSECT ".join(
        "SELECT memory, saved FROM memory_metadata WHERE name = ? AND value = ?" for _ in metadata
    )
    parameters = [text for entry in metadata.items() for text in entry]
    rows = list(sql(f"{_SELECT_MEMORIES} WHERE (m.key, m.saved) IN ({select_matches})", parameters))
    sql(f"DELETE FROM memory_metadata WHERE (memory, saved) IN ({select_matches})", parameters)
    _erase_memories(sql, db, rows)


def _erase_memories(sql: Sql, db: Database, rows: list[Row]) -> None:
    keys_by_scope: dict[tuple[str, int], list[int]] = {}
    for scope, scope_number, key in rows:
        keys_by_scope.setdefault((scope, scope_number), []).append(key)
    for (scope, scope_number), keys in sorted(keys_by_scope.items()):
        lock_scope(sql, db, scope)
        for key in keys:
            erase_key_range(sql, (key, key))
        if not fetch_first(
            sql("SELECT 1 FROM memories WHERE scope = ? AND digest IS NOT NULL LIMIT 1", (scope_number,))
        ):
            sql("DELETE FROM memories WHERE key BETWEEN ? AND ?", schema.get_key_range(scope_number))
            sql("DELETE FROM memory_scopes WHERE number = ?", (scope_number,))
    if keys_by_scope:
        word_index.purge_deleted_entries(sql, db)
