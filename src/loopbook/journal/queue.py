"""The queue of runs that need a worker.

A row is updated in the transaction of the submission or inbox event that causes the need, so no wake-up is lost.
A submitted run keeps its row. The column `wakes` counts the wake-ups of the run, and `served` those that a worker has
handled. While they differ, `due` is the time at which the run is next dispatched.

The transactions of workers on this table do not wait for the disk: if a crash undoes one, a dispatch is repeated.

The functions that take `sql` run inside a transaction. Code outside this package uses `RunQueue`.
"""

import os
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from .._internal.clock import get_clock
from ..core.events import Ended, Event, Resumed, Sent, Started, Status
from ..core.state import RunState, fold_events
from ..errors import RunBusy, UsageError
from . import leases, repository, timers
from .backends.base import Database, Row, Sql, build_skip_locked_clause, fetch_first, fetch_later, skip_commit_sync
from .event_chunks import EncodedEvent, get_message_chunk_seq, insert_chunks
from .input_checks import require_no_input_check
from .metadata_filter import split_run_filters
from .repository import RunRecord
from .run import Run, load_state

if TYPE_CHECKING:
    from . import Journal

DISPATCH_BATCH_SIZE = 100
# The first condition lets the database use the partial index on unfinished runs.
_MAY_BE_ACTIVE = "status <> 'done' AND status IN ('queued', 'running', 'interrupted') AND parent IS NULL"
_NOT_COPIED = f"run > {repository.LAST_COPIED_KEY}"  # a copied run belongs to the workers of the target journal
_HAS_QUEUED_MESSAGE = (
    "coalesce((SELECT m.is_delivered FROM messages m WHERE m.run = queue.run ORDER BY m.seq DESC LIMIT 1), 1) = 0"
)
_IS_READY = (
    f"NOT {_HAS_QUEUED_MESSAGE} AND (SELECT owner FROM runs WHERE key = queue.run) IS NULL"
    " AND (SELECT count(owner) FROM runs WHERE root = queue.run) = 0"
)


class Dispatch(NamedTuple):
    """A run's need for a worker, from a wake-up until the run ends or waits. A run has at most one at a time."""

    run_key: int
    served_count: int


class DueRun(NamedTuple):
    dispatch: Dispatch
    run_id: str


class EnqueuedRun(NamedTuple):
    record_rows: Sequence[Row]  # one `RunRecord`, to be read after the commit
    started: Started | None = None  # set if the run is new and this is its only event


class AttemptRecord(NamedTuple):
    """The counters of a dispatch and the stored status of its run, at the start of an attempt."""

    wake_count: int
    attempt_number: int
    status: Status
    started_at: float


@dataclass(frozen=True)
class Submission:
    """All that is journaled when a run is queued, so that a worker only has to resume it."""

    run_id: str
    resumed: Resumed
    started: Started | None = None  # creates the run, unless it exists
    sent: Sent | None = None
    check_existing: Callable[[Started], None] | None = None  # raises if the existing run has a different task
    has_unchecked_input: bool = False  # the submitter does not have the agent, so `check_input` has not run


