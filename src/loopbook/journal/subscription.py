"""Following a run from any process. Events come from the journal, by `seq`, so there is no gap or duplicate."""

import threading
import time
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import AbstractContextManager
from itertools import groupby
from typing import NamedTuple

from .._internal.threads import run_in_thread
from .._internal.wakeup import Wakeup
from ..core.events import Delta, Event, ReasoningDelta, TextDelta
from ..core.messages import escape_surrogates
from ..errors import NotFound, UsageError, check_argument_type
from . import queue, repository
from .backends.base import Sql
from .feed import Listener
from .messages import load_run
from .run import Run
from .store import Store

PAGE_SIZE = 100
MAX_SEQ = 2**31 - 1
SIGNAL_CHECK_SECONDS = 1.0  # on Windows, a wait with no timeout does not see Ctrl-C


class _Page(NamedTuple):
    events: list[Event]
    is_active: bool  # a process executes the run, or a worker has yet to


class _Cursor:
    """The position of one subscriber. It holds at most one page of events."""

    def __init__(self, store: Store, run_id: str, run_key: int, after: int) -> None:
        self._store = store
        self._run_id = run_id
        self._run_key = run_key
        self._feed = store.get_feed(run_key)
        self._seq = min(max(after, -1), MAX_SEQ)
        self._delta_count = 0  # of the deltas after event `_seq`, how many were yielded
        self._first_live_seq = self._feed.last_seq  # earlier replies are complete, so their deltas are not replayed
        self._read_change_count: int | None = None
        self._was_active = True
        self.is_finished = False

    def listen(self, listener: Listener) -> AbstractContextManager[None]:
        return self._store.poller.listen(self._run_key, self._feed, self._feed.listeners, listener)

    @property
    def needs_page(self) -> bool:
        return self._read_change_count != self._feed.change_count

    def load_page(self, sql: Sql) -> _Page:
        self._read_change_count = self._feed.change_count
        records = repository.select_runs(sql, self._store.db, "WHERE key = ?", (self._run_key,))
        if not records:
            raise NotFound(f"Run {self._run_id} was deleted.")
        [record] = records
        is_active = record.is_held or record.stored_status == "queued" or queue.is_due(sql, record.key)
        return _Page(repository.load_events(sql, record.key, self._seq + 1, PAGE_SIZE), is_active)

    def consume_page(self, page: _Page) -> Iterator[Event | Delta]:
        for event in page.events:
            yield from self.take_deltas()
            self._seq = event.seq
            self._delta_count = 0
            yield event
        is_complete = len(page.events) < PAGE_SIZE
        # The owner can end the run and exit between a snapshot and the check of its process, so a second read confirms.
        self.is_finished = is_complete and not (page.is_active or self._was_active)
        self._was_active = page.is_active
        if not (is_complete and page.is_active):
            self._read_change_count = None

    def take_deltas(self) -> Iterator[Delta]:
        """Yield the new deltas after the current event, with adjacent text joined."""
        if self._seq < self._first_live_seq:
            return
        deltas = self._feed.get_deltas(self._seq, self._delta_count)
        self._delta_count += len(deltas)
        for delta_type, group in groupby(deltas, type):
            if delta_type is TextDelta or delta_type is ReasoningDelta:
                yield delta_type("".join(delta.text for delta in group))  # type: ignore[union-attr]
            else:
                yield from group


def _open_cursor(sql: Sql, store: Store, run_id: str, after: int) -> _Cursor:
    check_argument_type(run_id, str, "A run id", "text")
    check_argument_type(after, int, "after", "the seq of an event, or -1")
    record = repository.require_run(sql, store.db, escape_surrogates(run_id))
    return _Cursor(store, record.id, record.key, after)


def _compute_deadline(timeout: float | None) -> float:
    if timeout is None:
        return float("inf")
    if not (isinstance(timeout, int | float) and timeout >= 0):
        raise UsageError(f"timeout must be a number of seconds, 0 or more, or None, not {timeout!r:.60}.")
    return time.monotonic() + timeout


def subscribe(store: Store, run_id: str, after: int, timeout: float | None = None) -> Generator[Event | Delta]:
    """Yield the events after `after`, and deltas, until the run is inactive or `timeout` seconds have passed."""
    deadline = _compute_deadline(timeout)
    cursor = store.db.read(lambda sql: _open_cursor(sql, store, run_id, after))
    changed = threading.Event()
    with cursor.listen(changed.set):
        while not cursor.is_finished and (remaining_seconds := deadline - time.monotonic()) > 0:
            if cursor.needs_page:
                yield from cursor.consume_page(store.db.read(cursor.load_page))
            else:
                yield from cursor.take_deltas()
                changed.wait(min(remaining_seconds, SIGNAL_CHECK_SECONDS))
                changed.clear()


async def asubscribe(
    store: Store, run_id: str, after: int, timeout: float | None = None
) -> AsyncGenerator[Event | Delta]:
    """The async form of `subscribe`."""
    deadline = _compute_deadline(timeout)
    cursor = await store.db.aread(lambda sql: _open_cursor(sql, store, run_id, after))
    changed = Wakeup()
    with cursor.listen(changed.set):
        while not cursor.is_finished and (remaining_seconds := deadline - time.monotonic()) > 0:
            if cursor.needs_page:
                for item in cursor.consume_page(await store.db.aread(cursor.load_page)):
                    yield item
            else:
                for item in cursor.take_deltas():
                    yield item
                await changed.wait(None if timeout is None else remaining_seconds)


def wait(store: Store, run_id: str, timeout: float | None) -> Run[str]:
    """Return the run when it is neither queued nor running, or after `timeout` seconds."""
    for _ in subscribe(store, run_id, MAX_SEQ, timeout):
        pass
    return load_run(store.db, escape_surrogates(run_id))


async def await_run(store: Store, run_id: str, timeout: float | None) -> Run[str]:
    """The async form of `wait`."""
    async for _ in asubscribe(store, run_id, MAX_SEQ, timeout):
        pass
    return await run_in_thread(lambda: load_run(store.db, escape_surrogates(run_id)))
