"""Calls a tool's function once, within its timeout, and tracks what it leaves running."""

import asyncio
import inspect
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from .._internal.clock import get_clock
from .._internal.threads import executor_jobs, run_in_thread
from .outcome import Outcome, build_error_outcome
from .pinned_text import get_pin
from .results import collect_items, serialize_result
from .subprocesses import find_subprocess

ABANDONED_WRITE_TIMEOUT_SECONDS = 10.0

# A thread cannot be stopped. By top-level run, these signal the end of each thread that outlives its write.
_abandoned_threads: dict[str, list[threading.Event]] = {}


async def invoke_function(
    function: Callable[[], object], is_async: bool, timeout: float | None, root_run_key: str | None
) -> Outcome:
    """Call `function` with a limit of `timeout` seconds.

    `root_run_key` tracks threads that outlive a write; it is None for reads.
    """
    is_read = root_run_key is None
    own_thread = threading.Event() if root_run_key and not is_async else None
    thread_ends = [own_thread] if own_thread else []
    context_token = executor_jobs.set(thread_ends)
    deadline = None if timeout is None else get_clock().timeout(timeout)
    try:
        async with deadline or nullcontext():
            value = (
                function() if is_async else await run_in_thread(partial(_call_in_thread, function, own_thread, is_read))
            )
            if inspect.isawaitable(value):
                value = await value
            if inspect.isasyncgen(value):
                value = await collect_items(value)
        thread_ends.clear()  # threads that a finished tool leaves running are not tracked
        return value if isinstance(value, Outcome) else _build_outcome(value, is_read)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        if deadline and deadline.expired():
            text = f"Timed out after {timeout:g} seconds."
            return Outcome(text, error=error, is_unknown=True, may_still_run=is_async)
        return build_error_outcome(error)
    finally:
        executor_jobs.reset(context_token)
        if root_run_key and (running := [thread_end for thread_end in thread_ends if not thread_end.is_set()]):
            _abandoned_threads.setdefault(root_run_key, []).extend(running)


def _build_outcome(value: object, is_read: bool) -> Outcome:
    text, media = serialize_result(value, is_read)
    is_text = isinstance(value, str | bytes | bytearray)
    return Outcome(text, media, pin=get_pin(value), result_format="text" if is_text else "json")


def _call_in_thread(function: Callable[[], object], thread_end: threading.Event | None, is_read: bool) -> object:
    """The result is serialized in the same thread, because it may be a generator or bound to that thread."""
    try:
        value = function()
        if inspect.isawaitable(value) or inspect.isasyncgen(value):
            return value
        return _build_outcome(value, is_read)
    finally:
        if thread_end:
            thread_end.set()


async def wait_for_subprocesses(call_key: str) -> int | None:
    """Wait a limited time for the subprocesses of a call to exit. Return the id of one that has not."""
    deadline = time.monotonic() + ABANDONED_WRITE_TIMEOUT_SECONDS
    while (pid := await run_in_thread(partial(find_subprocess, call_key))) and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
    return pid


async def wait_for_abandoned_threads(root_run_key: str) -> bool:
    """Wait a limited time for the threads of abandoned writes to end, and return whether they have."""
    deadline = time.monotonic() + ABANDONED_WRITE_TIMEOUT_SECONDS
    while not all(thread_end.is_set() for thread_end in _abandoned_threads.get(root_run_key, ())):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.02)
    _abandoned_threads.pop(root_run_key, None)
    return True