class RunQueue:
    """The queue of one journal. Each method is one transaction."""

    def __init__(self, journal: Journal) -> None:
        self.store = journal.store
        self._db = journal.db

    def submit(self, submission: Submission) -> Run[str] | None:
        """Return the run if it has only its first event, so that the caller need not load it."""
        [record_row], started = self._db.write(lambda sql: enqueue(sql, self._db, submission))
        record = RunRecord(*record_row)
        self.store.notify_submission(record.key)
        if started is None or record.last_seq or record.inbox_count:
            return None
        return Run(self._db, record, fold_events(record.id, [started]))

    def contains(self, run_key: int) -> bool:
        """Return whether the run has ever been submitted."""
        return self._db.read(lambda sql: fetch_first(sql("SELECT 1 FROM queue WHERE run = ?", (run_key,)))) is not None

    def is_due(self, run_key: int) -> bool:
        """Return whether the run has a dispatch that no worker has completed."""
        return self._db.read(lambda sql: is_due(sql, run_key))

    def list_active_run_ids(self, metadata_key: str, value: str) -> list[str]:
        """Return the top-level runs with this metadata entry that are queued, running, or due for another attempt."""

        def read(sql: Sql) -> list[str]:
            [condition], parameters = split_run_filters(sql, {}, {metadata_key: value}, "runs.key")
            records = repository.select_runs(sql, self._db, f"WHERE {_MAY_BE_ACTIVE} AND {condition}", parameters)
            return [record.id for record in records if record.status != "interrupted" or is_due(sql, record.key)]

        return self._db.read(read)

    async def load_journal_id(self) -> str:
        """Return an id that is the same on every machine, however each spells the journal's location."""

        def load(sql: Sql) -> str:
            sql("INSERT INTO facts (name, value) VALUES ('id', ?) ON CONFLICT DO NOTHING", (os.urandom(4).hex(),))
            [(value,)] = sql("SELECT value FROM facts WHERE name = 'id'")
            return str(value)

        journal_id = await self._db.awrite(load)
        await self._db.sync()
        return journal_id

    async def list_due(self, agent_name: str, limit: int) -> list[DueRun]:
        return await self._db.aread(lambda sql: select_due(sql, self._db, agent_name, limit))

    async def find_agents_with_work(self, agent_names: Sequence[str]) -> list[str]:
        """Return the agents that have a due run or an expired timer. It only reads, so idle workers write nothing."""
        now = get_clock().time()

        def has_work(sql: Sql, name: str) -> bool:
            return bool(select_due(sql, self._db, name, limit=1)) or timers.has_expired_timer(sql, name, now)

        return await self._db.aread(lambda sql: [name for name in agent_names if has_work(sql, name)])

    async def take_due(self, agent_name: str, limit: int, visibility_timeout: float) -> list[DueRun]:
        return await self._write_unsynced(lambda sql: take_due(sql, self._db, agent_name, limit, visibility_timeout))

    async def take_due_and_begin(
        self, agent_name: str, limit: int, visibility_timeout: float, excluded: Container[DueRun]
    ) -> dict[DueRun, AttemptRecord | None]:
        """Do `take_due`, and `begin_attempt` if ready for each run that is not `excluded`."""

        def take(sql: Sql) -> dict[DueRun, AttemptRecord | None]:
            due_runs = take_due(sql, self._db, agent_name, limit, visibility_timeout)
            due_runs = [due_run for due_run in due_runs if due_run not in excluded]
            attempts = _begin_attempts(sql, [due_run.dispatch for due_run in due_runs], _IS_READY)
            return {due_run: attempts.get(due_run.dispatch) for due_run in due_runs}

        return await self._write_unsynced(take)

    async def postpone(self, due_runs: Sequence[DueRun], seconds: float) -> None:
        if due_runs:
            await self._write_unsynced(lambda sql: _postpone(sql, self._db, due_runs, seconds))

    async def wake(self, run_key: int) -> None:
        await self._db.awrite(lambda sql: wake(sql, run_key))

    async def has_live_lease(self, run_key: int) -> bool:
        """Include sub-agents, because a dead worker's lease on one can expire later than the lease on its parent."""
        clause = "WHERE key = ? OR root = ?"
        records = await self._db.aread(lambda sql: repository.select_runs(sql, self._db, clause, (run_key, run_key)))
        return any(record.is_held for record in records)

    async def begin_attempt(self, dispatch: Dispatch, *, only_if_ready: bool = False) -> AttemptRecord | None:
        """Count an attempt at `dispatch`, unless it is complete.

        A run is ready if it has no queued message, and neither it nor a sub-agent has an owner, dead or alive.
        """

        def begin(sql: Sql) -> AttemptRecord | None:
            fetch_later(sql, f"SELECT 1 FROM queue WHERE run = ? {self._db.for_update}", (dispatch.run_key,))
            return _begin_attempts(sql, [dispatch], _IS_READY if only_if_ready else "TRUE").get(dispatch)

        return await self._write_unsynced(begin)

    async def complete_if_idle(self, dispatch: Dispatch, attempt: AttemptRecord) -> bool:
        """Like `complete`, in one statement. Do nothing and return False if the run may have more to do."""
        update = (
            "UPDATE queue SET served = wakes, due = NULL WHERE run = ? AND served = ? AND wakes = ?"
            f" AND NOT {_HAS_QUEUED_MESSAGE} RETURNING 1"
        )

        def complete(sql: Sql) -> bool:
            if not fetch_first(sql(update, (*dispatch, attempt.wake_count))):
                return False
            timers.update_timer(sql, dispatch.run_key, after=attempt.started_at)
            return True

        is_complete = await self._write_unsynced(complete)
        self.store.get_feed(dispatch.run_key).notify_change()
        return is_complete

    async def complete(self, dispatch: Dispatch, attempt: AttemptRecord) -> None:
        """End `dispatch`. If a wake-up came too late for `attempt` to handle, the next dispatch is due at once."""
        update = "UPDATE queue SET served = wakes, due = NULL WHERE run = ? AND served = ? RETURNING wakes"
        unhandled = "SELECT 1 FROM runs WHERE (key = ? OR root = ?) AND (mail > mail_read OR status = 'queued')"

        run_key = dispatch.run_key

        def complete(sql: Sql) -> None:
            row = fetch_first(sql(update, dispatch))
            if row is None:
                return
            timers.update_timer(sql, run_key, after=attempt.started_at)  # the attempt has applied earlier expiries
            was_woken = row[0] > attempt.wake_count
            if (was_woken and fetch_first(sql(unhandled, (run_key, run_key)))) or _awaits_delivery(sql, run_key):
                wake_in_order(sql, self._db, run_key)

        await self._write_unsynced(complete)
        self.store.get_feed(run_key).notify_change()

    async def fail_run(self, run_key: int, ended: Ended) -> bool:
        """Append `ended`, or return False if the run is done or deleted. Raises `RunBusy` if it has a live lease."""
        clause = f"WHERE key = ? AND status <> 'done' {self._db.for_update}"

        def fail(sql: Sql) -> bool:
            records = repository.select_runs(sql, self._db, clause, (run_key,))
            if not records:
                return False
            [record] = records
            if record.is_held:
                raise RunBusy(f"Run {record.id} was claimed by another process.")
            # Both get the same time, since `ended` was created first.
            events: list[Event] = [Resumed(at=ended.at), ended]
            repository.append_without_lease(sql, record, load_state(sql, record), events, ended.status)
            return True

        return await self._db.awrite(fail)

    async def _write_unsynced[T](self, work: Callable[[Sql], T]) -> T:
        def write(sql: Sql) -> T:
            skip_commit_sync(sql)
            return work(sql)

        return await self._db.awrite(write)


