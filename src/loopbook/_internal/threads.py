"""Runs blocking work outside the event loop.

The standard executor is unsuitable: its size caps how many tools overlap, and it joins its threads
at exit, so one hung tool would hang the process.
"""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

IDLE_TIMEOUT_SECONDS = 30

executor_jobs: contextvars.ContextVar[list[threading.Event]] = contextvars.ContextVar("executor_jobs")
"""Receives an event for each job that the current tool submits to the executor. It is set when the job ends."""


class _ThreadPool:
    """Daemon threads, started one at a time while jobs wait, so a burst of quick jobs needs few."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.lock = threading.Lock()
        self.idle_thread_count = 0
        self.queued_job_count = 0

    def submit(self, job: Callable[[], None]) -> None:
        self._update_counts(idle_change=0, queued_change=1)
        self.jobs.put(job)

    def _update_counts(self, idle_change: int, queued_change: int) -> None:
        with self.lock:
            self.idle_thread_count += idle_change
            self.queued_job_count += queued_change
            if self.idle_thread_count or not self.queued_job_count:
                return
            self.idle_thread_count = 1
        threading.Thread(target=self._run_worker, name="loopbook-worker", daemon=True).start()

    def _run_worker(self) -> None:
        while True:
            try:
                job = self.jobs.get(timeout=IDLE_TIMEOUT_SECONDS)
            except Empty:
                self._update_counts(idle_change=-1, queued_change=0)
                return
            self._update_counts(idle_change=-1, queued_change=-1)
            job()
            del job
            self._update_counts(idle_change=1, queued_change=0)


_pool = _ThreadPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=partial(_ThreadPool.__init__, _pool))


class DaemonExecutor(ThreadPoolExecutor):
    """The same threads, in the one form that an event loop accepts for `asyncio.to_thread`."""

    def submit[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        if (jobs := executor_jobs.get(None)) is not None:
            jobs.append(finished := threading.Event())
            future.add_done_callback(lambda _: finished.set())

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        _pool.submit(job)
        return future


def run_in_thread[T](function: Callable[[], T]) -> asyncio.Future[T]:
    """Call a function in a thread. Cancelling the future abandons the call; it cannot stop it."""
    loop = asyncio.get_running_loop()
    context = contextvars.copy_context()
    future: asyncio.Future[T] = loop.create_future()

    def complete_future(setter: Callable[[Any], None], outcome: object) -> None:
        if not future.done():
            setter(outcome)

    def job() -> None:
        outcome: tuple[Callable[[Any], None], object]
        try:
            outcome = future.set_result, context.run(function)
        except StopIteration as error:  # a future cannot carry it
            outcome = future.set_exception, RuntimeError(repr(error)).with_traceback(error.__traceback__)
        except BaseException as error:
            outcome = future.set_exception, error
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(complete_future, *outcome)

    _pool.submit(job)
    return future


def is_async(function: object) -> bool:
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call_user_function[T](function: Callable[..., T | Awaitable[T]], *args: object) -> T:
    """Call a user's function, sync or async, without blocking the event loop."""
    result = function(*args) if is_async(function) else await run_in_thread(partial(function, *args))
    return await result if isinstance(result, Awaitable) else result


async def run_concurrently(coroutines: Sequence[Coroutine[Any, Any, None]]) -> None:
    """If one of `coroutines` fails, cancel the others and raise its exception without a group."""
    if len(coroutines) == 1:
        return await coroutines[0]
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
