"""Runs a workflow's function on its own event loop, and passes its steps to the channel."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from typing import Any

from ..._internal.redaction import redact_secrets
from ...core.tool_calls import ToolCallState
from ...errors import StepFailed, UsageError
from ...tools.outcome import build_error_outcome
from ..programs.channel import CallChannel, CallRequest, ProgramFailed
from .errors import build_step_error
from .event_loop import WorkflowEventLoop

MAX_STEP_NAME_CHARS = 1_000
MAX_RESULTS_PER_BATCH = 500  # a long replay must not stall the other runs on the real event loop
MAX_CANCELLATION_ROUNDS = 10


class WorkflowInterpreter:
    def __init__(
        self, channel: CallChannel, run_function: Callable[[WorkflowInterpreter], Coroutine[Any, Any, str]]
    ) -> None:
        self.channel = channel
        self._loop = WorkflowEventLoop()  # type: ignore[abstract]
        self._futures: dict[str, asyncio.Future[ToolCallState]] = {}
        self._is_closed = False
        self._main_task = self._loop.create_task(run_function(self), context=copy_context())

    async def call[T](self, build_request: Callable[[], CallRequest], decode: Callable[[str], T]) -> T:
        """Await one step inside the workflow. Raises `StepFailed` if its result is an error."""
        try:
            request = build_request()
            self._check_request(request)
            self.channel.request_call(request)
            future = self._futures[request.name] = self._loop.create_future()
            try:
                call = await future
            except asyncio.CancelledError:
                self.channel.withdraw_call(request.name)
                raise
            assert call.result
            if call.result.is_error:
                raise build_step_error(call, self.channel.state.events[call.result_seq])
            return decode(call.result.text)
        except UsageError as error:
            if not isinstance(error, StepFailed):
                self._loop.usage_error = error
            raise

    def _check_request(self, request: CallRequest) -> None:
        if self._is_closed:  # a `finally` block runs when a waiting workflow is discarded
            raise asyncio.CancelledError
        if asyncio.get_running_loop() is not self._loop:
            raise UsageError("A step cannot call the methods of `flow`. Only the workflow's own code can.")
        name = request.name
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_STEP_NAME_CHARS):
            raise UsageError(f"A step's name is 1 to {MAX_STEP_NAME_CHARS:,} printable characters, not {name!r:.80}.")

    async def advance(self) -> str | None:
        while self._deliver_results():
            await asyncio.sleep(0)
        if self._loop.usage_error:
            raise self._loop.usage_error
        if not self._main_task.done():
            return None
        if self._main_task.cancelled():
            raise ProgramFailed("the workflow cancelled itself")
        self._check_child_failure()
        try:
            output: str = self._main_task.result()
        except* StepFailed as errors:
            failure = ProgramFailed(redact_secrets(str(_get_first_error(errors))))
        else:
            return output
        raise failure

    def _check_child_failure(self) -> None:
        """A workflow that is a tool fails as a tool does, since a model's arguments may have caused its exception."""
        error = self._main_task.exception()
        if isinstance(error, Exception) and self.channel.state.started.parent:
            error = _get_first_error(error)
            if not isinstance(error, StepFailed):
                raise ProgramFailed(build_error_outcome(error).text)

    def _deliver_results(self) -> bool:
        """Return whether more results may be ready."""
        self._loop.run_until_blocked()
        for _ in range(MAX_RESULTS_PER_BATCH):
            if self._main_task.done() or self._loop.usage_error or (call := self.channel.pop_result()) is None:
                return False
            future = self._futures.pop(call.call.id)
            if not future.cancelled():
                future.set_result(call)
                self._loop.run_until_blocked()
        return True

    async def suspend(self) -> bool:
        return True

    async def close(self) -> None:
        self._is_closed = True
        for _ in range(MAX_CANCELLATION_ROUNDS):
            for task in list(self._loop.tasks):
                task.cancel()
            self._loop.run_until_blocked()


def _get_first_error(error: BaseException) -> BaseException:
    return _get_first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