def enqueue(sql: Sql, db: Database, submission: Submission) -> EnqueuedRun:
    """Journal `submission` and make its run due, unless it is a duplicate."""
    run_id = submission.run_id
    is_unchecked = submission.has_unchecked_input
    started = submission.started and replace(submission.started, is_unchecked=is_unchecked)
    sent = submission.sent and replace(submission.sent, is_unchecked=is_unchecked)
    resumed = submission.resumed
    changes_limits = bool(resumed.limits or resumed.limit_changes)
    if started and is_unchecked:
        require_no_input_check(sql, started.agent)
    is_new = started and repository.create_run(sql, db, run_id, started, "queued")
    if is_new and not changes_limits:
        insert = f"INSERT INTO queue (run, agent, wakes, due) SELECT key, agent, 1, {db.now} FROM runs WHERE id = ?"
        sql(insert, (run_id,))
        return EnqueuedRun(fetch_later(sql, repository.build_runs_query(db, "WHERE id = ?"), (run_id,)), started)
    record = repository.require_run(sql, db, run_id, lock=True)
    if sent and is_unchecked:
        require_no_input_check(sql, record.agent)
    state = load_state(sql, record)
    if record.parent:
        raise UsageError(f"Run {run_id} belongs to a sub-agent. Pass its parent run, {state.started.parent}.")
    if not is_new and submission.check_existing:
        submission.check_existing(state.started)
    if _is_duplicate(submission, record, state):
        return EnqueuedRun([record])
    if sent and record.has_waiting_message:
        if changes_limits:
            raise RunBusy(f"Run {run_id} has submitted messages that come first, so its limits cannot change yet.")
        store_message(sql, record.key, sent, digest=None, is_delivered=False)
        return EnqueuedRun([record])
    if record.owner and record.is_held:
        raise RunBusy(f"Run {run_id} is being executed by {leases.describe_owner(record.owner)}.")
    if resumed.revive or changes_limits or record.status not in ("queued", "waiting"):
        repository.append_without_lease(sql, record, state, [resumed, sent] if sent else [resumed], "queued")
    add_run(sql, record)
    wake_in_order(sql, db, record.key)
    return EnqueuedRun([record])


def store_message(sql: Sql, run_key: int, sent: Sent, digest: str | None, *, is_delivered: bool) -> None:
    """Add a message behind those of the locked run."""
    encoded = EncodedEvent(b"") if is_delivered else repository.encode_event_row(sent)
    sql(
        "INSERT INTO messages (run, seq, idempotency_key, digest, data, is_delivered, interrupts)"
        " VALUES (?, (SELECT coalesce(max(seq), -1) + 1 FROM messages WHERE run = ?), ?, ?, ?, ?, ?)",
        (run_key, run_key, sent.key, digest, encoded.data.decode(), int(is_delivered), int(sent.interrupts)),
    )
    if encoded.read_chunks:
        [(seq,)] = sql("SELECT max(seq) FROM messages WHERE run = ?", (run_key,))
        insert_chunks(sql, run_key, get_message_chunk_seq(seq), encoded.read_chunks())


def add_run(sql: Sql, record: RunRecord) -> bool:
    """Mark a run as submitted. Return False if it already was."""
    insert = "INSERT INTO queue (run, agent) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING run"
    return fetch_first(sql(insert, (record.key, record.agent))) is not None


