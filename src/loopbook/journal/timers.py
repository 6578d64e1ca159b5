"""The column `queue.timer`: when the first pending item of a submitted run, or of its sub-agents, expires.

A timer only wakes its run, and the resume applies the expiry. Each function runs inside a transaction.
"""

from .backends.base import Sql, fetch_first

# A timer does not fire during a dispatch, whose completion sets it again.
_IS_EXPIRED = "timer <= ? AND due IS NULL AND agent = ?"


def update_timer(sql: Sql, run_key: int, after: float = 0.0) -> None:
    """Set the timer of a top-level run to its first expiry later than `after`, or clear it if the run does not wait."""
    sql(
        "UPDATE queue SET timer = ("
        " SELECT min(expires) FROM pending"
        " WHERE run IN (SELECT key FROM runs WHERE key = ? OR root = ?) AND expires > ?"
        " AND EXISTS (SELECT 1 FROM runs WHERE key = ? AND status = 'waiting')"
        ") WHERE run = ?",
        (run_key, run_key, after, run_key, run_key),
    )


def has_expired_timer(sql: Sql, agent_name: str, now: float) -> bool:
    return fetch_first(sql(f"SELECT 1 FROM queue WHERE {_IS_EXPIRED} LIMIT 1", (now, agent_name))) is not None


def fire_timers(sql: Sql, agent_name: str, now: float) -> None:
    """Make each run of `agent_name` due whose timer has expired."""
    sql(f"UPDATE queue SET timer = NULL, wakes = wakes + 1, tries = 0, due = 0 WHERE {_IS_EXPIRED}", (now, agent_name))
