"""A request that awaits its response. Before protocol version 2026-07-28, a server asks its questions meanwhile."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import httpx2
import mcp_types as types

from .http import recorded_responses

type ProgressCallback = Callable[[float, float | None, str | None], Awaitable[None]]
type Elicitation = tuple[types.ElicitRequestParams, asyncio.Future[types.ElicitResult]]

current_request: ContextVar[OpenRequest] = ContextVar("current_request")


class OpenRequest:
    """Sends a request in a task of its own, which can outlive the call that started it."""

    def __init__(self, send: Callable[[ProgressCallback], Awaitable[Any]]) -> None:
        self.responses: list[httpx2.Response] = []
        self.on_progress: Callable[[str], None] | None = None
        self.is_suspended = False  # a person has its question, and nothing awaits it
        self._elicitations: list[Elicitation] = []
        self._changed = asyncio.Event()
        self.task = asyncio.create_task(self._send(send))
        self.task.add_done_callback(self._handle_completion)

    async def wait_for_server(self) -> Any:
        """Return the result, or the parameters of the server's next question."""
        self.is_suspended = False
        while not (self.task.done() or self._elicitations):
            self._changed.clear()
            await self._changed.wait()
        if self.task.done():
            return self.task.result()
        self.is_suspended = True
        return self._elicitations[0][0]

    async def ask_question(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        answer: asyncio.Future[types.ElicitResult] = asyncio.get_running_loop().create_future()
        self._elicitations.append((params, answer))
        self._changed.set()
        return await answer

    def answer_question(self, result: types.ElicitResult) -> None:
        _, answer = self._elicitations.pop(0)
        if not answer.done():  # the server may have withdrawn the question
            answer.set_result(result)

    def cancel(self) -> None:
        while self._elicitations:
            self.answer_question(types.ElicitResult(action="cancel"))
        self.task.cancel()

    async def _send(self, send: Callable[[ProgressCallback], Awaitable[Any]]) -> Any:
        current_request.set(self)
        recorded_responses.set(self.responses)
        return await send(self._report_progress)

    async def _report_progress(self, progress: float, total: float | None, message: str | None) -> None:
        amount = f"{progress:.12g}/{total:.12g}" if total else f"{progress:.12g}"
        if self.on_progress:
            self.on_progress(f"{message} ({amount})" if message else amount)

    def _handle_completion(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # marks it as retrieved, because a suspended request may never be awaited again
        self._changed.set()
