"""The messages that are submitted to a conversation, each waiting for a turn of its own.

A message is marked as delivered in the transaction that appends its `sent` event, so it is delivered exactly once.
Its row then keeps only the idempotency key and a digest. A transaction that changes rows holds the lock on the run.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal

import msgspec
from msgspec.structs import replace

from ..core.events import Cancelled, Event, Resumed, Sent, Started
from ..errors import RunBusy, UsageError
from . import inbox, queue, repository
from .backends.base import Database, Sql, fetch_first
from .event_chunks import CHUNK_LENGTH, get_message_chunk_seq
from .input_checks import require_no_input_check
from .repository import RunRecord
from .run import Run, load_state
from .store import Store

type IfBusy = Literal["queue", "interrupt", "reject"]

_END_OF_TURN_STATUSES = ("done", "stopped", "failed", "cancelled")


@dataclass(frozen=True)
class MessageSubmission:
    run_id: str
    agent_name: str
    sent: Sent
    metadata: dict[str, str]
    reject_if_busy: bool
    digest: str  # of the content before `check_input`


class MessageQueue:
    """The submitted messages of one journal."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._db = store.db

    async def preview(self, submission: MessageSubmission) -> tuple[Run[str] | None, bool]:
        """Return the run, if it exists, and whether the message is a duplicate. Raises if the run refuses it."""

        def read(sql: Sql) -> tuple[Run[str] | None, bool]:
            record = repository.find_run(sql, self._db, submission.run_id)
            if record is None:
                return None, False
            _check_recipient(sql, record, submission)
            return Run(self._db, record, load_state(sql, record)), _is_duplicate(sql, record, submission)

        return await self._db.aread(read)

    async def submit(self, submission: MessageSubmission) -> None:
        """Store the message unless it is a duplicate, and return when it is durable."""
        run_key = await self._db.awrite(lambda sql: _add_message(sql, self._db, submission))
        self._store.notify_submission(run_key)
        await self._db.sync()

    async def has_interrupting_message(self, run_key: int) -> bool:
        return await self._db.aread(lambda sql: _find_last_interrupting_seq(sql, run_key)) is not None

    async def deliver(self, run_key: int) -> None:
        """Start the next turn of a run, if a message is queued and the run is ready for it."""

        def deliver(sql: Sql) -> None:
            for record in repository.select_runs(sql, self._db, f"WHERE key = ? {self._db.for_update}", (run_key,)):
                _deliver_messages(sql, self._db, record)

        if await self._db.aread(lambda sql: queue.has_queued_messages(sql, run_key)):
            await self._db.awrite(deliver)


def load_run(db: Database, run_id: str) -> Run[str]:
    """Return a snapshot of a run. Between two turns it is "queued", so that the earlier answer is not its output."""

    def read(sql: Sql) -> Run[str]:
        record = repository.require_run(sql, db, run_id)
        run: Run[str] = Run(db, record, load_state(sql, record))
        if record.status != "running":  # no process is waiting for a request's outcome
            run.state.ledger.charge_unanswered_request()
        is_between_turns = record.status in _END_OF_TURN_STATUSES and queue.has_queued_messages(sql, record.key)
        run.status = "queued" if is_between_turns else record.status
        return run

    run = db.read(read)
    if run.has_remote_children:
        run.load_descendants()
    return run


def _add_message(sql: Sql, db: Database, submission: MessageSubmission) -> int:
    """Return the key of the run."""
    sent = submission.sent
    if sent.is_unchecked:
        require_no_input_check(sql, submission.agent_name)
    is_new = False
    if not repository.find_run(sql, db, submission.run_id):
        started = Started(submission.agent_name, sent.text, sent.media, deps=sent.deps, metadata=submission.metadata)
        started = replace(started, is_unchecked=sent.is_unchecked)
        is_new = repository.create_run(sql, db, submission.run_id, started, "queued")
    record = repository.require_run(sql, db, submission.run_id, lock=True)
    if not is_new:
        _check_recipient(sql, record, submission)
        if _is_duplicate(sql, record, submission):
            return record.key
        if submission.reject_if_busy and (_is_in_turn(record) or queue.has_queued_messages(sql, record.key)):
            raise RunBusy(f"Run {record.id} has not finished its previous message, and if_busy is 'reject'.")
    # Text that `check_input` removed, such as a card number, could be recovered from its digest by enumeration.
    digest = submission.digest if submission.digest == compute_digest(sent) else None
    queue.store_message(sql, record.key, sent, digest, is_delivered=is_new)
    is_first_submission = queue.add_run(sql, record)
    if not is_new:
        _deliver_messages(sql, db, record)
    if is_first_submission or record.is_held or record.status != "waiting":  # a decision wakes a waiting run
        queue.wake_in_order(sql, db, record.key)
    return record.key


