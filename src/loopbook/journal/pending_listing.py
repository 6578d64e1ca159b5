"""Lists the pending items of all runs, from the table `pending` and from the runs whose process died."""

from typing import NamedTuple

from .._internal.clock import get_clock
from ..core.events import PendingKind
from . import repository
from .backends.base import Database, Sql
from .evals import build_non_trial_condition
from .metadata_filter import split_run_filters
from .repository import RunRecord
from .run import Pending, Run
from .state_cache import state_cache

BATCH_ROW_COUNT = 200
# The first condition lets the database use the partial index on unfinished runs.
RUNNING_CLAUSE = "WHERE status <> 'done' AND status = 'running'"


class PendingQuery(NamedTuple):
    agent: str | None
    kind: PendingKind | None
    metadata: dict[str, str]
    after: tuple[float, str]  # the `since` and the id of the last item of the previous page
    includes_trials: bool = True  # of evals


def list_pending_items(db: Database, query: PendingQuery, limit: int | None) -> list[Pending]:
    """Return the items that can be decided now, oldest first. It loads only the runs that have such items."""
    items_by_run_key: dict[int, dict[str, Pending]] = {}

    def load_items(record: RunRecord) -> dict[str, Pending]:
        if record.key not in items_by_run_key:
            items_by_run_key[record.key] = _load_run_items(db, record, query)
        return items_by_run_key[record.key]

    items: dict[str, Pending] = {}
    cursor = query.after
    while limit is None or len(items) < limit:
        row_count = BATCH_ROW_COUNT if limit is None else min(BATCH_ROW_COUNT, limit - len(items))
        rows = _read_index(db, query, cursor, row_count)
        for record, _, pending_id in rows:
            if item := load_items(record).get(pending_id):
                items[pending_id] = item
        if len(rows) < row_count:
            break
        cursor = rows[-1][1:]
    if query.kind in (None, "in_doubt"):
        for record in db.read(lambda sql: _list_dead_runs(sql, db, query)):
            items |= load_items(record)
    return sorted(items.values(), key=lambda item: (item.since, item.id))[:limit]


def count_pending_items(db: Database, query: PendingQuery, limit: int) -> int:
    """Count the items, up to `limit`. It loads only dead runs, so it may count an item that a live run just closed."""

    def read(sql: Sql) -> tuple[set[str], list[RunRecord]]:
        conditions, parameters = _build_conditions(sql, db, query)
        rows = sql(f"SELECT p.id FROM pending p CROSS JOIN runs r WHERE {conditions} LIMIT {limit}", parameters)
        return {pending_id for (pending_id,) in rows}, _list_dead_runs(sql, db, query)

    pending_ids, dead_runs = db.read(read)
    for record in dead_runs:
        pending_ids.update(_load_run_items(db, record, query))
    return min(len(pending_ids), limit)


def _list_dead_runs(sql: Sql, db: Database, query: PendingQuery) -> list[RunRecord]:
    """Return the runs whose process died without storing an ending."""
    conditions, parameters = split_run_filters(sql, {"agent = ?": query.agent}, query.metadata, "runs.key")
    if not query.includes_trials:
        conditions.append(build_non_trial_condition(sql, db, "runs"))
    clause = " AND ".join([RUNNING_CLAUSE, *conditions])
    return [record for record in repository.select_runs(sql, db, clause, parameters) if not record.is_held]


def _build_conditions(sql: Sql, db: Database, query: PendingQuery) -> tuple[str, list[object]]:
    """Return the conditions on the tables `pending p` and `runs r`, and their parameters."""
    filters = {"agent = ?": query.agent, "kind = ?": query.kind, "(expires IS NULL OR expires > ?)": get_clock().time()}
    conditions, parameters = split_run_filters(sql, filters, query.metadata, "p.run")
    if not query.includes_trials:
        conditions.append(build_non_trial_condition(sql, db, "r"))
    return " AND ".join(["r.key = p.run AND status <> 'done'", *conditions]), parameters


def _read_index(
    db: Database, query: PendingQuery, cursor: tuple[float, str], row_count: int
) -> list[tuple[RunRecord, float, str]]:
    """Return the run, the `since` and the id of the rows after `cursor`."""

    def read(sql: Sql) -> list[tuple[RunRecord, float, str]]:
        conditions, parameters = _build_conditions(sql, db, query)
        statement = (
            "SELECT p.run, since, p.id FROM pending p CROSS JOIN runs r"
            f" WHERE (since, p.id) > (?, ?) AND {conditions} ORDER BY since, p.id LIMIT {row_count}"
        )
        rows = list(sql(statement, (*cursor, *parameters)))
        records = repository.select_runs_in(sql, db, "key", {run_key for run_key, _, _ in rows})
        records_by_key = {record.key: record for record in records}
        return [(records_by_key[run_key], since, pending_id) for run_key, since, pending_id in rows]

    return db.read(read)


def _load_run_items(db: Database, record: RunRecord, query: PendingQuery) -> dict[str, Pending]:
    state = db.read(lambda sql: repository.apply_inbox(sql, record.key, state_cache.load_state(sql, record)))
    run: Run[str] = Run(db, record, state)  # a run that was deleted meanwhile has no events, and so no items
    now = get_clock().time()
    return {
        item.id: item
        for item in run.list_own_items()
        if query.kind in (None, item.kind)
        and (item.since, item.id) > query.after
        and (item.expires_at is None or item.expires_at > now)
    }
