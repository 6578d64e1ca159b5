"""Consecutive events of one run, which one transaction appends under the run's lease."""

from typing import NamedTuple

from msgspec import Struct

from ..core.events import Event, Resumed
from ..core.sink import Attachment, RequestDelta
from ..errors import JournalError
from . import call_results, repository, request_recipes
from .backends.base import Sql
from .event_chunks import EncodedEvent
from .run_lease import RunLease
from .run_totals import CLEAR_TOTALS


class RunPosition(NamedTuple):
    inbox_count: int  # the number of events ever posted to the inbox
    last_seq: int


class MissingEventError(JournalError):
    """An earlier append failed, and a gap would corrupt the run."""


def verify_position(sql: Sql, lease: RunLease, run_key: int, expected: RunPosition) -> RunPosition:
    """Raise unless `lease` is still held, and the last stored event is the `expected` one. The inbox may have grown."""
    inbox_count, last_seq = lease.verify(sql, run_key, expected)
    if last_seq != expected.last_seq:
        raise MissingEventError(f"Event {last_seq + 1} of the run was not stored. Resume the run.")
    return RunPosition(inbox_count, last_seq)


class EventRow(Struct, frozen=True):
    event: Event
    seq: int
    encoded: EncodedEvent
    attachment: Attachment  # a response is already compressed
    call_key: int
    encoded_events: dict[int, EncodedEvent]  # by seq; a request quotes from them
    result_changes: call_results.ResultChanges | None = None


class EventBatch(Struct, frozen=True):
    """A unit of work for the committer. `conditional_row` follows `rows` unless the inbox has unread events."""

    lease: RunLease
    run_key: int
    rows: list[EventRow]
    known_inbox_count: int
    conditional_row: EventRow | None = None
    inbox_read_count: int = 0

    def __call__(self, sql: Sql) -> RunPosition:
        rows = [*self.rows, self.conditional_row] if self.conditional_row else self.rows
        expected = RunPosition(self.known_inbox_count, rows[0].seq - 1)
        inbox_count, last_seq = verify_position(sql, self.lease, self.run_key, expected)
        if inbox_count > self.inbox_read_count:
            rows = self.rows
        for row in rows:
            self._insert_row(sql, row)
        return RunPosition(inbox_count, last_seq + len(rows))

    def _insert_row(self, sql: Sql, row: EventRow) -> None:
        raw = None
        if isinstance(row.attachment, bytes):
            raw = row.attachment
        elif isinstance(row.attachment, RequestDelta):
            raw = request_recipes.encode_recipe(sql, self.run_key, row.attachment, row.encoded_events)
        elif row.attachment:
            for blob in row.attachment:
                repository.add_blob(sql, self.run_key, blob)
        repository.add_event(sql, self.run_key, row.seq, row.event.kind, row.encoded, raw, row.call_key)
        if row.result_changes:
            call_results.store_changes(sql, self.run_key, row.result_changes)
        if isinstance(row.event, Resumed):
            update = f"UPDATE runs SET status = 'running', updated = ?, {CLEAR_TOTALS} WHERE key = ?"
            sql(update, (row.event.at, self.run_key))
