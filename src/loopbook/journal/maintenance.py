"""Forking and deleting runs."""

from collections.abc import Sequence
from functools import partial
from itertools import batched

from msgspec.structs import replace

from .._internal.cache_paths import clear_prefix_cache
from ..core.events import Ended, Event, Forked, Started
from ..core.state import RunState, fold_events
from ..errors import UsageError
from . import repository
from .backends.base import Database, Sql, fetch_first
from .event_chunks import EncodedEvent
from .origin import load_origin
from .repository import RunRecord
from .state_cache import state_cache

DELETE_BATCH_SIZE = 200  # runs per transaction, so that active runs can commit in between
# The tables with a column `run`.
RUN_TABLES = (
    "events",
    "event_chunks",
    "call_results",
    "inbox",
    "run_blobs",
    "queue",
    "metadata",
    "pending",
    "messages",
)
_HAS_MESSAGE = "EXISTS (SELECT 1 FROM messages WHERE run = runs.key AND is_delivered = 0)"


def fork_run(sql: Sql, db: Database, source_id: str, step: int, fork_id: str, prompt: str | None) -> None:
    source = repository.lock_run(sql, db, source_id) or repository.require_run(sql, db, source_id)
    events = repository.load_events(sql, source.key)
    event_count = count_events_through_step(source_id, events, step)
    forked = Forked(source_id, step, has_new_prompt=prompt is not None)
    insert_run = (
        "INSERT INTO runs (id, agent, status, started, updated, inherited, forked_from)"
        " VALUES (?, ?, 'stopped', ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING RETURNING key"
    )
    row = fetch_first(sql(insert_run, (fork_id, source.agent, forked.at, forked.at, event_count, source.key)))
    if row is None:
        raise UsageError(f"The id {fork_id!r} is taken.")
    [fork_key] = row
    started = events[0]
    assert isinstance(started, Started)
    if started.parent:  # the fork is a top-level run, with no link to the source's tree
        launch, tool_path = load_origin(sql, db, source)
        started = replace(started, parent=None, handoff=False, launch=launch, tool_path=tool_path)
    if prompt is not None:
        started = replace(started, text=prompt, is_unchecked=True, at=forked.at)
    # The copied recipes have offsets into this event, so a large prompt of format 1 stays in its JSON.
    uses_chunks = prompt is not None or repository.load_encoded_event(sql, source.key, 0).read_chunks is not None
    encoded = repository.encode_event_row(started) if uses_chunks else EncodedEvent(repository.encode_event(started))
    repository.add_event(sql, fork_key, 0, started.kind, encoded)
    sql(
        "INSERT INTO events (run, seq, kind, data, raw, call_key)"
        " SELECT ?, seq, kind, data, raw, 0 FROM events WHERE run = ? AND seq > 0 AND seq < ? ORDER BY seq",
        (fork_key, source.key, event_count),
    )
    sql(
        "INSERT INTO event_chunks (run, seq, value_index, position, data)"
        " SELECT ?, seq, value_index, position, data FROM event_chunks WHERE run = ? AND seq > 0 AND seq < ?",
        (fork_key, source.key, event_count),
    )
    sql(
        "INSERT INTO call_results (run, seq, position, kind, data)"
        " SELECT ?, seq, position, kind, data FROM call_results WHERE run = ? AND seq > 0 AND seq < ?",
        (fork_key, source.key, event_count),
    )
    sql("INSERT INTO run_blobs (run, blob) SELECT ?, blob FROM run_blobs WHERE run = ?", (fork_key, source.key))
    sql(
        "INSERT INTO metadata (run, name, value) SELECT ?, name, value FROM metadata WHERE run = ?",
        (fork_key, source.key),
    )
    ended = Ended("stopped", f"forked from {source_id} at step {step}", "forked")
    repository.add_event(sql, fork_key, event_count, forked.kind, repository.encode_event_row(forked))
    repository.add_event(sql, fork_key, event_count + 1, ended.kind, repository.encode_event_row(ended))


