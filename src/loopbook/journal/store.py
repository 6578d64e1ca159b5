"""One open database, with the state that all its runs in this process share."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import leases
from .backends.base import Database
from .feed import Listener, RunFeed

if TYPE_CHECKING:  # imported on first use, because a process that only reads needs no event loop
    import asyncio

    from .commits import GroupCommitter
    from .poller import ChangePoller


class Store:
    def __init__(self, db: Database) -> None:
        self.db = db
        self.lease_renewer = leases.LeaseRenewer(db)
        self._committers: dict[asyncio.AbstractEventLoop, GroupCommitter] = {}
        self.submission_listeners: list[Listener] = []  # the workers of this process
        self._feeds: weakref.WeakValueDictionary[int, RunFeed] = weakref.WeakValueDictionary()
        self._poller: ChangePoller | None = None
        self._lock = threading.Lock()
        _stores.add(self)

    @property
    def poller(self) -> ChangePoller:
        from .poller import ChangePoller

        with self._lock:
            self._poller = self._poller or ChangePoller(self.db)
            return self._poller

    def get_feed(self, run_key: int) -> RunFeed:
        """Return the feed of a run. It exists for as long as the run's owner or a listener keeps it."""
        with self._lock:
            return self._feeds.setdefault(run_key, RunFeed())

    def notify_submission(self, run_key: int) -> None:
        """Tell the workers and listeners of this process about a commit, sooner than their next poll would."""
        feed = self.get_feed(run_key)
        feed.notify_wake()
        feed.notify_change()
        for listener in tuple(self.submission_listeners):
            listener()

    @property
    def lease_seconds(self) -> float:
        return self.lease_renewer.lease_seconds

    @lease_seconds.setter
    def lease_seconds(self, seconds: float) -> None:
        self.lease_renewer.lease_seconds = seconds

    def register_writer(self, owner: str, on_inbox_change: Callable[[int], None]) -> GroupCommitter:
        """Start renewing the lease of `owner`, and return the committer of the running event loop."""
        import asyncio

        from .commits import GroupCommitter

        loop = asyncio.get_running_loop()
        self.lease_renewer.add_owner(owner, on_inbox_change)
        if loop not in self._committers:
            self._committers[loop] = GroupCommitter(self.db)
        committer = self._committers[loop]
        committer.writer_count += 1
        return committer

    def has_commit_backlog(self) -> bool:
        """Whether the runs of the running event loop queue their writes faster than it can wake them."""
        import asyncio

        committer = self._committers.get(asyncio.get_running_loop())
        return committer is not None and committer.has_backlog

    def unregister_writer(self, owner: str, loop: asyncio.AbstractEventLoop) -> None:
        self.lease_renewer.remove_owner(owner)
        committer = self._committers[loop]
        committer.writer_count -= 1
        if not committer.writer_count:
            del self._committers[loop]

    def reset_after_fork(self) -> None:
        """Drop the writers and listeners, which belong to the parent process."""
        self.submission_listeners = []
        self._feeds = weakref.WeakValueDictionary()
        self._poller = None
        self._lock = threading.Lock()
        self._committers = {}
        self.lease_renewer.reset_after_fork()


_stores: weakref.WeakSet[Store] = weakref.WeakSet()


def _reset_stores_after_fork() -> None:
    for store in _stores:
        store.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_stores_after_fork)
