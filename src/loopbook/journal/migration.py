"""Upgrades a journal from format 1 to format 2. Each function runs inside the transaction that sets the version."""

from contextlib import suppress

from ..core.events import Forked
from ..core.state import fold_events
from ..errors import JournalError
from . import call_results, pending_index, repository
from .backends.base import Sql
from .run_totals import TREE_COST, UNKNOWN_COST


def backfill_pending_items(sql: Sql, *, should_index_calls: bool = True) -> None:
    """Index what the unfinished runs wait for. `should_index_calls` also stores the keys of their calls in flight."""
    for run_key, run_id in list(sql("SELECT key, id FROM runs WHERE status <> 'done'")):
        try:
            state = repository.fold_run(sql, run_key, run_id)
        except JournalError:  # a damaged run must not make the other runs unreadable
            continue
        pending_index.update_run(sql, run_key, state)
        in_flight_paths = {call.path for call in state.calls.open if call.is_in_flight and should_index_calls}
        for event in state.events:
            if event.kind == "call_started" and (event.step, event.position) in in_flight_paths:
                call_key = repository.compute_call_key(state, event)
                sql("UPDATE events SET call_key = ? WHERE run = ? AND seq = ?", (call_key, run_key, event.seq))


def backfill_call_results(sql: Sql) -> None:
    query = (
        "SELECT key, id FROM runs WHERE mail > 0 OR key IN (SELECT run FROM events"
        " WHERE kind IN ('decided', 'cancelled', 'nudged') OR kind = 'replied' AND data LIKE ?)"
    )
    for run_key, run_id in list(sql(query, ('%"cut_off"%',))):
        with suppress(JournalError):  # as above
            state = fold_events(run_id, repository.load_events(sql, run_key))
            changes = call_results.collect_changes(state, state.calls.all, 0)
            call_results.store_changes(sql, run_key, changes, uses_chunks=False)
            read_count = state.lifecycle.inbox_read_count
            for inbox_seq, event in enumerate(repository.load_inbox_events(sql, run_key, read_count), read_count):
                call_results.store_inbox_results(sql, run_key, state, event, inbox_seq, uses_chunks=False)


def backfill_totals(sql: Sql) -> None:
    """Store the totals of each run whose last event is its ending, unless it has a request without an outcome."""
    sql(
        "UPDATE runs SET duration = updated - started, cost = ("
        " SELECT CASE WHEN count(*) = count(q.cost) THEN coalesce(sum(q.cost), 0) ELSE ? END"
        " FROM requests q WHERE q.run = runs.key AND NOT q.inherited)"
        " WHERE status NOT IN ('running', 'queued', 'cancelled') AND 0 = ("
        " SELECT sum(CASE WHEN kind = 'requested' THEN 1 WHEN kind IN ('replied', 'request_failed') THEN -1 ELSE 0 END)"
        " FROM events WHERE run = runs.key)",
        (UNKNOWN_COST,),
    )
    query = "SELECT key, cost FROM runs WHERE cost IS NOT NULL AND key IN (SELECT parent FROM runs) ORDER BY key DESC"
    for run_key, own_cost in list(sql(query)):  # each run after its sub-agents
        sql(f"UPDATE runs SET cost = {TREE_COST} WHERE key = ?", (own_cost, run_key))


def backfill_fork_sources(sql: Sql) -> None:
    query = "SELECT r.key, data FROM runs r JOIN events ON run = r.key AND seq = inherited WHERE inherited > 0"
    update = "UPDATE runs SET forked_from = (SELECT s.key FROM runs s WHERE s.id = ? AND s.key < ?) WHERE key = ?"
    for run_key, data in list(sql(query)):
        with suppress(JournalError):  # as above
            event = repository.decode_event(data)
            if isinstance(event, Forked):
                sql(update, (event.source, run_key, run_key))
