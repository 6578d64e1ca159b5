"""Executing a queued run. A dispatcher chooses which worker attempts it, and only the lease permits writing."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from .._internal.wakeup import Wakeup
from ..core.events import CallFinished, Delta, Ended, Event
from ..core.sink import Watcher
from ..core.view import RunView
from ..errors import JournalError, LoopbookError, RequeueRun, UsageError
from ..journal.messages import MessageQueue
from ..journal.queue import AttemptRecord, Dispatch, RunQueue
from ..journal.run import Run
from .cancellation import TurnInterruption
from .request import RunRequest
from .watchers import StandbyWatcher

MAX_ATTEMPTS = 10
LEASE_POLL_INTERVAL_SECONDS = 0.25
REQUEUE_DELAY_SECONDS = 0.1
MAX_RETRY_DELAY_SECONDS = 60

logger = logging.getLogger("loopbook.worker")


@dataclass
class DispatchAttempt:
    """One attempt by one worker to complete a dispatch.

    Attributes:
        queue: The queue that the dispatch came from.
        execute_run: Executes a request with the run's agent.
        run_id: The id of the top-level run.
        dispatch: The dispatch to complete.
        watchers: They receive the events of the run and its sub-agents.
        is_draining: Whether the worker is shutting down, so that the run must be requeued after its step.
        is_superseded: Whether the dispatcher has given the dispatch to another worker.
        attempt_number: Counts from 1. It is 0 until the attempt is recorded.
    """

    queue: RunQueue
    execute_run: Callable[[RunRequest], Awaitable[Run[Any]]]
    run_id: str
    dispatch: Dispatch
    watchers: Sequence[Watcher] = ()
    is_draining: Callable[[], bool] = lambda: False
    is_superseded: Callable[[], bool] = lambda: False
    attempt_number: int = field(default=0, init=False)
    _views_by_run_id: dict[str, RunView] = field(default_factory=dict, init=False)

    async def execute(self) -> None:
        """Execute the run until it ends or waits. If this raises, the dispatch must be attempted again."""
        if attempt := await self.queue.begin_attempt(self.dispatch, only_if_ready=True):
            await self.execute_begun(attempt)
        else:
            await self._wait_for_lease_release()
            await self.execute_unleased()

    async def execute_unleased(self) -> None:
        """Like `execute`, for a caller that has just found that the run has no live lease."""
        await MessageQueue(self.queue.store).deliver(self.dispatch.run_key)  # an earlier owner may have left one
        if attempt := await self.queue.begin_attempt(self.dispatch):
            await self.execute_begun(attempt)

    async def execute_begun(self, attempt: AttemptRecord) -> None:
        """Like `execute`, for a caller that has already counted `attempt`."""
        messages = MessageQueue(self.queue.store)
        self.attempt_number = attempt.attempt_number
        if self.attempt_number > MAX_ATTEMPTS:  # the run itself may be what kills its workers
            reason = f"it raised an exception or lost its worker {MAX_ATTEMPTS} times in a row; see the workers' logs"
            await self._fail_run(reason)
        elif attempt.status not in ("done", "stopped", "failed"):  # an inbox event alone does not restart those
            await self._resume_run(messages)
        if not await self.queue.complete_if_idle(self.dispatch, attempt):
            await messages.deliver(self.dispatch.run_key)  # the next turn is a dispatch of its own
            await self.queue.complete(self.dispatch, attempt)

    def log_failure(self, error: BaseException) -> None:
        if isinstance(error, RequeueRun):
            logger.info("Run %s is requeued for another worker", self.run_id)
            return
        unexpected_error = None if isinstance(error, LoopbookError) else error
        logger.warning("Run %s raised %s: %s", self.run_id, type(error).__name__, error, exc_info=unexpected_error)

    def compute_retry_delay(self, error: BaseException) -> float:
        """Return the seconds until the next attempt, after `execute` raised `error`."""
        if isinstance(error, RequeueRun):
            return REQUEUE_DELAY_SECONDS
        return min(2.0**self.attempt_number, MAX_RETRY_DELAY_SECONDS)

    async def _wait_for_lease_release(self) -> None:
        while await self.queue.has_live_lease(self.dispatch.run_key):
            if self.is_draining() or self.is_superseded():
                raise RequeueRun
            await asyncio.sleep(LEASE_POLL_INTERVAL_SECONDS)

    async def _resume_run(self, messages: MessageQueue) -> None:
        drain_watcher: Watcher = StandbyWatcher(self._requeue_if_draining, self.is_draining)
        watchers = (*self.watchers, drain_watcher)
        request = RunRequest(self.run_id, watchers=watchers, run_key=self.dispatch.run_key)
        interruption = TurnInterruption(self.run_id)
        monitor = asyncio.create_task(self._interrupt_on_message(messages, interruption))
        try:
            with interruption.activate():
                run = await self.execute_run(request)
        except UsageError as error:  # another attempt would fail in the same way
            await self._fail_run(str(error))
        except RequeueRun:
            await self.queue.wake(self.dispatch.run_key)  # resets the attempt count, since nothing failed
            raise
        else:
            logger.info("Run %s is %s", run.id, f"{run.status}: {run.reason}" if run.reason else run.status)
        finally:
            monitor.cancel()

    async def _interrupt_on_message(self, messages: MessageQueue, interruption: TurnInterruption) -> None:
        run_key = self.dispatch.run_key
        store = self.queue.store
        feed = store.get_feed(run_key)
        wakeup = Wakeup()
        with store.poller.listen(run_key, feed, feed.wake_listeners, wakeup.set):
            while True:
                await wakeup.wait()  # the first poll also reports a message that is already queued
                with suppress(JournalError):  # the run meets the same error at its next append
                    if await messages.has_interrupting_message(run_key):
                        interruption.request()
                        return

    def _requeue_if_draining(self, view: RunView, event: Event | Delta) -> None:
        """A watcher that raises `RequeueRun` between two steps while the worker drains."""
        self._views_by_run_id[view.id] = view
        if not (self.is_draining() and isinstance(event, CallFinished)):
            return
        # A program's run has no steps. It lets its other calls finish before it passes `RequeueRun` on.
        if view.answer is not None or (view.open_calls and view.steps):
            return
        # Each ancestor has one unfinished call, which is this sub-agent. A second one would be interrupted.
        if all(_count_unfinished_calls(member) <= 1 for member in self._views_by_run_id.values() if member.steps):
            raise RequeueRun

    async def _fail_run(self, reason: str) -> None:
        if await self.queue.fail_run(self.dispatch.run_key, Ended("failed", reason, "dispatch_failed")):
            logger.error("Run %s is failed: %s", self.run_id, reason)


def _count_unfinished_calls(view: RunView) -> int:
    return sum(call.result is None for call in view.open_calls)
