"""Reading and writing memories."""

import json
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple

from .. import Journal
from ..backends.base import Database, Sql, fetch_first
from . import schema, word_index
from .erasure import erase_key_range, lock_scope
from .schema import DIMENSIONS, IDS_PER_SCOPE

_MEMORIES = "memories m JOIN memory_scopes s ON s.number = m.scope"
_SELECT_MEMORIES = f"SELECT s.scope, key % {IDS_PER_SCOPE}, text, saved, run FROM {_MEMORIES}"
_CONCATENATED_SKETCHES = {
    "sqlite": "CAST(group_concat(sketch, '') AS BLOB)",
    "postgres": "string_agg(sketch, '' ORDER BY sketch)",
}
_SELECT_JSON_ELEMENTS = {
    "sqlite": "SELECT value FROM json_each(?)",
    "postgres": "SELECT value::bigint FROM json_array_elements_text(?)",
}


class Memory(NamedTuple):
    """One saved fact.

    Attributes:
        scope: The scope that it belongs to.
        id: Its number in the scope. Ids start at 1 and are never reused.
        text: The fact.
        saved: When it was saved, in seconds since the Unix epoch.
        run: The id of the run that saved it, or None.
    """

    scope: str
    id: int
    text: str
    saved: float
    run: str | None


class NewMemory(NamedTuple):
    text: str
    vector: Sequence[float]
    call_key: str = ""
    run_id: str = ""


class ScopeSnapshot:
    """The memories of one scope, within one read transaction."""

    def __init__(self, sql: Sql, db: Database, scope_number: int) -> None:
        self._sql = sql
        self._db = db
        self._scope_number = scope_number
        self._key_range = schema.get_key_range(scope_number)

    def list_memories(self) -> list[Memory]:
        query = f"{_SELECT_MEMORIES} WHERE key BETWEEN ? AND ? AND text IS NOT NULL ORDER BY key"
        return [Memory(*row) for row in self._sql(query, self._key_range)]

    def load_memory(self, key: int) -> Memory:
        [row] = self._sql(f"{_SELECT_MEMORIES} WHERE key = ?", (key,))
        return Memory(*row)

    def load_sketches(self) -> bytes:
        """Return all sketches, concatenated. Each is a big-endian 64-bit key and the result of `pack_signs`."""
        sketches = _CONCATENATED_SKETCHES[self._db.dialect]
        query = f"SELECT {sketches} FROM memories WHERE scope = ? AND sketch IS NOT NULL"
        [(data,)] = self._sql(query, (self._scope_number,))
        return data or b""

    def load_vectors(self, keys: Iterable[int]) -> dict[int, bytes]:
        """Return each memory's vector, as little-endian 16-bit floats, by key."""
        query = f"SELECT key, vector FROM memories WHERE key IN ({_SELECT_JSON_ELEMENTS[self._db.dialect]})"
        return dict(self._sql(query, (json.dumps(list(keys)),)))

    def find_keys_with_word(self, word: str, limit: int) -> list[int]:
        return word_index.find_keys(self._sql, self._db, self._scope_number, self._key_range, word, limit)


class MemoryRepository:
    """The memories of one journal. The first write creates their tables."""

    def __init__(self, journal: Journal) -> None:
        self._db = journal.db

    def count_by_scope(self) -> dict[str, int]:
        def count(sql: Sql) -> dict[str, int]:
            if not schema.has_tables(sql, self._db):
                return {}
            query = (
                f"SELECT s.scope, count(*) FROM {_MEMORIES} WHERE digest IS NOT NULL GROUP BY s.scope ORDER BY s.scope"
            )
            return dict(sql(query))

        return self._db.read(count)

    def read_scope[T](self, scope: str, work: Callable[[ScopeSnapshot], list[T]]) -> list[T]:
        """Call `work` in one read transaction. Return an empty list if `scope` has never had a memory."""

        def read(sql: Sql) -> list[T]:
            scope_number = self._find_scope_number(sql, scope)
            if scope_number is None:
                return []
            return work(ScopeSnapshot(sql, self._db, scope_number))

        return self._db.read(read)

    def add_memories(self, scope: str, memories: Sequence[NewMemory]) -> list[int]:
        """Store `memories` in one transaction and return their ids. A known call key or text keeps its id."""

        def insert(sql: Sql) -> list[int]:
            lock_scope(sql, self._db, scope)
            scope_number = self._find_scope_number(sql, scope) or self._create_scope(sql, scope)
            return [self._insert_memory(sql, scope_number, memory) % IDS_PER_SCOPE for memory in memories]

        return self._db.write(insert)

    def erase_memories(self, scope: str, ids: Sequence[int] | None) -> list[int]:
        """Erase the memories `ids`, or all if it is None. Return the ids that exist or once did.

        Each row stays as a tombstone, so that a retried call neither restores it nor finds another under its id.
        """

        def erase(sql: Sql) -> list[int]:
            lock_scope(sql, self._db, scope)
            scope_number = self._find_scope_number(sql, scope)
            if scope_number is None:
                return []
            if ids is None:
                return erase_key_range(sql, schema.get_key_range(scope_number))
            keys = [scope_number * IDS_PER_SCOPE + memory_id for memory_id in ids if 0 < memory_id < IDS_PER_SCOPE]
            return [memory_id for key in keys for memory_id in erase_key_range(sql, (key, key))]

        return self._db.write(erase)

    def _find_scope_number(self, sql: Sql, scope: str) -> int | None:
        if not schema.has_tables(sql, self._db):
            return None
        row = fetch_first(sql("SELECT number FROM memory_scopes WHERE scope = ?", (scope,)))
        return row[0] if row else None

    def _create_scope(self, sql: Sql, scope: str) -> int:
        schema.create_tables(sql, self._db)
        [(scope_number,)] = sql("INSERT INTO memory_scopes (scope) VALUES (?) RETURNING number", (scope,))
        return int(scope_number)

    def _insert_memory(self, sql: Sql, scope_number: int, memory: NewMemory) -> int:
        """Return the key of the new row, or of the row that has the same call key or text."""
        digest = sha256(memory.text.encode()).digest()[:16]
        for column, value in (("call", memory.call_key), ("digest", digest)):
            duplicate = fetch_first(
                sql(f"SELECT key FROM memories WHERE scope = ? AND {column} = ?", (scope_number, value))
            )
            if duplicate:
                return int(duplicate[0])
        key_range = schema.get_key_range(scope_number)
        last_row = fetch_first(
            sql("SELECT key FROM memories WHERE key BETWEEN ? AND ? ORDER BY key DESC LIMIT 1", key_range)
        )
        key: int = (last_row[0] if last_row else key_range[0]) + 1
        sketch = key.to_bytes(8, "big") + pack_signs(memory.vector)
        vector = struct.pack(f"<{DIMENSIONS}e", *memory.vector)
        sql(
            "INSERT INTO memories VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                key,
                scope_number,
                memory.call_key or None,
                memory.run_id or None,
                time.time(),
                memory.text,
                digest,
                sketch,
                vector,
            ),
        )
        word_index.add_memory(sql, self._db, scope_number, key, memory.text)
        return key


def pack_signs(vector: Sequence[float]) -> bytes:
    """Return one bit for each component of `vector`, set if the component is positive."""
    bits = "".join("1" if value > 0 else "0" for value in vector)
    return int(bits, 2).to_bytes(DIMENSIONS // 8, "big")
