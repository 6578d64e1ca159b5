"""One session with an MCP server, from the start of the transport until it closes."""

import asyncio
import contextvars
import logging
import math
import os
import tempfile
from contextlib import AsyncExitStack
from typing import IO, Any

import anyio
import httpx2
import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.subscriptions import ListenNotSupportedError
from mcp.shared.exceptions import MCPError

from ..._internal.redaction import redact_secrets
from .failures import AuthorizationRequired, ServerError
from .http import HttpEndpoint, describe_refusal, needs_authorization, recorded_responses
from .listing import fetch_tools
from .open_request import OpenRequest, current_request
from .server import Server

STDERR_TAIL_CHARS = 400
RESUBSCRIBE_SECONDS = 5

# The SDK logs a traceback for each line of a server's output that is not JSON-RPC.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Session:
    """Connects when it is created. One task opens and closes the transport, as the SDK requires."""

    def __init__(self, server: Server, endpoint: HttpEndpoint | None) -> None:
        self.server = server
        self.client: Client | None = None  # set while connected
        self.tools: list[types.Tool] = []  # as listed at the start
        self.open_requests: set[OpenRequest] = set()
        self.may_have_new_tools = False
        self._uses_subscription = True
        self._endpoint = endpoint
        self._failure_reason = "it was closed"
        self._failure_type = ServerError
        self._stderr_tail = ""
        self._startup_finished = asyncio.Event()
        self._cancel_scope = anyio.CancelScope(deadline=anyio.current_time() + server.start_timeout)
        # The session outlives the call that reconnects, so it must not inherit that call's context.
        self._task = asyncio.create_task(self._run_session(), context=contextvars.Context())

    @property
    def announces_changes(self) -> bool:
        capability = self.client.server_capabilities.tools if self.client else None
        return bool(capability and capability.list_changed)

    @property
    def may_notify_after_result(self) -> bool:
        """Whether the notification of a change that a call made can arrive after the result of that call.

        Without a subscription, stdio and SSE deliver both in the order in which the server sent them.
        """
        has_one_stream = not self.server.url or self.server.transport == "sse"
        return self.announces_changes and (self._uses_subscription or not has_one_stream)

    def list_active_requests(self) -> list[OpenRequest]:
        return [request for request in self.open_requests if not request.is_suspended]

    async def wait_until_ready(self, include_stderr: bool = False) -> Client:
        """Return the client, or raise `ServerError`. A server's stderr can contain secrets, so no model may get it."""
        await self._startup_finished.wait()
        if self.client is not None:
            return self.client
        message = f"Cannot connect to {self.server.label}: {self._failure_reason}."
        if include_stderr and self._stderr_tail:
            message += f" Its stderr: {self._stderr_tail}."
        raise self._failure_type(redact_secrets(message))

    async def close(self) -> None:
        self._cancel_scope.cancel()
        await asyncio.shield(self._task)

    async def _run_session(self) -> None:
        responses: list[httpx2.Response] = []
        recorded_responses.set(responses)
        with tempfile.TemporaryFile("a+", errors="replace") as stderr:
            try:
                with self._cancel_scope:
                    await self._connect_until_cancelled(stderr)
                self._failure_reason = f"no answer in {self.server.start_timeout:g} seconds"
            except Exception as error:
                self._record_failure(error, responses)
            self._stderr_tail = _read_tail(stderr)
            self.client = None
            self._startup_finished.set()

    async def _connect_until_cancelled(self, stderr: Any) -> None:
        async with AsyncExitStack() as stack:
            if self._endpoint:
                transport = await self._endpoint.create_transport(stack)
            else:
                transport = _create_stdio_transport(self.server, stderr)
            client = Client(
                transport,
                cache=None,
                validate_tool_results=False,
                mode="legacy" if self.server.transport == "sse" else "auto",
                elicitation_callback=self._route_question,
                message_handler=self._handle_message,
            )
            await stack.enter_async_context(client)
            self.tools = await fetch_tools(client)
            self.client = client
            self._cancel_scope.deadline = math.inf
            self._startup_finished.set()
            if self.announces_changes:
                await self._subscribe_to_changes(client)
            await anyio.sleep_forever()

    async def _subscribe_to_changes(self, client: Client) -> None:
        """An older server sends its notifications without a subscription."""
        while True:
            recorded_responses.set([])
            try:
                async with client.listen(tools_list_changed=True) as subscription:
                    self.may_have_new_tools = True  # a change may have preceded the subscription
                    async for _ in subscription:
                        self.may_have_new_tools = True
            except ListenNotSupportedError:
                self._uses_subscription = False
                return
            except Exception as error:
                if isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND:
                    return
            await anyio.sleep(RESUBSCRIBE_SECONDS)

    async def _handle_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.may_have_new_tools = True

    async def _route_question(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        """Over stdio, a question does not name its request. It must not reach the person of another run."""
        request = current_request.get(None)
        candidates = [request] if request else self.list_active_requests()
        if len(candidates) != 1:
            message = f"The question cannot be attributed to one call: {len(candidates)} calls are in progress."
            return types.ErrorData(code=types.INVALID_REQUEST, message=message)
        return await candidates[0].ask_question(params)

    def _record_failure(self, error: BaseException, responses: list[httpx2.Response]) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if needs_authorization(error, responses):
            self._failure_type = AuthorizationRequired
        self._failure_reason = describe_refusal(self.server, error, responses) or self._describe_error(error, responses)

    def _describe_error(self, error: BaseException, responses: list[httpx2.Response]) -> str:
        if responses and responses[-1].is_error:
            return f"HTTP status {responses[-1].status_code}"
        if isinstance(error, httpx2.LocalProtocolError):  # its message quotes the header
            return "a header is not valid"
        text = str(error).rstrip(".") or type(error).__name__
        return text.replace(self.server.url, "its url") if self.server.url else text


def _create_stdio_transport(server: Server, stderr: Any) -> Any:
    assert not callable(server.env)
    parameters = StdioServerParameters(
        command=os.path.expanduser(server.command),
        args=[str(argument) for argument in server.args],
        env={name: str(value) for name, value in server.env.items()},
        cwd=server.cwd and os.path.expanduser(server.cwd),
    )
    return stdio_client(parameters, stderr)


def _read_tail(file: IO[str]) -> str:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - STDERR_TAIL_CHARS))
    return " ".join(file.read(STDERR_TAIL_CHARS).split()).rstrip(".")