def is_due(sql: Sql, run_key: int) -> bool:
    query = f"SELECT status FROM queue JOIN runs ON key = run WHERE run = ? AND due IS NOT NULL AND {_NOT_COPIED}"
    row = fetch_first(sql(query, (run_key,)))
    return row is not None and (row[0] != "done" or has_queued_messages(sql, run_key))


def has_queued_messages(sql: Sql, run_key: int) -> bool:
    """Messages are delivered in order, so only the latest is checked."""
    query = f"SELECT is_delivered FROM messages WHERE run = ? AND {_NOT_COPIED} ORDER BY seq DESC LIMIT 1"
    row = fetch_first(sql(query, (run_key,)))
    return row is not None and not row[0]


def _awaits_delivery(sql: Sql, run_key: int) -> bool:
    """Whether a message is queued, other than behind a wait, whose end wakes the run."""
    query = "SELECT 1 FROM runs WHERE key = ? AND (status <> 'waiting' OR owner IS NOT NULL)"
    return has_queued_messages(sql, run_key) and fetch_first(sql(query, (run_key,))) is not None


def _is_duplicate(submission: Submission, record: RunRecord, state: RunState) -> bool:
    if submission.sent:
        return submission.sent.key in state.conversation.delivered_keys
    if submission.started and (record.status == "cancelled" or record.is_held):
        return True
    return record.status == "done"


def wake(sql: Sql, run_key: int) -> None:
    """Make a submitted run due now, and reset its attempt count. It has no effect on other runs."""
    sql("UPDATE queue SET wakes = wakes + 1, tries = 0, due = 0 WHERE run = ?", (run_key,))


def wake_in_order(sql: Sql, db: Database, run_key: int) -> None:
    """Like `wake`, but behind the runs that are already due, so that a busy conversation cannot starve the others."""
    due = f"CASE WHEN due <= {db.now} THEN due ELSE {db.now} END"
    sql(f"UPDATE queue SET wakes = wakes + 1, tries = 0, due = {due} WHERE run = ?", (run_key,))


def select_due(sql: Sql, db: Database, agent_name: str, limit: int, lock_clause: str = "") -> list[DueRun]:
    """Return the runs of `agent_name` that are due, oldest first."""
    rows = sql(
        "SELECT run, served, (SELECT id FROM runs WHERE key = run) FROM queue"
        # Without the subquery, the clock could not bound the index scan.
        f" WHERE agent = ? AND due <= (SELECT {db.now}) AND {_NOT_COPIED}"
        f" ORDER BY due, run LIMIT {limit} {lock_clause}",
        (agent_name,),
    )
    return [DueRun(Dispatch(run_key, served_count), run_id) for run_key, served_count, run_id in rows]


def take_due(sql: Sql, db: Database, agent_name: str, limit: int, visibility_timeout: float) -> list[DueRun]:
    """Return the runs that are due, and hide them from other workers for `visibility_timeout` seconds."""
    timers.fire_timers(sql, agent_name, get_clock().time())
    due_runs = select_due(sql, db, agent_name, limit, build_skip_locked_clause(db))
    _postpone(sql, db, due_runs, visibility_timeout)
    return due_runs


def _match_dispatches(dispatches: Sequence[Dispatch]) -> Iterator[tuple[str, list[int]]]:
    """Yield a condition and its parameters for each batch of `dispatches`."""
    for batch in batched(dispatches, DISPATCH_BATCH_SIZE, strict=False):
        yield " OR ".join("(run = ? AND served = ?)" for _ in batch), list(chain.from_iterable(batch))


def _postpone(sql: Sql, db: Database, due_runs: Sequence[DueRun], seconds: float) -> None:
    for matches, parameters in _match_dispatches([due_run.dispatch for due_run in due_runs]):
        sql(f"UPDATE queue SET due = {db.now} + ? WHERE {matches}", (seconds, *parameters))


def _begin_attempts(sql: Sql, dispatches: Sequence[Dispatch], condition: str) -> dict[Dispatch, AttemptRecord]:
    """Count an attempt at each incomplete dispatch that meets `condition`.

    Their rows must already be locked, so that each status reflects every wake-up that was counted.
    """
    attempts = {}
    for matches, parameters in _match_dispatches(dispatches):
        update = (
            f"UPDATE queue SET tries = tries + 1 WHERE ({matches}) AND {_NOT_COPIED} AND {condition}"
            " RETURNING run, served, wakes, tries, (SELECT status FROM runs WHERE key = run)"
        )
        for run_key, served_count, wake_count, attempt_number, status in sql(update, parameters):
            attempt = AttemptRecord(wake_count, attempt_number, status, get_clock().time())
            attempts[Dispatch(run_key, served_count)] = attempt
    return attempts
