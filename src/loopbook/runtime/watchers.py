"""Delivers events to watchers, without letting a watcher's exception interrupt a step."""

from asyncio import CancelledError
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct

from ..core.events import Delta, Event
from ..core.sink import Watcher
from ..core.view import RunView
from ..errors import RequeueRun, WatcherError


class StandbyWatcher(Struct, frozen=True, eq=False):
    """A watcher that neither stops nor delays a run until it `is_active`, so until then events may share commits."""

    watcher: Watcher
    is_active: Callable[[], bool]

    def __call__(self, run: RunView, event: Event | Delta) -> None:
        self.watcher(run, event)


def has_active_watcher(watchers: Sequence[Watcher]) -> bool:
    return any(not isinstance(watcher, StandbyWatcher) or watcher.is_active() for watcher in watchers)


class WatcherDispatcher:
    """Shared by a top-level run and its sub-agents, each of which calls `raise_deferred_error` between steps."""

    def __init__(self) -> None:
        self._deferred_error: WatcherError | None = None

    def dispatch(self, watchers: Sequence[Watcher], run: RunView, event: Event | Delta) -> None:
        """Keep the first exception, because raising it here would abort a request or leave a write in doubt."""
        for watcher in watchers:
            try:
                watcher(run, event)
            except RequeueRun:
                raise
            except (Exception, SystemExit, CancelledError) as cause:  # a watcher is sync, so no task was cancelled
                self._deferred_error = self._deferred_error or _build_watcher_error(watcher, run, event, cause)

    @property
    def has_deferred_error(self) -> bool:
        return self._deferred_error is not None

    def raise_deferred_error(self) -> None:
        if self._deferred_error:
            raise self._deferred_error


def _build_watcher_error(watcher: Watcher, run: RunView, event: Event | Delta, cause: BaseException) -> WatcherError:
    from .._internal.redaction import redact_secrets

    function = watcher.func if isinstance(watcher, partial) else watcher
    name = getattr(function, "__qualname__", type(function).__qualname__)
    detail = redact_secrets(f"{type(cause).__name__}: {cause}")
    error = WatcherError(f"Watcher {name} failed on the {event.kind} event of run {run.id}: {detail}")
    error.__cause__ = cause
    return error