def _check_recipient(sql: Sql, record: RunRecord, submission: MessageSubmission) -> None:
    """The errors do not quote the run's metadata, which may be another tenant's."""
    started = repository.decode_event(repository.load_encoded_event(sql, record.key, 0).data)
    assert isinstance(started, Started)
    if conflicting_keys := _find_conflicts(submission.metadata, started.metadata):
        raise UsageError(f"Run {record.id} was started with other metadata for {conflicting_keys}. Choose another id.")
    if record.parent:
        raise UsageError(f"Run {record.id} belongs to a sub-agent. Pass its parent run, {started.parent}.")
    if record.agent != submission.agent_name:
        raise UsageError(f"Run {record.id} belongs to the agent {record.agent!r}, not {submission.agent_name!r}.")


def _find_conflicts(requested: Mapping[str, str], stored: Mapping[str, str]) -> list[str]:
    return [key for key, value in requested.items() if stored.get(key) != value]


def compute_digest(sent: Sent) -> str:
    media = [replace(item, data=sha256(item.data).digest()) for item in sent.media]
    digest = sha256(msgspec.json.encode(media))
    for start in range(0, len(sent.text), CHUNK_LENGTH):  # a long text is not copied as a whole
        digest.update(sent.text[start : start + CHUNK_LENGTH].encode())
    return digest.hexdigest()


def _is_duplicate(sql: Sql, record: RunRecord, submission: MessageSubmission) -> bool:
    """Raises `UsageError` if the run has accepted different content with the same idempotency key."""
    key = submission.sent.key
    row = fetch_first(sql("SELECT digest FROM messages WHERE run = ? AND idempotency_key = ?", (record.key, key)))
    if row is None:
        return False
    if row[0] not in (None, submission.digest):
        raise UsageError(f"Run {record.id} has a different message with the idempotency_key {key!r}. Use a new key.")
    return True


def _is_in_turn(record: RunRecord) -> bool:
    return record.is_held or record.status not in _END_OF_TURN_STATUSES


def _find_first_queued_seq(sql: Sql, run_key: int) -> int | None:
    query = "SELECT seq FROM messages WHERE run = ? AND is_delivered = 0 ORDER BY seq LIMIT 1"
    row = fetch_first(sql(query, (run_key,)))
    return row[0] if row else None


def _find_last_interrupting_seq(sql: Sql, run_key: int) -> int | None:
    query = "SELECT seq FROM messages WHERE run = ? AND is_delivered = 0 AND interrupts = 1 ORDER BY seq DESC LIMIT 1"
    row = fetch_first(sql(query, (run_key,)))
    return row[0] if row else None


def discard_queued_messages(sql: Sql, run_key: int) -> None:
    """Drop the undelivered messages of the locked run. Their keys stay, so that a retry does not queue them again."""
    if (first_seq := _find_first_queued_seq(sql, run_key)) is not None:
        [(last_seq,)] = sql("SELECT max(seq) FROM messages WHERE run = ?", (run_key,))
        _mark_delivered(sql, run_key, first_seq, last_seq)


def _mark_delivered(sql: Sql, run_key: int, first_seq: int, last_seq: int) -> None:
    """Erase the content of the messages from `first_seq` through `last_seq`."""
    sql(
        "UPDATE messages SET is_delivered = 1, data = '' WHERE run = ? AND seq BETWEEN ? AND ?",
        (run_key, first_seq, last_seq),
    )
    sql(
        "DELETE FROM event_chunks WHERE run = ? AND seq BETWEEN ? AND ?",
        (run_key, get_message_chunk_seq(last_seq), get_message_chunk_seq(first_seq)),
    )


def _deliver_messages(sql: Sql, db: Database, record: RunRecord) -> None:
    """Append the messages of the next turn to the locked run, and queue it. A run that has an owner is unchanged."""
    if record.is_held:
        return
    interrupting_seq = _find_last_interrupting_seq(sql, record.key)
    interrupts = interrupting_seq is not None
    if _is_in_turn(record) and not interrupts:
        return
    first_seq = _find_first_queued_seq(sql, record.key)
    if first_seq is None:
        return
    # An interrupting message cannot overtake earlier ones, so they join its turn.
    last_seq = first_seq if interrupting_seq is None else interrupting_seq
    state = load_state(sql, record)
    if interrupts and state.calls.open:
        # This withdraws the calls that have not started. The outcome of a started write is still established.
        inbox.post_cancellation(sql, db, record.id, Cancelled("a new message"))
        state = load_state(sql, record)
    resumed = Resumed(revive=True)
    events: list[Event] = [resumed]
    # A turn's limits count from the time of its `sent` event, so that is the time of delivery.
    query = "SELECT seq, data FROM messages WHERE run = ? AND seq BETWEEN ? AND ? ORDER BY seq"
    for seq, data in list(sql(query, (record.key, first_seq, last_seq))):
        sent = repository.load_whole_event(sql, record.key, get_message_chunk_seq(seq), data)
        events.append(replace(sent, at=resumed.at, interrupts=interrupts))
    repository.append_without_lease(sql, record, state, events, "queued")
    _mark_delivered(sql, record.key, first_seq, last_seq)
    queue.wake_in_order(sql, db, record.key)
