"""Copying a whole journal file to PostgreSQL in one transaction. Keys stay, because request recipes hold them."""

from hashlib import sha256

from msgspec import Struct

from ..core.events import Requested
from ..errors import JournalError, RunBusy, UsageError
from . import evals, repository, request_recipes
from .backends.base import Database, Sql, fetch_first
from .backends.postgres_session import DISABLE_IDLE_TIMEOUT, copy_rows
from .maintenance import RUN_TABLES
from .memories import schema as memory_schema
from .memories import word_index

# Not `facts`, which identifies one journal, nor the search indexes, which are derived.
_CORE_TABLES = ("runs", "blobs", *RUN_TABLES, "memory_metadata", "schedules")
_SELECT_IDENTITY_COLUMNS = """
SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'loopbook' AND is_identity = 'YES'
"""
_MARK_ROWS = "facts WHERE name IN ('copied_to', 'copied_through')"


class CopyReport(Struct):
    """The result of `Journal.copy_from`.

    Attributes:
        rows: The number of copied rows, by table.
        verified: The number of requests that were rebuilt in the target and matched their recorded hash.
        damaged: The ids of runs that were already damaged in the source. They are copied unchanged.
    """

    rows: dict[str, int]
    verified: int
    damaged: list[str]


def copy_journal(source: Database, target: Database) -> CopyReport:
    """Copy `source` into `target`. The source is marked first, so that no crash lets both journals continue a run."""
    may_have_committed = False

    def copy(source_sql: Sql, target_sql: Sql) -> CopyReport:
        nonlocal may_have_committed
        target_sql(DISABLE_IDLE_TIMEOUT)
        if fetch_first(source_sql(f"SELECT 1 FROM runs WHERE key > {repository.LAST_COPIED_KEY} LIMIT 1")):
            raise RunBusy("A run started during the copy. Copy the journal when nothing is running on it.")
        row_counts = _copy_tables(source_sql, source, target_sql, target)
        report = _verify_requests(source_sql, target_sql, row_counts)
        may_have_committed = True
        return report

    previous_mark = source.write(lambda sql: _mark_copied(sql, source, target.location))
    try:
        return source.read(lambda source_sql: target.write(lambda target_sql: copy(source_sql, target_sql)))
    except BaseException:
        if not may_have_committed:
            source.write(lambda sql: _store_mark(sql, previous_mark))
        raise


def _copy_tables(source_sql: Sql, source: Database, target_sql: Sql, target: Database) -> dict[str, int]:
    """Return the number of copied rows, by table."""
    tables = list(_CORE_TABLES)
    if source.has_table(source_sql, "evals"):
        evals.create_tables(target_sql, target)
        tables += ["evals", "eval_trials"]
    has_memories = memory_schema.has_tables(source_sql, source)
    if has_memories:
        memory_schema.create_tables(target_sql, target)
        tables += ["memory_scopes", "memories"]

    target_sql(f"LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE")
    for table in tables:
        if fetch_first(target_sql(f"SELECT 1 FROM {table} LIMIT 1")):
            raise UsageError(f"The journal {target.location} already holds {table}. Copy into an empty one.")
    row_counts = {table: copy_rows(target_sql, table, source_sql(f"SELECT * FROM {table}")) for table in tables}

    target_sql("UPDATE runs SET owner = NULL WHERE owner IS NOT NULL")
    target_sql("UPDATE queue SET due = 0 WHERE due > 0")  # Temporal has these only under the source's journal id
    for table, column in target_sql(_SELECT_IDENTITY_COLUMNS):
        target_sql(f"SELECT setval(pg_get_serial_sequence(?, ?), max({column})) FROM {table}", (table, column))
    if has_memories:
        word_index.add_all_memories(target_sql, target)
    target_sql(f"ANALYZE {', '.join(tables)}")
    return row_counts


def _mark_copied(sql: Sql, source: Database, target_location: str) -> dict[str, str]:
    """Make the source refuse to continue its current runs, and return the previous mark."""
    for record in repository.select_runs(sql, source, "WHERE owner IS NOT NULL"):
        if record.is_held:
            raise RunBusy(f"Run {record.id} is live. Copy the journal when nothing is running on it.")
    previous_mark = {name: str(value) for name, value in sql(f"SELECT name, value FROM {_MARK_ROWS}")}
    if previous_mark.get("copied_to", target_location) != target_location:
        raise UsageError(
            f"The journal {source.location} was already copied to {previous_mark['copied_to']}. "
            "A second copy would repeat the writes of its runs."
        )
    sql("UPDATE runs SET fence = fence + 1 WHERE owner IS NOT NULL")  # an owner whose lease expired may still wake
    [(last_key,)] = sql("SELECT coalesce(max(key), 0) FROM runs")
    _store_mark(sql, {"copied_to": target_location, "copied_through": str(last_key)})
    return previous_mark


def _store_mark(sql: Sql, mark: dict[str, str]) -> None:
    sql(f"DELETE FROM {_MARK_ROWS}")
    for name, value in mark.items():
        sql("INSERT INTO facts (name, value) VALUES (?, ?)", (name, value))


def _verify_requests(source_sql: Sql, target_sql: Sql, row_counts: dict[str, int]) -> CopyReport:
    report = CopyReport(row_counts, verified=0, damaged=[])
    for run_key, run_id in source_sql("SELECT key, id FROM runs ORDER BY key"):
        request_count = _count_intact_requests(target_sql, run_key)
        if request_count is not None:
            report.verified += request_count
        elif _count_intact_requests(source_sql, run_key) is None:
            report.damaged.append(run_id)
        else:
            raise JournalError(
                f"A request of run {run_id} does not match its hash in the target, so nothing was copied."
            )
    return report


def _count_intact_requests(sql: Sql, run_key: int) -> int | None:
    """Return the number of requests of a run, or None if any does not match its hash."""
    try:
        requests = [event for event in repository.load_events(sql, run_key) if isinstance(event, Requested)]
        recipes = list(request_recipes.load_recipes(sql, run_key))
    except JournalError, ValueError:  # ValueError: a recipe refers to a missing row
        return None
    last_dependent = {base: number for number, (base, _, _) in enumerate(recipes, 1)}
    bodies: dict[int, bytes] = {}  # only those that a later request uses as its base
    for number, (request, (base, prefix_length, suffix)) in enumerate(zip(requests, recipes, strict=True), 1):
        bodies[number] = bodies.get(base, b"")[:prefix_length] + suffix
        if sha256(bodies[number]).hexdigest() != request.sha256:
            return None
        bodies = {earlier: body for earlier, body in bodies.items() if last_dependent.get(earlier, 0) > number}
    return len(requests)
