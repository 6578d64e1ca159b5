"""Group commit: concurrent writes from the runs of one event loop share a transaction and a sync."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from .._internal.wake_queue import WakeQueue
from ..errors import JournalError, LoopbookError
from .backends.base import Database, Sql

MAX_GROUP_SIZE = 100  # a commit to SQLite blocks the event loop
MAX_WAKES_PER_ITERATION = 24
MAX_UNLIMITED_RUNS = 256  # so few cause no long stall, and small batches would cost them a tenth more CPU time


class _QueuedWrite(NamedTuple):
    run_id: str
    work: Callable[[Sql], Any]
    future: asyncio.Future[Any]
    should_check_files: bool


class GroupCommitter:
    """Commits writes in the order of submission, even if the submitting task is cancelled meanwhile."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self.writer_count = 0
        self._queue: list[_QueuedWrite] = []
        self._wake_queue = WakeQueue()
        self._flush_task: asyncio.Task[None] | None = None
        self._next_sync: asyncio.Task[None] | None = None

    @property
    def has_backlog(self) -> bool:
        """Whether the runs write faster than the database commits, or than the event loop wakes them."""
        return len(self._wake_queue) > 0 or len(self._queue) > MAX_GROUP_SIZE

    def _get_max_wakes(self) -> float:
        return MAX_WAKES_PER_ITERATION if self.writer_count > MAX_UNLIMITED_RUNS else math.inf

    async def write[T](self, run_id: str, work: Callable[[Sql], T], *, should_check_files: bool = False) -> T:
        """Call `work` in a transaction. It may refuse by raising a `LoopbookError`, but only before it writes.

        With `should_check_files`, a replacement of the journal's files up to the commit raises `JournalError`.
        """
        if self.writer_count == 1 and not self._flush_task and not self._wake_queue:
            committed = self.db.write_now(work)
            if committed:
                if should_check_files:
                    self.db.check_files()
                return committed[0]
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append(_QueuedWrite(run_id, work, future, should_check_files))
        if self._flush_task is None or self._flush_task.done():  # done: it was cancelled before it started
            self._flush_task = asyncio.create_task(self._flush_queue())
        return await future

    async def sync(self) -> None:
        if self.writer_count == 1:
            await self.db.sync()
            return
        if self._next_sync is None or self._next_sync.done():  # done: it was cancelled before it started
            self._next_sync = asyncio.create_task(self._run_shared_sync())
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._next_sync.add_done_callback(partial(self._report_sync, future))
        await future

    def _report_sync(self, future: asyncio.Future[None], sync_task: asyncio.Task[None]) -> None:
        if sync_task.cancelled() or not isinstance(sync_task.exception(), Exception | None):  # as on Ctrl-C
            future.cancel()
        else:
            self._wake_queue.complete_future(future, sync_task.exception(), self._get_max_wakes)

    async def _run_shared_sync(self) -> None:
        self._next_sync = None  # a later commit may miss this sync, so it must request another
        await self.db.sync()

    async def _flush_queue(self) -> None:
        try:
            while self._queue:
                group = self._queue[:MAX_GROUP_SIZE]
                del self._queue[:MAX_GROUP_SIZE]
                outcomes = await self._commit_group(group)
                for write, outcome in zip(group, outcomes, strict=True):
                    self._wake_queue.complete_future(write.future, outcome, self._get_max_wakes)
                if self._queue:
                    with suppress(asyncio.CancelledError):  # the queued writes must still be committed
                        await asyncio.sleep(0)
        finally:
            self._flush_task = None

    async def _commit_group(self, group: list[_QueuedWrite]) -> list[Any]:
        """Return the result or the exception of each write."""
        try:
            outcomes = await self.db.awrite(partial(self._execute_group, group))
            if any(write.should_check_files for write in group):
                self.db.check_files()
        except Exception as error:
            return [error for _ in group]
        except asyncio.CancelledError:  # the event loop is closing; runs still record how they end
            return [JournalError("The event loop closed during a commit.") for _ in group]
        return outcomes

    def _execute_group(self, group: list[_QueuedWrite], sql: Sql) -> list[Any]:
        if len(group) > 1:
            self.db.lock_runs(sql, "id", [write.run_id for write in group])
        outcomes = []
        for write in group:
            try:
                outcomes.append(write.work(sql))
            except LoopbookError as refusal:
                outcomes.append(refusal)
        return outcomes
