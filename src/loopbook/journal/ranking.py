"""Orders runs by start time, duration or cost."""

from itertools import batched
from typing import Literal

from . import repository
from .backends.base import Database, Sql
from .metadata_filter import split_run_filters
from .repository import RunFilter, RunRecord
from .run import Run, build_snapshots
from .run_totals import UNKNOWN_COST
from .unanswered import find_unanswered_requests

SortColumn = Literal["started", "duration", "cost"]


def list_sorted_runs(
    db: Database, run_filter: RunFilter, column: SortColumn, is_ascending: bool, limit: int
) -> list[Run[str]]:
    """Return the first `limit` runs. Ties are in the same order by age, and unknown costs are last, newest first."""

    def read(sql: Sql) -> list[RunRecord]:
        if column == "started":
            return repository.list_runs(sql, db, run_filter, limit, is_oldest_first=is_ascending)
        if db.is_shared or db.has_table(sql, "runs_by_cost"):
            values = _load_leading_values(sql, run_filter, column, is_ascending, limit)
            values |= _compute_values(sql, db, _list_runs_without_totals(sql, db, run_filter), column)
        else:  # a read-only file of format 1
            values = _compute_values(sql, db, repository.list_runs(sql, db, run_filter, None), column)
        sign = 1 if is_ascending else -1
        known_keys = [key for key, value in values.items() if value != UNKNOWN_COST]
        known_keys.sort(key=lambda key: (sign * values[key], sign * key))
        keys = [*known_keys, *sorted(values.keys() - known_keys, reverse=True)][:limit]
        records = {record.key: record for record in repository.select_runs_in(sql, db, "key", keys)}
        return [records[key] for key in keys]

    return db.read(lambda sql: build_snapshots(sql, db, read(sql)))


def _load_leading_values(
    sql: Sql, run_filter: RunFilter, column: SortColumn, is_ascending: bool, limit: int
) -> dict[int, float]:
    """Return the values of the first runs that have stored totals, by run key."""
    conditions, parameters = repository.build_filter_conditions(sql, run_filter._replace(metadata=None))
    entry_conditions, entry_parameters = split_run_filters(sql, {}, run_filter.metadata, "runs.key", is_sorted=True)

    def select_values(operator: str, order: str) -> dict[int, float]:
        where = " AND ".join([f"{column} {operator} ?", *conditions, *entry_conditions])
        query = f"SELECT key, {column} FROM runs WHERE {where} ORDER BY {column} {order}, key {order} LIMIT {limit}"
        return dict(sql(query, (UNKNOWN_COST, *parameters, *entry_parameters)))

    values = select_values("<", "ASC" if is_ascending else "DESC")
    return values if len(values) == limit else values | select_values("=", "DESC")


def _list_runs_without_totals(sql: Sql, db: Database, run_filter: RunFilter) -> list[RunRecord]:
    conditions, parameters = repository.build_filter_conditions(sql, run_filter)
    candidates = repository.select_runs(sql, db, f"WHERE {' AND '.join(['cost IS NULL', *conditions])}", parameters)
    return [record for record in candidates if run_filter.status in (None, record.status)]


def _compute_values(sql: Sql, db: Database, records: list[RunRecord], column: SortColumn) -> dict[int, float]:
    """Return the value of each run from its events, by run key."""
    if column == "duration":
        return {record.key: _read_last_event_time(sql, record) - record.started for record in records}
    costs = _compute_tree_costs(sql, db, records)
    return {record.key: costs[record.key] for record in records}


def _read_last_event_time(sql: Sql, record: RunRecord) -> float:
    query = "SELECT data FROM events WHERE run = ? AND seq = ?"
    [event] = repository.decode_events(sql(query, (record.key, record.last_seq)))
    return event.at


def _compute_tree_costs(sql: Sql, db: Database, records: list[RunRecord]) -> dict[int, float]:
    """Return the cost of each run with its sub-agents, by run key."""
    descendants = repository.select_runs_in(sql, db, "root", {record.root or record.key for record in records})
    parent_keys = {record.key: record.parent for record in (*records, *descendants)}
    costs = dict.fromkeys(parent_keys, 0.0)

    def add_cost(key: int | None, cost: float) -> None:
        while key in costs:  # the run, and then each of its ancestors
            costs[key] += cost
            key = parent_keys[key]

    for batch in batched(parent_keys, 1_000, strict=False):
        key_list = ", ".join(map(str, batch))
        query = (
            "SELECT run, sum(cost), count(*) - count(cost) FROM requests"
            f" WHERE run IN ({key_list}) AND NOT inherited GROUP BY run"
        )
        for key, cost, unpriced_count in list(sql(query)):
            add_cost(key, UNKNOWN_COST if unpriced_count else cost)
        for unanswered in find_unanswered_requests(sql, db, [f"r.key IN ({key_list})"]):
            if not unanswered.ledger.is_priced:
                add_cost(unanswered.record.key, UNKNOWN_COST)
    return costs
