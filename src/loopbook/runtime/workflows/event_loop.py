"""The event loop of one workflow. It has no I/O and no clock, so it knows exactly when every branch is blocked."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context
from typing import Any, NoReturn

from ...errors import UsageError


class WorkflowEventLoop(asyncio.AbstractEventLoop):
    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        self.usage_error: UsageError | None = None  # it ends the attempt, even if the workflow catches it
        self._ready: deque[asyncio.Handle] = deque()

    def run_until_blocked(self) -> None:
        """The calling task is suspended meanwhile, because a task cannot run inside another task."""
        if not self._ready:
            return
        outer_loop = asyncio.get_running_loop()
        outer_task = asyncio.current_task()
        assert outer_task
        asyncio._leave_task(outer_loop, outer_task)
        asyncio.events._set_running_loop(self)
        try:
            while self._ready:
                handle = self._ready.popleft()
                if not handle.cancelled():
                    handle._run()
        finally:
            asyncio.events._set_running_loop(outer_loop)
            asyncio._enter_task(outer_loop, outer_task)

    def call_soon(self, callback: Callable[..., object], *args: Any, context: Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = asyncio.Task(coro, loop=self, **options)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """An exception that nobody retrieves is a step's error, which the journal already has."""

    def _refuse_side_effect(self, *_: Any, **__: Any) -> NoReturn:
        self.usage_error = UsageError(
            "A workflow's own code runs again at each resume, so it cannot use I/O, threads or asyncio's timers. "
            "Move that code into a step, and use `flow.sleep`, or `tool(timeout=...)` on the step."
        )
        raise self.usage_error

    time = call_at = call_later = run_in_executor = call_soon_threadsafe = _refuse_side_effect  # type: ignore[assignment]
    getaddrinfo = create_connection = create_unix_connection = sock_connect = _refuse_side_effect
    subprocess_exec = subprocess_shell = add_reader = add_writer = _refuse_side_effect  # type: ignore[assignment]
