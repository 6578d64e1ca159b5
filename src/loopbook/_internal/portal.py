"""Runs coroutines for synchronous callers, on an event loop in a background thread.

One long-lived loop keeps connections open between calls, and leaves the caller's own loop (Jupyter's) alone.
"""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any

from .shutdown import WRITE_GRACE_SECONDS, defer_sigterm
from .threads import DaemonExecutor

CANCEL_TIMEOUT_SECONDS = WRITE_GRACE_SECONDS + 3

# By the thread that needs them: None for all ordinary threads. An async tool that calls `run`
# blocks a portal's own thread, so that thread gets an event loop of its own.
_loops: dict[threading.Thread | None, asyncio.AbstractEventLoop] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loops.clear)


def _get_event_loop() -> asyncio.AbstractEventLoop:
    current_thread = threading.current_thread()
    blocked_portal_thread = current_thread if current_thread.name == "loopbook-portal" else None
    with _lock:
        if blocked_portal_thread not in _loops:
            loop = _loops[blocked_portal_thread] = asyncio.new_event_loop()
            loop.set_default_executor(DaemonExecutor())
            threading.Thread(target=_run_event_loop, args=(loop,), name="loopbook-portal", daemon=True).start()
        return _loops[blocked_portal_thread]


def _run_event_loop(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # from a tool: they reach its caller, and stop the loop too
            loop.run_forever()


@atexit.register
def _close_connections() -> None:
    for loop in _loops.values():
        wait([asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop)], timeout=0.5)


@contextmanager
def start_coroutine[T](create_coroutine: Callable[[], Coroutine[Any, Any, T]]) -> Iterator[Future[T]]:
    """Start a coroutine. Leaving the block early, as Ctrl-C does, cancels it and waits for its cleanup."""
    loop = _get_event_loop()
    outcome: Future[T] = Future()

    async def run_and_store_outcome() -> None:
        try:
            outcome.set_result(await create_coroutine())
        except BaseException as error:
            outcome.set_exception(error)

    with defer_sigterm():
        handle = asyncio.run_coroutine_threadsafe(run_and_store_outcome(), loop)
        try:
            yield outcome
        finally:
            if not (outcome.done() or sys.is_finalizing()):  # during finalization the loop's thread cannot run
                handle.cancel()
                with suppress(KeyboardInterrupt):  # a second Ctrl-C ends the wait
                    wait([outcome], timeout=CANCEL_TIMEOUT_SECONDS)


def run_sync[T](create_coroutine: Callable[[], Coroutine[Any, Any, T]]) -> T:
    with start_coroutine(create_coroutine) as outcome:
        # On Windows, a wait with no timeout does not see Ctrl-C.
        while not wait([outcome], timeout=1).done:
            pass
        return outcome.result()
