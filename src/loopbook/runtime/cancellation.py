"""Deadlines and cancel scopes: how a time limit, or a cancel from any process, interrupts a step."""

import asyncio
import weakref
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import TracebackType
from typing import Any, NamedTuple

from .._internal.clock import get_clock
from ..core.events import Ended, ExceededLimit, ReasonCode
from ..core.lifecycle import Lifecycle
from ..core.limits import Limits
from ..core.sink import StaleAction
from ..errors import LoopbookError

type InboxCheck = Callable[[], Coroutine[Any, Any, bool]]


class Deadline(NamedTuple):
    monotonic_time: float
    limit_seconds: float  # the time limit behind it, which may be that of an ancestor
    reason_code: ReasonCode

    @property
    def remaining_seconds(self) -> float:
        return self.monotonic_time - get_clock().monotonic()


class TurnInterruption:
    """Ends a turn early for a new message. Like a time limit, it interrupts requests and reads, but never a write."""

    def __init__(self, root_run_id: str) -> None:
        self.root_run_id = root_run_id
        self.is_requested = False
        self.controllers: weakref.WeakSet[CancellationController] = weakref.WeakSet()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Apply to the run and its sub-agents when they are executed within the block."""
        token = _current_interruption.set(self)
        try:
            yield
        finally:
            _current_interruption.reset(token)

    def request(self) -> None:
        self.is_requested = True
        for controller in self.controllers:
            if controller.active_scope and controller.active_scope.enforces_deadline:
                controller.active_scope.interrupt()


_current_interruption: ContextVar[TurnInterruption | None] = ContextVar("current_interruption", default=None)


class CancellationController:
    """Interrupts the active scope of one run."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._interruption: TurnInterruption | None = None
        interruption = _current_interruption.get()
        # A tool may start an unrelated run, which inherits the context variable.
        if interruption and f"{run_id}/".startswith(f"{interruption.root_run_id}/"):
            interruption.controllers.add(self)
            self._interruption = interruption
        self.deadline: Deadline | None = None
        self.active_scope: CancelScope | None = None
        self._loop = asyncio.get_running_loop()
        self._inbox_check: asyncio.Task[None] | None = None

    def set_deadline(self, limits: Limits, lifecycle: Lifecycle, inherited: Deadline | None) -> None:
        """Use the earliest of the run's own time limits and the `inherited` deadline of its parent."""
        deadlines = [inherited] if inherited else []
        run_started_at = get_clock().monotonic() - lifecycle.active_seconds
        if limits.seconds is not None:
            deadlines.append(Deadline(run_started_at + limits.seconds, limits.seconds, "time_limit"))
        if limits.turn_seconds is not None:
            turn_started_at = run_started_at + lifecycle.seconds_before_turn
            deadlines.append(Deadline(turn_started_at + limits.turn_seconds, limits.turn_seconds, "turn_time_limit"))
        self.deadline = min(deadlines, default=None)

    def check_deadline(self) -> Ended | None:
        """Return how the run ends if its time is up, or a new message has interrupted its turn."""
        if self._interruption and self._interruption.is_requested:
            is_root = self._run_id == self._interruption.root_run_id
            return Ended("queued" if is_root else "stopped", "a new message interrupted it", "cancelled")
        deadline = self.deadline
        if deadline is None or deadline.remaining_seconds > 0:
            return None
        figures = ExceededLimit(deadline.limit_seconds, deadline.limit_seconds - deadline.remaining_seconds)
        reason = f"{deadline.reason_code.replace('_', ' ')} of {deadline.limit_seconds:g} seconds reached"
        return Ended("stopped", reason, deadline.reason_code, figures)

    def open_scope(self, enforce_deadline: bool) -> CancelScope:
        timeout = self.deadline.remaining_seconds if self.deadline and enforce_deadline else None
        if enforce_deadline and self._interruption and self._interruption.is_requested:
            timeout = 0
        return CancelScope(self, timeout, enforce_deadline)

    def schedule_inbox_check(self, has_unread_cancel: InboxCheck) -> None:
        """Interrupt the active scope soon, if the inbox holds a cancel. Any thread may call this."""
        with suppress(RuntimeError):  # the event loop has closed
            self._loop.call_soon_threadsafe(self._start_inbox_check, has_unread_cancel)

    def _start_inbox_check(self, has_unread_cancel: InboxCheck) -> None:
        if self._inbox_check is None or self._inbox_check.done():
            self._inbox_check = self._loop.create_task(self._interrupt_if_cancelled(has_unread_cancel))

    async def _interrupt_if_cancelled(self, has_unread_cancel: InboxCheck) -> None:
        scope = self.active_scope
        with suppress(LoopbookError):  # the run meets the same error at its next append
            if scope and await has_unread_cancel() and scope is self.active_scope:
                scope.interrupt()


class CancelScope:
    """An `async with` block that ends early, without an exception, on an interrupt, a timeout or `StaleAction`."""

    def __init__(self, controller: CancellationController, timeout: float | None, enforces_deadline: bool) -> None:
        self.enforces_deadline = enforces_deadline
        self._controller = controller
        self._timeout = get_clock().timeout(timeout)

    def interrupt(self) -> None:
        if not self._timeout.expired():
            self._timeout.reschedule(0)

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._controller.active_scope = self

    async def __aexit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        self._controller.active_scope = None
        try:
            await self._timeout.__aexit__(error_type, error, traceback)
        except TimeoutError:
            return True
        return error_type is StaleAction
