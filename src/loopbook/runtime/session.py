"""A run while this process holds it: connects its journal writer, its inbox, its watchers and its cancel scopes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec.structs import replace

from .._internal.clock import get_clock
from ..core.events import (
    CallFinished,
    CallOpened,
    CallStarted,
    Cancelled,
    Configured,
    Delta,
    Ended,
    Event,
    Replied,
    Requested,
    RequestFailed,
    Started,
)
from ..core.messages import escape_surrogates
from ..core.planner import Action, CallModel, ExecuteCalls
from ..core.sink import Attachment, EventSink, StaleAction, Watcher
from ..core.state import RunState
from ..core.view import RunView
from ..journal.repository import RunRecord
from ..journal.run_tree import RunTreeRepository
from ..journal.store import Store
from ..journal.writer import RunWriter
from .cancellation import CancellationController
from .request import StreamConsumer
from .watchers import WatcherDispatcher, has_active_watcher


class Session(EventSink, Protocol):
    """What the loop needs of a run. `RunSession` provides it from the journal, and `replay` from a recording."""

    async def start_step(self) -> None:
        """Apply everything that has arrived from outside the run."""

    async def confirm_action(self, action: Action) -> bool:
        """Return False if the loop must plan again, because an inbox event precedes `action`."""

    def check_deadline(self) -> Ended | None:
        """Return how the run ends if its time is up."""

    def open_cancel_scope(self, *, enforce_deadline: bool) -> AbstractAsyncContextManager[None]:
        """Return a block that a cancel from any process interrupts, and the time limit too if `enforce_deadline`."""

    async def end_run(self, event: Ended) -> bool:
        """End the run. Return False, with nothing done, if unread inbox events may change what comes next."""


class RunSession:
    state: RunState
    tree: RunTreeRepository

    def __init__(
        self,
        store: Store,
        run_id: str,
        watchers: Sequence[Watcher],
        dispatcher: WatcherDispatcher,
        consumer: StreamConsumer | None,
    ) -> None:
        self.watchers = watchers
        self.dispatcher = dispatcher
        self.consumer = consumer
        self.cancellation = CancellationController(run_id)
        self.writer = RunWriter(store, run_id, self._handle_inbox_change, self.emit)
        self._is_inbox_check_due = False  # an event was staged, so no commit has read the inbox since it happened
        self._is_action_unconfirmed = False

    async def claim(self, started: Started | None, should_claim: Callable[[RunRecord], bool]) -> bool:
        """Load or create the run, and return whether this process now holds its lease."""
        is_held = await self.writer.claim(started, should_claim)
        self.state = self.writer.state
        self.tree = RunTreeRepository(self.writer.store, self.writer.record)
        self._view = RunView(self.state)
        self._feed = self.writer.store.get_feed(self.writer.record.key)
        if self.writer.is_new:
            self.emit(self.state.started)
        return is_held

    def emit(self, event: Event | Delta) -> None:
        self._feed.publish(event)
        if self.watchers:
            self.dispatcher.dispatch(self.watchers, self._view, event)

    async def append(self, event: Event, attachment: Attachment = None) -> None:
        if isinstance(event, RequestFailed) and event.interrupted:
            if not isinstance(self.state.events[-1], Requested):  # an inbox event kept it from being recorded
                return
            event = replace(event, partial_text=event.partial_text or escape_surrogates(self._feed.get_streamed_text()))
        if self._is_action_unconfirmed:
            self._is_action_unconfirmed = False
            if not await self.writer.append_unless_inbox_is_unread(event, attachment):
                raise StaleAction
        elif self._can_stage(event):
            self._is_inbox_check_due = True
            self.writer.stage(event, attachment)
        else:
            await self.writer.append(event, attachment)
        if isinstance(event, CallStarted) and event.effect != "read" and not event.child:
            await self.writer.sync_before_write(is_watched=has_active_watcher(self.watchers))

    def _can_stage(self, event: Event) -> bool:
        """Whether `event` can share the commit of the next one, which halves the commits of the usual step.

        The result of a write is committed at once. So is every event of a watched run, since a watcher may stop it.
        """
        if self.watchers and has_active_watcher(self.watchers):
            return False
        if isinstance(event, Replied):
            return len(event.calls) == 1
        if isinstance(event, CallOpened):  # after a crash, the program requests the call again
            return True
        if isinstance(event, Configured):  # its request follows at once
            return True
        calls = self.state.calls
        if isinstance(event, CallFinished) and len(calls.open) == 1 and not calls.by_name:
            return calls.open[0].effect == "read" and not calls.open[0].child_run_id
        return False

    async def confirm_action(self, action: Action) -> bool:
        """A request or a single call is confirmed by the commit of its first event. No other task appends then."""
        if not self._is_inbox_check_due:
            return True
        self._is_inbox_check_due = False
        if isinstance(action, CallModel) or (isinstance(action, ExecuteCalls) and len(action.calls) == 1):
            self._is_action_unconfirmed = True
            return True
        await self.writer.commit_staged_event()
        return not self.writer.has_unread_inbox

    async def end_run(self, event: Ended, *, ignore_inbox: bool = False) -> bool:
        return await self.writer.end_run(event, ignore_inbox=ignore_inbox)

    async def start_step(self) -> None:
        """Between two steps is the only time at which a run can safely pause, or raise a watcher's error."""
        if self._is_action_unconfirmed:  # it was interrupted before its first event
            self._is_action_unconfirmed = False
            self._is_inbox_check_due = True
        if self.consumer and self.consumer.is_behind and not self.state.lifecycle.cancelled:
            async with self.open_cancel_scope(enforce_deadline=True):
                await self.consumer.wait_until_caught_up()
            await self.has_unread_cancel()  # refreshes the size of the inbox
        while self.writer.has_unread_inbox:
            for event in await self.tree.load_inbox(self.state.lifecycle.inbox_read_count):
                await self.append(event)
        self.dispatcher.raise_deferred_error()

    @property
    def has_work_between_steps(self) -> bool:
        """Whether `start_step` has an inbox event to apply, a consumer to wait for, or an error to raise."""
        is_consumer_behind = bool(self.consumer and self.consumer.is_behind)
        return self.writer.has_unread_inbox or is_consumer_behind or self.dispatcher.has_deferred_error

    async def expire_pending_items(self) -> None:
        """Post the expiry of each pending item whose time has come. `start_step` applies it."""
        now = get_clock().time()
        items = [call.pending for call in self.state.calls.open if call.pending]
        expired_ids = [item.id for item in items if item.expires_at is not None and item.expires_at <= now]
        for pending_id in expired_ids:
            await self.tree.expire_pending_item(pending_id)
        if expired_ids:
            await self.has_unread_cancel()  # refreshes the size of the inbox

    async def has_unread_cancel(self) -> bool:
        read_count = self.state.lifecycle.inbox_read_count
        unread_events = await self.tree.load_inbox(read_count)
        self.writer.inbox_count = max(self.writer.inbox_count, read_count + len(unread_events))
        return any(isinstance(event, Cancelled) for event in unread_events)

    def _handle_inbox_change(self, inbox_count: int) -> None:
        if self.cancellation.active_scope and inbox_count > self.state.lifecycle.inbox_read_count:
            self.cancellation.schedule_inbox_check(self.has_unread_cancel)

    def check_deadline(self) -> Ended | None:
        return self.cancellation.check_deadline()

    def open_cancel_scope(self, *, enforce_deadline: bool) -> AbstractAsyncContextManager[None]:
        return self.cancellation.open_scope(enforce_deadline and not self.state.turn.is_wrapping_up)
