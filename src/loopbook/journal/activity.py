"""The queries with which the command line and the web page follow and export a journal."""

from hashlib import sha256
from typing import Any

from .._internal.clock import get_clock
from ..core.events import Event
from . import Journal, repository, request_recipes
from .backends.base import Sql
from .evals import build_non_trial_condition, read_change_counters
from .metadata_filter import split_run_filters
from .pending_listing import RUNNING_CLAUSE
from .run import Run

# On PostgreSQL a lower key can commit after a higher one, so max(key) alone would miss some new events.
_SELECT_CHANGE_COUNTERS = """
    SELECT max(key), count(*), (SELECT count(*) FROM runs), (SELECT count(*) FROM inbox)
    FROM events WHERE key > (SELECT max(key) - 2000 FROM events)
"""
_SELECT_AGENT_NAMES = "SELECT DISTINCT agent FROM runs ORDER BY 1 LIMIT 1000"
# A waiting run is stalled if its tree has an unread decision or an expired item. Each parameter is the current time.
_STALLED_CLAUSE = """
    WHERE key IN (
        SELECT key FROM runs WHERE status <> 'done' AND status IN ('running', 'interrupted', 'failed', 'stopped')
        UNION ALL
        SELECT coalesce(root, key) FROM runs WHERE status <> 'done' AND status = 'waiting' AND mail > mail_read
        UNION ALL
        SELECT coalesce(r.root, r.key) FROM pending p CROSS JOIN runs r WHERE r.key = p.run AND p.expires <= ?
    )
    AND parent IS NULL AND status NOT IN ('done', 'cancelled', 'queued')
    AND NOT EXISTS (SELECT 1 FROM pending p WHERE p.run = runs.key AND (p.expires IS NULL OR p.expires > ?))
    AND NOT EXISTS (
        SELECT 1 FROM runs r CROSS JOIN pending p
        WHERE r.root = runs.key AND p.run = r.key AND r.status <> 'done' AND (p.expires IS NULL OR p.expires > ?)
    )
"""


def list_agent_names(journal: Journal) -> list[str]:
    """Return the first 1,000 agent names, in alphabetical order."""
    return journal.db.read(lambda sql: [name for (name,) in sql(_SELECT_AGENT_NAMES)])


def list_stalled_candidates(
    journal: Journal, metadata: dict[str, str], includes_trials: bool, before_key: int | None, limit: int
) -> list[repository.RunRecord]:
    """Return the unfinished top-level runs that have no row in `pending`, newest first. Some may be live."""
    db = journal.db
    now = get_clock().time()

    def read(sql: Sql) -> list[repository.RunRecord]:
        conditions, parameters = split_run_filters(sql, {"key < ?": before_key}, metadata, "runs.key")
        if not includes_trials:
            conditions.append(build_non_trial_condition(sql, db, "runs"))
        clause = f"{' AND '.join([_STALLED_CLAUSE, *conditions])} ORDER BY key DESC LIMIT {limit}"
        return repository.select_runs(sql, db, clause, [now, now, now, *parameters])

    return db.read(read)


def compute_journal_revision(journal: Journal) -> str:
    """Return a hash that changes when a run, an event or a score is added, or the process of a run or an eval dies."""

    def read_state(sql: Sql) -> list[object]:
        records = repository.select_runs(sql, journal.db, RUNNING_CLAUSE)
        statuses = sorted((record.key, record.status) for record in records)
        return [*sql(_SELECT_CHANGE_COUNTERS), *statuses, *read_change_counters(sql, journal.db)]

    return sha256(repr(journal.db.read(read_state)).encode()).hexdigest()[:16]


def load_position(journal: Journal, run_id: str) -> tuple[int, int]:
    """Return the `seq` of a run's latest stored event, and the number of its requests."""

    def read(sql: Sql) -> tuple[int, int]:
        record = repository.require_run(sql, journal.db, run_id)
        [(request_count,)] = sql("SELECT count(*) FROM events WHERE run = ? AND kind = 'requested'", (record.key,))
        return record.last_seq, request_count

    return journal.db.read(read)


def load_stored_events(run: Run[Any], start_seq: int) -> list[Event]:
    """Return the events from `start_seq` on. Unlike `run.events`, this excludes unread inbox events."""
    return run._db.read(lambda sql: repository.load_events(sql, run.key, start_seq))


def load_request_deltas(run: Run[Any]) -> list[tuple[int, int, bytes]]:
    """Return each request as (number of its base request, length of the shared prefix, appended bytes)."""
    return run._db.read(lambda sql: list(request_recipes.load_recipes(sql, run.key)))


def load_responses(run: Run[Any]) -> dict[int, bytes]:
    """Return the body of each response, by the seq of its event."""
    query = "SELECT seq, raw FROM events WHERE run = ? AND kind IN ('replied', 'request_failed')"
    rows = run._db.read(lambda sql: list(sql(query, (run.key,))))
    return {seq: request_recipes.decompress(raw) if raw else b"" for seq, raw in rows}
