"""The grace period in which a running write can finish after a cancellation or SIGTERM."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

WRITE_GRACE_SECONDS = 5.0

_running_writes: set[asyncio.Future[None]] = set()
_sigterm_scopes: set[object] = set()
_terminating = threading.Event()


async def run_with_grace_period[T](write: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run `write`. A cancellation propagates once it has finished, or after `WRITE_GRACE_SECONDS`."""
    await _suspend_if_terminating()
    loop = asyncio.get_running_loop()
    finished: asyncio.Future[None] = loop.create_future()

    async def write_and_notify() -> T:  # a done callback would take one more iteration of the event loop
        try:
            return await write()
        finally:
            if not finished.done():
                finished.set_result(None)

    with defer_sigterm():
        _running_writes.add(finished)
        try:
            task = asyncio.Task(write_and_notify(), loop=loop, eager_start=True)
            try:
                await finished
            except asyncio.CancelledError:
                await _wait_or_cancel(task)
                raise
        finally:
            _running_writes.discard(finished)
    await _suspend_if_terminating()
    return task.result()


async def _wait_or_cancel(task: asyncio.Task[Any]) -> None:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + WRITE_GRACE_SECONDS
    while not task.done() and (remaining_seconds := deadline - loop.time()) > 0:
        with suppress(asyncio.CancelledError):  # one cancel of a run arrives once for each level of sub-agents
            await asyncio.wait([task], timeout=remaining_seconds)
    task.cancel()
    await task


async def _suspend_if_terminating() -> None:
    """After SIGTERM no run continues, and the last write to finish ends the process."""
    if _terminating.is_set():
        if not _running_writes:
            _exit_by_sigterm()
        await asyncio.Future()


@contextmanager
def defer_sigterm() -> Iterator[None]:
    """Delay the default action of SIGTERM while writes run. A handler that the program installed is kept."""
    scope = object()
    if _is_main_thread():
        _sigterm_scopes.add(scope)
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL and not _terminating.is_set():
            signal.signal(signal.SIGTERM, _handle_sigterm)
    try:
        yield
    finally:
        _sigterm_scopes.discard(scope)
        if _is_main_thread() and not _sigterm_scopes:
            _restore_sigterm()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _restore_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is _handle_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _handle_sigterm(*_: object) -> None:
    _restore_sigterm()  # a second SIGTERM ends the process immediately
    _terminating.set()
    if not _running_writes:
        _exit_by_sigterm()
    threading.Timer(WRITE_GRACE_SECONDS, _exit_by_sigterm).start()


def _exit_by_sigterm() -> None:
    signal.raise_signal(signal.SIGTERM)
    os._exit(128 + signal.SIGTERM)  # process 1 of a container ignores the default action


def _reset_after_fork() -> None:
    _running_writes.clear()
    _sigterm_scopes.clear()
    _terminating.clear()
    _restore_sigterm()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
