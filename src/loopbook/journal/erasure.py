"""Deleting chosen runs with everything that derives from them, even while a process executes them."""

import time
from collections.abc import Callable
from functools import partial
from itertools import batched

from ..core.events import Cancelled
from ..errors import RunBusy
from . import inbox, maintenance, repository
from .backends.base import Database, Sql
from .memories.erasure import erase_memories_of_runs
from .messages import discard_queued_messages
from .repository import RunRecord

POLL_INTERVAL_SECONDS = 0.05


def list_with_forks(sql: Sql, db: Database, records: list[RunRecord]) -> list[RunRecord]:
    """Return the top-level runs `records`, the forks of them and of their sub-agents, and so on, newest first."""
    records_by_key: dict[int, RunRecord] = {}
    while records:
        records_by_key |= {record.key: record for record in records}
        keys = [record.key for record in records]
        keys += [descendant.key for descendant in repository.select_runs_in(sql, db, "root", keys)]
        forks = repository.select_runs_in(sql, db, "forked_from", keys)
        records = [fork for fork in forks if fork.key not in records_by_key]
    return sorted(records_by_key.values(), key=lambda record: record.key, reverse=True)


def erase_runs(
    db: Database, select: Callable[[Sql], list[RunRecord]], cancelled: Cancelled, timeout: float
) -> list[str]:
    """Delete the runs that `select` returns, with their forks, and return their ids, oldest first.

    A live run is cancelled, and deleted once its process has released it, so that no tool outlives its record.
    A run is deleted only after its forks, so that repeating an interrupted deletion finds all that remain.
    """
    deadline = time.monotonic() + timeout
    deleted_records: list[RunRecord] = []
    while remaining_records := db.read(lambda sql: list_with_forks(sql, db, select(sql))):
        previous_count = len(deleted_records)
        for batch in batched(remaining_records, maintenance.DELETE_BATCH_SIZE, strict=False):
            deleted_records += db.write(partial(_erase_batch, db=db, records=batch, cancelled=cancelled))
        if len(deleted_records) > previous_count:
            continue
        if time.monotonic() >= deadline:
            break
        time.sleep(POLL_INTERVAL_SECONDS)
    maintenance.clean_up(db)
    if remaining_records:
        raise RunBusy(
            f"Run {remaining_records[0].id} was cancelled, but is still live after {timeout:g} seconds. "
            f"Deleted runs: {len(deleted_records):,}. Remaining: {len(remaining_records):,}. Repeat the deletion."
        )
    return [record.id for record in sorted(deleted_records, key=lambda record: record.key)]


def _erase_batch(sql: Sql, db: Database, records: tuple[RunRecord, ...], cancelled: Cancelled) -> list[RunRecord]:
    deleted_records = []
    deleted_ids = []
    for record in records:
        tree = maintenance.lock_run_tree(sql, db, record)
        discard_queued_messages(sql, record.key)  # a cancellation would start the next one
        if any(member.is_held for member in tree):
            if not _has_unread_cancellation(sql, tree):
                inbox.post_cancellation(sql, db, record.id, cancelled)
        elif tree and not repository.select_runs_in(sql, db, "forked_from", [member.key for member in tree]):
            maintenance.delete_run_tree(sql, db, tree)
            deleted_records.append(record)
            deleted_ids += [member.id for member in tree]
    erase_memories_of_runs(sql, db, deleted_ids)
    return deleted_records


def _has_unread_cancellation(sql: Sql, tree: list[RunRecord]) -> bool:
    """`mail_read` advances only when the owner releases the run, so each owner is sent one cancellation."""
    query = "SELECT data FROM inbox JOIN runs ON key = run WHERE run = ? AND seq >= mail_read"
    return all(
        any(isinstance(event, Cancelled) for event in repository.decode_events(sql(query, (member.key,))))
        for member in tree
        if member.is_held
    )
