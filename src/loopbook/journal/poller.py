"""Detects what other processes do to the runs that this process listens to, with one thread for each journal."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import batched, count
from typing import NamedTuple

from ..errors import JournalError
from .backends.base import Database, Sql
from .feed import Listener, RunFeed
from .leases import is_alive

POLL_INTERVAL_SECONDS = 0.04
UNSUBSCRIBED_POLL_PERIOD = 3  # in intervals, while only workers listen for messages
BATCH_SIZE = 500


class _Revision(NamedTuple):
    wake_count: int | None
    has_queued_message: bool
    values: tuple[object, ...]


class ChangePoller:
    """Its thread runs only while there is a listener."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._feeds: dict[int, RunFeed] = {}  # by run key
        self._joined_run_keys: set[int] = set()  # of the runs that have gained a listener since the last poll
        self._thread: threading.Thread | None = None
        self._lock = threading.RLock()  # the garbage collector may close a subscription at any point

    @contextmanager
    def listen(self, run_key: int, feed: RunFeed, listeners: list[Listener], listener: Listener) -> Iterator[None]:
        """Within the block, `listener` is in `listeners`, which is a list of `feed`, and the run is polled."""
        with self._lock:
            listeners.append(listener)
            self._feeds[run_key] = feed
            self._joined_run_keys.add(run_key)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run_thread, name="loopbook-poller", daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                listeners.remove(listener)
                if not (feed.listeners or feed.wake_listeners):
                    self._feeds.pop(run_key, None)

    def _run_thread(self) -> None:
        previous_revisions: dict[int, _Revision] = {}
        for interval_count in count(1):
            time.sleep(POLL_INTERVAL_SECONDS)
            with self._lock:
                feeds = self._feeds.copy()
                if not feeds:
                    self._thread = None
                    self._joined_run_keys.clear()
                    return
                if interval_count % UNSUBSCRIBED_POLL_PERIOD and not any(feed.listeners for feed in feeds.values()):
                    continue
                while self._joined_run_keys:
                    previous_revisions.pop(self._joined_run_keys.pop(), None)
            try:
                revisions = self._db.read(partial(self._load_revisions, list(feeds)))
            except JournalError:  # each listener then reads, and gets the error itself
                revisions = {}
            for run_key, feed in feeds.items():
                _notify_listeners(feed, previous_revisions.get(run_key), revisions.get(run_key))
            previous_revisions = revisions

    def _load_revisions(self, run_keys: list[int], sql: Sql) -> dict[int, _Revision]:
        revisions = {}
        liveness: dict[tuple[str, bool], bool] = {}  # by process, since each check is a system call
        for batch in batched(run_keys, BATCH_SIZE, strict=False):
            query = (
                "SELECT r.key, q.wakes,"
                " (SELECT is_delivered FROM messages WHERE run = r.key ORDER BY seq DESC LIMIT 1),"
                f" r.owner, r.lease_until > {self._db.now}, r.status, r.fence, q.served,"
                " (SELECT max(seq) FROM events WHERE run = r.key)"
                f" FROM runs r LEFT JOIN queue q ON q.run = r.key WHERE r.key IN ({', '.join('?' * len(batch))})"
            )
            for run_key, wake_count, is_delivered, owner, lease_is_current, *values in sql(query, batch):
                process = ((owner or "").rpartition(" ")[0], lease_is_current)
                if process not in liveness:
                    liveness[process] = is_alive(owner, lease_is_current)
                revisions[run_key] = _Revision(wake_count, is_delivered == 0, (owner, liveness[process], *values))
        return revisions


def _notify_listeners(feed: RunFeed, previous: _Revision | None, current: _Revision | None) -> None:
    is_woken = previous is None or current is None or previous.wake_count != current.wake_count
    if is_woken and (current is None or current.has_queued_message):
        feed.notify_wake()
    if current is None or previous != current:
        feed.notify_change()
