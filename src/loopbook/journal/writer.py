"""Appends the events of one run to the journal, under its lease."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from ..core.events import CallStarted, Ended, Event, Started
from ..core.sink import Attachment, RequestDelta
from ..core.state import RunState, fold_events
from ..errors import JournalError, LoopbookError, RequeueRun
from . import call_results, pending_index, repository, request_recipes, run_totals, timers
from .backends.base import Row, Sql, fetch_first, fetch_later
from .event_batch import EventBatch, EventRow, MissingEventError, RunPosition, verify_position
from .event_chunks import EncodedEvent, has_chunks
from .repository import RunRecord
from .run_lease import RunLease
from .state_cache import state_cache
from .store import Store

MAX_STAGED_SECONDS = 0.002  # applies if the run waits before its next event, as for a rate limit
MAX_EVENTS_IN_CLAIM = 8  # a run with no more events, such as a queued one, is loaded in the transaction of its claim
MAX_UNVERIFIED_SECONDS = 0.1


class _Claim(NamedTuple):
    record_rows: Sequence[Row]
    is_new: bool = False
    event_rows: Sequence[Row] | None = None


class RunWriter:
    """Holds the lease and the state of one run.

    Args:
        on_inbox_change: Called from another thread with the number of inbox events, while some are unread.
        on_commit: Called with each event once it is committed, in order, even if its task was cancelled.
    """

    state: RunState
    record: RunRecord  # as it was when the run was claimed
    is_new: bool

    def __init__(
        self, store: Store, run_id: str, on_inbox_change: Callable[[int], None], on_commit: Callable[[Event], None]
    ) -> None:
        self.store = store
        self.run_id = run_id
        self.inbox_count = 0  # as of the latest commit
        self._lease = RunLease(store.db, run_id)
        self._loop = asyncio.get_running_loop()
        self._committer = store.register_writer(self._lease.owner, on_inbox_change)
        self._encoded_events: dict[int, EncodedEvent] = {}  # by seq, since the last request, which will quote from them
        self._write_error: Exception | None = None
        self._on_commit = on_commit
        self._next_published_seq = 0
        self._commit_started_at = 0.0  # of the latest successful commit
        self._staged_rows: list[EventRow] = []
        self._staged_timer: asyncio.TimerHandle | None = None
        self._staged_commit_task: asyncio.Task[None] | None = None

    @property
    def has_unread_inbox(self) -> bool:
        return self.inbox_count > self._read_count

    @property
    def _read_count(self) -> int:
        return self.state.lifecycle.inbox_read_count

    @property
    def is_writable(self) -> bool:
        return self._lease.is_held and self._write_error is None

    async def is_run_stored(self) -> bool:
        db = self.store.db
        return await db.aread(lambda sql: repository.find_run(sql, db, self.run_id)) is not None

    async def claim(self, started: Started | None, should_claim: Callable[[RunRecord], bool]) -> bool:
        """Load the run, or create it from `started`. Return whether `should_claim` accepted it and it is leased."""
        db = self.store.db

        def create_and_claim(sql: Sql) -> _Claim:
            self._lease.fencing_token = None  # an earlier attempt at this transaction may have set it
            if started and repository.create_run(sql, db, self.run_id, started, "running"):
                record_rows = fetch_later(sql, repository.build_runs_query(db, "WHERE id = ?"), (self.run_id,))
                self._lease.assign(sql, 1, self.store.lease_seconds)
                return _Claim(record_rows, is_new=True)
            record = repository.require_run(sql, db, self.run_id, lock=True)
            if should_claim(record):
                self._lease.acquire(sql, record, self.store.lease_seconds)
            is_short = record.last_seq < MAX_EVENTS_IN_CLAIM
            return _Claim([record], event_rows=repository.fetch_event_rows(sql, record.key, 0) if is_short else None)

        db.check_files()
        try:
            [record_row], self.is_new, event_rows = await self._committer.write(self.run_id, create_and_claim)
        except asyncio.CancelledError:  # the commit still takes place, possibly after `close` has found no lease
            await self._release_lease()
            raise
        self.record = RunRecord(*record_row)
        self.inbox_count = self.record.inbox_count
        if started and self.is_new:
            self.state = fold_events(self.run_id, [started])
        elif event_rows is not None and not any(has_chunks(data) for (data,) in event_rows):
            self.state = fold_events(self.run_id, repository.decode_events(event_rows))
        else:  # not in the claim's transaction, so that a long run does not block other writers
            self.state = await db.aread(lambda sql: state_cache.load_state(sql, self.record))
        self._next_published_seq = len(self.state.events)
        return self._lease.is_held

    async def append(self, event: Event, attachment: Attachment = None) -> None:
        """Apply `event` to the state at once, and return when it is committed."""
        row = self._apply_event(event, attachment)
        await self._commit_rows([*self._take_staged_rows(), row])

    def stage(self, event: Event, attachment: Attachment = None) -> None:
        """Apply `event` to the state, and commit it with the next event, or after `MAX_STAGED_SECONDS`."""
        self._staged_rows.append(self._apply_event(event, attachment))
        self._staged_timer = self._staged_timer or self._loop.call_later(MAX_STAGED_SECONDS, self._start_staged_commit)

    async def commit_staged_event(self) -> None:
        if rows := self._take_staged_rows():
            await self._commit_rows(rows)

    async def append_unless_inbox_is_unread(self, event: Event, attachment: Attachment = None) -> bool:
        """Commit the staged event. In the same transaction append `event`, unless the inbox has unread events.

        Return whether `event` was appended. It is applied only then, so no other task may append meanwhile.
        """
        rows = self._take_staged_rows()
        row = self._build_row(event, attachment)
        batch = EventBatch(self._lease, self.record.key, rows, self.inbox_count, row, self._read_count)
        try:
            result = await self._commit(batch, should_check_files=_starts_read(event))
        except asyncio.CancelledError:  # the commit still takes place, and the state must agree with it
            with suppress(JournalError):
                if (await self._commit(self._verify)).last_seq == len(self.state.events):
                    self.state.apply(event)
            raise
        is_appended = result.last_seq == row.seq
        if is_appended:
            self.state.apply(event)
        self._publish_events(result.last_seq)
        return is_appended

    def _apply_event(self, event: Event, attachment: Attachment) -> EventRow:
        row = self._build_row(event, attachment)
        if call_results.may_derive_results(event):
            return replace(row, result_changes=call_results.apply_event(self.state, event))
        self.state.apply(event)
        return row

    def _build_row(self, event: Event, attachment: Attachment) -> EventRow:
        seq = len(self.state.events)
        encoded = repository.encode_event_row(event)
        self._encoded_events[seq] = encoded
        if isinstance(attachment, bytes):
            attachment = request_recipes.compress(attachment)
        call_key = repository.compute_call_key(self.state, event)
        row = EventRow(event, seq, encoded, attachment, call_key, self._encoded_events)
        if isinstance(attachment, RequestDelta):
            self._encoded_events = {}
        return row

    def _take_staged_rows(self) -> list[EventRow]:
        if self._staged_timer:
            self._staged_timer.cancel()
            self._staged_timer = None
        rows = self._staged_rows
        self._staged_rows = []
        return rows

    def _start_staged_commit(self) -> None:
        async def commit() -> None:
            with suppress(LoopbookError):  # the next append raises it again
                await self.commit_staged_event()

        self._staged_commit_task = self._loop.create_task(commit())

    async def _commit_rows(self, rows: list[EventRow]) -> None:
        batch = EventBatch(self._lease, self.record.key, rows, self.inbox_count)
        await self._commit(batch, should_check_files=_starts_read(rows[-1].event))
        self._publish_events(rows[-1].seq)

    def _publish_events(self, last_seq: int) -> None:
        """The commit of event `last_seq` implies that of each earlier one, whose task may have been cancelled."""
        while (seq := self._next_published_seq) <= last_seq:
            self._next_published_seq += 1
            try:
                self._on_commit(self.state.events[seq])
            except RequeueRun:
                if seq == last_seq:  # after an earlier event, the run has already begun its next action
                    raise

    async def sync_before_write(self, *, is_watched: bool) -> None:
        """Make all appended events durable. If that was slow or watchers have run, verify the lease again."""
        if not self.store.db.is_shared:  # on a server, every commit is durable
            await self._committer.sync()
        if is_watched or not 0 <= time.time() - self._commit_started_at < MAX_UNVERIFIED_SECONDS:
            await self._commit(self._verify)

    async def end_run(self, event: Ended, *, ignore_inbox: bool = False) -> bool:
        """Append `event` and release the lease. Return False, with nothing done, if the inbox has unread events."""
        await self.commit_staged_event()
        if self._write_error:
            raise self._write_error
        seq = len(self.state.events)
        read_count = self._read_count
        expected = RunPosition(self.inbox_count, seq - 1)
        encoded = repository.encode_event_row(event)
        set_totals, totals = run_totals.build_assignments(self.state, event.at - self.record.started)

        def insert_ending(sql: Sql) -> bool:
            self.inbox_count = verify_position(sql, self._lease, self.record.key, expected).inbox_count
            if self.inbox_count > read_count and not ignore_inbox:
                return False
            repository.add_event(sql, self.record.key, seq, event.kind, encoded)
            sql(
                f"UPDATE runs SET status = ?, updated = ?, mail_read = ?, owner = NULL, {set_totals} WHERE key = ?",
                (event.status, event.at, read_count, *totals, self.record.key),
            )
            if self.state.calls.open or read_count or not self.is_new:
                pending_index.update_run(sql, self.record.key, self.state)
            if event.status == "waiting" and not self.record.parent:
                timers.update_timer(sql, self.record.key)
            return True

        def has_ending(sql: Sql) -> bool:
            query = "SELECT 1 FROM events WHERE run = ? AND seq = ? AND data = ?"
            return fetch_first(sql(query, (self.record.key, seq, encoded.data.decode()))) is not None

        self._check_files()
        try:
            is_ended = await self._committer.write(self.run_id, insert_ending)
        except asyncio.CancelledError:  # the commit still takes place, and the state must agree with it
            with suppress(JournalError):
                if await self._committer.write(self.run_id, has_ending):
                    await self._apply_ending(event)
            raise
        if is_ended:
            await self._apply_ending(event)
        return is_ended

    async def _apply_ending(self, event: Ended) -> None:
        self._lease.fencing_token = None
        self.state.apply(event)
        if event.status != "done" or not self.is_new:  # most runs that are answered at once never continue
            state_cache.store_state(self.record, self.state)
        try:
            await self._committer.sync()
        except asyncio.CancelledError:  # no later commit would publish the event
            self._publish_events(event.seq)
            raise
        self._publish_events(event.seq)

    async def close(self) -> None:
        try:
            with suppress(LoopbookError):
                await self.commit_staged_event()
            if self._lease.is_held:
                await self._release_lease()
        finally:
            self._lease.close()
            self.store.unregister_writer(self._lease.owner, self._loop)
            self._on_commit = _discard_event  # a reference cycle would keep the run in memory until a full collection

    async def _release_lease(self) -> None:
        with suppress(JournalError):  # the lease then expires by itself
            await self._committer.write(self.run_id, self._lease.release)

    async def _commit(self, work: Callable[[Sql], RunPosition], *, should_check_files: bool = False) -> RunPosition:
        started_at = time.time()  # unlike the monotonic clock, it advances while the system is suspended
        try:
            position = await self._committer.write(self.run_id, work, should_check_files=should_check_files)
        except Exception as error:
            if self._write_error and isinstance(error, MissingEventError):
                raise self._write_error from None
            self._write_error = self._write_error or error  # the state is now ahead of the journal
            raise
        self._commit_started_at = started_at
        self.inbox_count = max(self.inbox_count, position.inbox_count)
        return position

    def _check_files(self) -> None:
        """An append may skip this check, so it is made before the run ends."""
        try:
            self.store.db.check_files()
        except JournalError as error:
            self._write_error = self._write_error or error
            raise

    def _verify(self, sql: Sql) -> RunPosition:
        return RunPosition(*self._lease.verify(sql, self.record.key, expected=None))


def _discard_event(event: Event) -> None:
    """Replaces `on_commit` in a closed writer."""


def _starts_read(event: Event) -> bool:
    """The files are checked before each call. For a write, the sync does that, and for a sub-agent, its claim."""
    return isinstance(event, CallStarted) and event.effect == "read"