def count_events_through_step(run_id: str, events: Sequence[Event], step: int) -> int:
    """Count the events up to the point at which `step` has its reply and all its tool results."""
    if any(event.kind in ("call_opened", "returned") for event in events):
        raise UsageError(f"Run {run_id} is a workflow's or a script's, so it has no model steps to fork at.")
    state = RunState(run_id)
    for event in events:
        if state.events and state.ledger.step_count >= step and not state.calls.open:
            break
        state.apply(event)
    if state.ledger.step_count != step:
        step_count = fold_events(run_id, events).ledger.step_count
        raise UsageError(f"Run {run_id} has no step {step}: choose from 0 (just the prompt) to {step_count}.")
    return len(state.events)


def list_prunable_runs(sql: Sql, db: Database, cutoff: float, include_unfinished: bool) -> list[RunRecord]:
    """Return the top-level runs that have been inactive since `cutoff`."""
    clause = "WHERE parent IS NULL AND updated < ?"
    if not include_unfinished:
        clause += f" AND status = 'done' AND NOT {_HAS_MESSAGE}"
    records = repository.select_runs(sql, db, f"{clause} ORDER BY key", (cutoff,))
    return [record for record in records if not record.is_held]


def delete_runs(db: Database, records: Sequence[RunRecord]) -> list[str]:
    """Delete runs with their sub-agents, and return their ids. A run that changed since its record was read stays."""
    deleted_ids: list[str] = []
    for batch in batched(records, DELETE_BATCH_SIZE, strict=False):
        deleted_ids += db.write(partial(_delete_batch, db=db, records=batch), durable=False)
    clean_up(db)
    return deleted_ids


def _delete_batch(sql: Sql, db: Database, records: Sequence[RunRecord]) -> list[str]:
    from .memories.erasure import preserve_metadata

    preserve_metadata(sql, db, [record.key for record in records])
    deleted_ids = []
    for record in records:
        tree = lock_run_tree(sql, db, record)
        if not tree or tree[0].updated != record.updated or any(member.is_held for member in tree):
            continue
        if record.status == "done" and fetch_first(
            sql(f"SELECT 1 FROM runs WHERE key = ? AND {_HAS_MESSAGE}", (record.key,))
        ):
            continue
        delete_run_tree(sql, db, tree)
        deleted_ids.append(record.id)
    return deleted_ids


def lock_run_tree(sql: Sql, db: Database, record: RunRecord) -> list[RunRecord]:
    """Lock a top-level run and its descendants, and return them as they are now. It is empty if the run is gone."""
    roots = repository.select_runs(sql, db, f"WHERE key = ? {db.for_update}", (record.key,))
    return roots + repository.select_runs(sql, db, f"WHERE root = ? ORDER BY key {db.for_update}", (record.key,))


def delete_run_tree(sql: Sql, db: Database, tree: list[RunRecord]) -> None:
    from .search import index

    # A fork keeps its link to what its source was forked from, since it has that run's text too.
    relink_forks = (
        "UPDATE runs SET forked_from = (SELECT s.forked_from FROM runs s WHERE s.key = ?) WHERE forked_from = ?"
    )
    for member in reversed(tree):
        state_cache.discard(member)
        index.remove_run(sql, db, member.key)
        sql(relink_forks, (tree[0].key, member.key))
        for table in RUN_TABLES:
            sql(f"DELETE FROM {table} WHERE run = ?", (member.key,))
        sql("DELETE FROM runs WHERE key = ?", (member.key,))


def clean_up(db: Database) -> None:
    """Erase what remains of deleted runs in the blobs, the search index, the file and the prefix cache."""
    from .search import index

    select_unused_blobs = "SELECT key FROM blobs EXCEPT SELECT blob FROM run_blobs"
    db.write(lambda sql: sql(f"DELETE FROM blobs WHERE key IN ({select_unused_blobs})"))
    index.purge_deleted_entries(db)
    clear_prefix_cache()  # a program may build an agent, and so a system prompt, for each user
    db.reclaim()
