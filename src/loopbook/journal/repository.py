"""Reading and writing the rows of runs, events, blobs and inboxes. Each function runs inside a transaction."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import force_setattr, replace

from ..core.events import Asked, CallStarted, Event, InboxEvent, Started, Status
from ..core.sink import Blob
from ..core.state import RunState, fold_events
from ..errors import JournalError, NotFound, UsageError
from . import call_results, event_chunks, pending_index
from .backends.base import Database, Row, Sql, fetch_expected, fetch_first, fetch_later, fetch_repeatable
from .event_chunks import EncodedEvent, StoredChunks, has_chunks
from .leases import is_alive
from .metadata_filter import build_ordered_scan, split_run_filters
from .run_totals import CLEAR_TOTALS

# The highest run key that `loopbook copy` took from this journal, or 0. Keys are never reused.
LAST_COPIED_KEY = "coalesce((SELECT CAST(value AS BIGINT) FROM facts WHERE name = 'copied_through'), 0)"

_SELECT_EVENTS = "SELECT data FROM events WHERE run = ? AND seq >= ? ORDER BY seq"
_PROCESS_STATUSES = ("running", "interrupted")

_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(Event)


def encode_event(event: Event) -> bytes:
    """Encode `event` and decode it again: only decoding checks types, and an unreadable event would ruin its run."""
    try:
        data = _encoder.encode(event if event.seq < 0 else replace(event, seq=-1))  # the column holds `seq`
        _decoder.decode(data)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"The event {event.kind!r} cannot be journaled: {error}.") from None
    return data


def encode_event_row(event: Event) -> EncodedEvent:
    """Encode `event` for the table `events` or `inbox`, which keep large values in chunks."""
    return event_chunks.encode_with_chunks(event, encode_event)


class RunRecord(NamedTuple):
    """A row of `runs`."""

    key: int
    id: str
    agent: str
    parent: int | None
    root: int | None
    stored_status: Status
    started: float
    updated: float
    inbox_count: int  # the number of events ever posted to the inbox
    owner: str | None
    lease_is_current: bool
    last_seq: int  # of its latest event
    fencing_token: int
    is_last_message_delivered: int | None  # None if no message was ever submitted

    @property
    def is_held(self) -> bool:
        return is_alive(self.owner, self.lease_is_current)

    @property
    def has_waiting_message(self) -> bool:
        """Whether a submitted message waits for its turn, or for a worker to start that turn."""
        if self.is_last_message_delivered is None:
            return False
        return not self.is_last_message_delivered or self.stored_status == "queued"

    @property
    def status(self) -> Status:
        return "interrupted" if self.stored_status == "running" and not self.is_held else self.stored_status


class RunFilter(NamedTuple):
    agent: str | None = None
    status: Status | None = None
    since: float | None = None
    until: float | None = None
    include_children: bool = False
    before_id: str | None = None
    metadata: Mapping[str, str] | None = None


def build_runs_query(db: Database, clause: str) -> str:
    """Return a query whose rows are the fields of a `RunRecord`."""
    return (
        f"SELECT key, id, agent, parent, root, status, started, updated, mail, owner, lease_until > {db.now},"
        " (SELECT max(seq) FROM events WHERE run = runs.key), fence,"
        f" (SELECT is_delivered FROM messages WHERE run = runs.key ORDER BY seq DESC LIMIT 1) FROM runs {clause}"
    )


def select_runs(sql: Sql, db: Database, clause: str, parameters: Sequence[object] = ()) -> list[RunRecord]:
    return [RunRecord(*row) for row in sql(build_runs_query(db, clause), parameters)]


def select_runs_in(sql: Sql, db: Database, column: str, keys: Iterable[int]) -> list[RunRecord]:
    """Return the runs whose `column` is one of `keys`, oldest first."""
    records = []
    for batch in batched(keys, 1_000, strict=False):
        records += select_runs(sql, db, f"WHERE {column} IN ({', '.join(map(str, batch))})")
    return sorted(records, key=lambda record: record.key)


def list_runs(
    sql: Sql, db: Database, run_filter: RunFilter, limit: int | None, *, is_oldest_first: bool = False
) -> list[RunRecord]:
    """Return the runs that match `run_filter`, newest first. Raises `NotFound` if its `before_id` names no run."""
    if run_filter.before_id is not None:
        require_run(sql, db, run_filter.before_id)
    status = run_filter.status
    # The index runs_unfinished serves the other statuses.
    scans_metadata = status in (None, "done")
    scan = build_ordered_scan(sql, run_filter.metadata if scans_metadata else None)
    other_filter = run_filter._replace(metadata=None) if scans_metadata else run_filter
    conditions, parameters = build_filter_conditions(sql, other_filter, scan.key_column)
    where = " AND ".join(scan.conditions + conditions) or "TRUE"
    clause = f"{scan.join} WHERE {where} ORDER BY {scan.key_column} {'ASC' if is_oldest_first else 'DESC'}"
    # Whether a "running" run is interrupted depends on its process, which SQL cannot see.
    if limit is not None and status not in _PROCESS_STATUSES:
        clause += f" LIMIT {int(limit)}"
    records = select_runs(sql, db, clause, scan.parameters + parameters)
    return [record for record in records if status in (None, record.status)][:limit]


def build_filter_conditions(
    sql: Sql, run_filter: RunFilter, key_column: str = "runs.key"
) -> tuple[list[str], list[Any]]:
    """Return the conditions on `runs`, and their parameters. A "running" row also matches "interrupted"."""
    filters = {
        "agent = ?": run_filter.agent,
        "started >= ?": run_filter.since,
        "started < ?": run_filter.until,
        f"{key_column} < (SELECT key FROM runs WHERE id = ?)": run_filter.before_id,
    }
    conditions, parameters = split_run_filters(sql, filters, run_filter.metadata, key_column)
    if not run_filter.include_children:
        conditions.append("parent IS NULL")
    if status := run_filter.status:
        is_process_status = status in _PROCESS_STATUSES
        conditions.append(f"status IN ('{status}', 'running')" if is_process_status else f"status = '{status}'")
        if status != "done":
            conditions.append("status <> 'done'")  # selects the partial index runs_unfinished
    return conditions, parameters


def find_run(sql: Sql, db: Database, run_id: str, lock: bool = False) -> RunRecord | None:
    """`lock` is for a caller that will continue or modify the run, so it refuses a run copied to another journal."""
    if not lock:
        return next(iter(select_runs(sql, db, "WHERE id = ?", (run_id,))), None)
    record = lock_run(sql, db, run_id)
    if record and not db.is_shared:
        _check_not_copied(sql, db, record)
    return record


def _check_not_copied(sql: Sql, db: Database, record: RunRecord) -> None:
    query = f"SELECT value FROM facts WHERE name = 'copied_to' AND ? <= {LAST_COPIED_KEY}"
    if target := fetch_first(sql(query, (record.key,))):
        raise UsageError(
            f"Run {record.id} was copied to {target[0]}. Use that journal: "
            f"continuing the run in {db.location} too would repeat its writes."
        )


def lock_run(sql: Sql, db: Database, run_id: str) -> RunRecord | None:
    """Lock a run, even one that was copied to another journal."""
    return next(iter(select_runs(sql, db, f"WHERE id = ? {db.for_update}", (run_id,))), None)


def require_run(sql: Sql, db: Database, run_id: str, lock: bool = False) -> RunRecord:
    if record := find_run(sql, db, run_id, lock):
        return record
    raise NotFound(f"There is no run {run_id!r} in the journal {db.location}.")


def list_descendants(sql: Sql, db: Database, record: RunRecord) -> list[RunRecord]:
    """Return the runs below `record`, each after its parent."""
    clause = """WHERE key IN (WITH RECURSIVE subtree (key) AS (
        SELECT key FROM runs WHERE root = ? AND parent = ?
        UNION ALL
        SELECT child.key FROM subtree CROSS JOIN runs child WHERE child.root = ? AND child.parent = subtree.key
    ) SELECT key FROM subtree) ORDER BY key"""
    root_key = record.root or record.key
    return select_runs(sql, db, clause, (root_key, record.key, root_key))


def list_run_tree(sql: Sql, db: Database, record: RunRecord) -> list[RunRecord]:
    return [record, *list_descendants(sql, db, record)]


def create_run(sql: Sql, db: Database, run_id: str, started: Started, status: Status) -> bool:
    """Insert a run with its first event. Return False if `run_id` is in use.

    It does not read the new key, so that a top-level run is created without a round trip.
    """
    count_query = "SELECT count(*) FROM runs WHERE id = ?"
    if started.parent:  # its run often exists, after a resume
        count_row = fetch_first(sql(count_query, (run_id,)))
    else:
        count_row = fetch_expected(sql, count_query, (run_id,), (0,))
    if count_row != (0,):
        return False
    encoded = encode_event_row(started)  # before any write, because a group commit does not roll back a refusal
    parent_key = None
    root_key = None
    if started.parent:
        parent = require_run(sql, db, started.parent)
        parent_key = parent.key
        root_key = parent.root or parent.key
    insert_run = (
        "INSERT INTO runs (id, agent, parent, root, status, started, updated) VALUES (?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (id) DO NOTHING RETURNING 1"
    )
    values = (run_id, started.agent, parent_key, root_key, status, started.at, started.at)
    if not fetch_expected(sql, insert_run, values, (1,)):
        return False
    sql(
        "INSERT INTO events (run, seq, kind, data, call_key) SELECT key, 0, ?, ?, 0 FROM runs WHERE id = ?",
        (started.kind, encoded.data.decode(), run_id),
    )
    if encoded.read_chunks:
        event_chunks.insert_chunks(sql, require_run(sql, db, run_id).key, 0, encoded.read_chunks())
    for name, value in started.metadata.items():
        sql("INSERT INTO metadata (run, name, value) SELECT key, ?, ? FROM runs WHERE id = ?", (name, value, run_id))
    return True


def compute_call_key(state: RunState, event: Event) -> int:
    """Return the value of the column `call_key` for `event`."""
    if not isinstance(event, CallStarted):
        return 0
    return truncate_call_key(state.derive_key(event.step, event.position))


def truncate_call_key(key: str) -> int:
    """Return as many of the hexadecimal digits of `key` as fit in a BIGINT."""
    return int(key[:15], 16)


def add_event(
    sql: Sql, run: int, seq: int, kind: str, encoded: EncodedEvent, raw: bytes | None = None, call_key: int = 0
) -> None:
    sql(
        "INSERT INTO events (run, seq, kind, data, raw, call_key) VALUES (?, ?, ?, ?, ?, ?)",
        (run, seq, kind, encoded.data.decode(), raw, call_key),
    )
    if encoded.read_chunks:
        event_chunks.insert_chunks(sql, run, seq, encoded.read_chunks())
    if kind == Asked.kind:
        pending_index.add_item(sql, run, replace(msgspec.json.decode(encoded.data, type=Asked), seq=seq))


def append_without_lease(sql: Sql, record: RunRecord, state: RunState, events: Sequence[Event], status: Status) -> None:
    """Append `events` to a run whose row is locked and that has no live owner, and apply them to `state`.

    `state` includes the run's unread inbox events, which are appended first.
    """
    [(last_seq,)] = sql("SELECT max(seq) FROM events WHERE run = ?", (record.key,))
    for event in events:
        state.apply(event)
    for event in state.events[last_seq + 1 :]:
        add_event(sql, record.key, event.seq, event.kind, encode_event_row(event))
    if any(map(call_results.may_derive_results, state.events[last_seq + 1 :])):
        call_results.store_changes(sql, record.key, call_results.collect_changes(state, state.calls.all, last_seq + 1))
    pending_index.update_run(sql, record.key, state)
    sql(
        "UPDATE runs SET status = ?, updated = ?, mail_read = mail, owner = NULL, fence = fence + 1,"
        f" {CLEAR_TOTALS} WHERE key = ?",
        (status, max(events[-1].at, record.updated), record.key),
    )


def add_blob(sql: Sql, run: int, blob: Blob) -> int:
    """Store `blob` unless it exists, link it to the run, and return its key."""
    select = "SELECT key FROM blobs WHERE digest = ?"
    row = fetch_repeatable(sql, select, (blob.digest,))
    if row is None:
        sql("INSERT INTO blobs (digest, data) VALUES (?, ?) ON CONFLICT DO NOTHING", (blob.digest, blob.data))
        row = fetch_repeatable(sql, select, (blob.digest,))
    assert row
    sql("INSERT INTO run_blobs (run, blob) VALUES (?, ?) ON CONFLICT DO NOTHING", (run, row[0]))
    return int(row[0])


def decode_events(rows: Iterable[Row]) -> list[Event]:
    return [decode_event(data) for (data,) in rows]


def decode_event(data: str | bytes) -> Event:
    """An event with chunks has placeholders for its large text and media. See `load_whole_event`."""
    try:
        event: Event = _decoder.decode(data)
    except msgspec.DecodeError as error:
        raise JournalError(f"An event in the journal is damaged, or from a newer loopbook: {error}.") from error
    return event


def load_whole_event(sql: Sql, run: int, chunk_seq: int, data: str) -> Event:
    """Decode `data`, with the values of any chunks that are stored under `chunk_seq`."""
    event = decode_event(data)
    return StoredChunks(sql, run, chunk_seq, data).restore_event(event) if has_chunks(data) else event


def fetch_event_rows(sql: Sql, run: int, start: int) -> Sequence[Row]:
    """Return the rows for `decode_events`. They cost no round trip if they are read after the commit."""
    return fetch_later(sql, _SELECT_EVENTS, (run, start))


def load_events(sql: Sql, run: int, start: int = 0, limit: int | None = None) -> list[Event]:
    events = []
    query = _SELECT_EVENTS if limit is None else f"{_SELECT_EVENTS} LIMIT {limit}"
    for seq, (data,) in enumerate(sql(query, (run, start)), start):
        event = load_whole_event(sql, run, seq, data)
        force_setattr(event, "seq", seq)
        events.append(event)
    return events


def apply_inbox(sql: Sql, run_key: int, state: RunState, inbox_count: int | None = None) -> RunState:
    """Advance `state` to what it will be once the run's owner has read its inbox, or the first `inbox_count` events."""
    read_count = state.lifecycle.inbox_read_count
    events = load_inbox_events(sql, run_key, read_count)
    for event in events if inbox_count is None else events[: inbox_count - read_count]:
        state.apply(event)
    return state


def fold_run(sql: Sql, run_key: int, run_id: str) -> RunState:
    """Return the state of a run after its events and its inbox, without the cache."""
    return apply_inbox(sql, run_key, fold_events(run_id, load_events(sql, run_key)))


def load_encoded_event(sql: Sql, run: int, seq: int) -> EncodedEvent:
    [(data,)] = sql("SELECT data FROM events WHERE run = ? AND seq = ?", (run, seq))
    return EncodedEvent(data.encode(), StoredChunks(sql, run, seq, data).read_chunks if has_chunks(data) else None)


def load_inbox_events(sql: Sql, run: int, start: int) -> list[InboxEvent]:
    rows = sql("SELECT seq, data FROM inbox WHERE run = ? AND seq >= ? ORDER BY seq", (run, start))
    events = [load_whole_event(sql, run, event_chunks.get_inbox_chunk_seq(seq), data) for seq, data in rows]
    return [event for event in events if isinstance(event, InboxEvent)]
