"""Sends requests to one MCP server, and reconnects when the server has exited or does not respond."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import httpx2
import mcp_types as types
import msgspec
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from ..._internal.clock import get_clock
from ...errors import InDoubt, LoopbookError, ToolError, UsageError
from ...tools.error_codes import WriteEffect, classify_http_status
from .failures import RequestRejected, ServerError, build_reported_error
from .http import ACCESS_STATUSES, HttpEndpoint, describe_refusal, recorded_responses
from .listing import build_listing, fetch_tools
from .open_request import OpenRequest, ProgressCallback
from .server import Server
from .session import Session

HEALTH_CHECK_TIMEOUT_SECONDS = 10
MAX_LISTING_AGE_SECONDS = 300  # for a server whose notifications are lost, or that sends none

_REJECTION_CODES = (types.INVALID_PARAMS, types.INVALID_REQUEST, types.METHOD_NOT_FOUND)
_INVALID_STATE_DATA = {"reason": "invalid_request_state"}
_UNKNOWN_OUTCOME_CODES = (types.INTERNAL_ERROR, types.PARSE_ERROR, types.REQUEST_TIMEOUT)


class ReconnectingClient:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.listing = b""  # a `Listing` as JSON
        self.suspended_requests: dict[str, OpenRequest] = {}
        self._endpoint = HttpEndpoint(server) if server.url else None
        self._session = Session(server, self._endpoint)
        self._reconnect_lock = asyncio.Lock()
        self._listing_lock = asyncio.Lock()
        self._listed_at = time.monotonic()
        self._last_call_failed = False
        self._is_closed = False

    async def wait_until_started(self) -> None:
        client = await self._session.wait_until_ready(include_stderr=True)
        names = sorted(tool.name for tool in self._session.tools)
        if unknown_names := set(self.server.only or ()) - set(names):
            raise UsageError(f"{self.server.label} has no tool {min(unknown_names)!r}. Its tools: {', '.join(names)}.")
        self._store_listing(client, self._session.tools)

    async def close(self) -> None:
        self._is_closed = True
        for request in list(self._session.open_requests):
            if request.is_suspended:
                request.cancel()
        await self._session.close()

    def redact_credentials(self, text: str) -> str:
        return self._endpoint.redact_credentials(text) if self._endpoint else text

    @property
    def is_listing_stale(self) -> bool:
        is_old = time.monotonic() - self._listed_at > MAX_LISTING_AGE_SECONDS
        return is_old or self._session.may_have_new_tools or self._listing_lock.locked()

    async def refresh_listing(self) -> None:
        """List the tools again if they may have changed. If that fails, the earlier list stays."""
        async with self._listing_lock:
            session = self._session
            if session.may_have_new_tools or time.monotonic() - self._listed_at > MAX_LISTING_AGE_SECONDS:
                session.may_have_new_tools = False
                self._listed_at = time.monotonic()
                with suppress(Exception):
                    async with asyncio.timeout(min(HEALTH_CHECK_TIMEOUT_SECONDS, self.server.timeout)):
                        client = await session.wait_until_ready()
                        self._store_listing(client, await fetch_tools(client))

    def _store_listing(self, client: Client, tools: list[types.Tool]) -> None:
        text = msgspec.json.encode(build_listing(self.server, client, tools)).decode()
        self.listing = self.redact_credentials(text).encode()
        self._listed_at = time.monotonic()

    async def start_request(
        self, send: Callable[[Client, ProgressCallback], Awaitable[Any]], is_read: bool
    ) -> OpenRequest:
        # Without a health check, a write that is sent to a server that has already exited would be in doubt.
        client = await self._ensure_connected(check_health=self._last_call_failed or not is_read)
        request = OpenRequest(partial(send, client))
        self._session.open_requests.add(request)
        request.task.add_done_callback(lambda _, requests=self._session.open_requests: requests.discard(request))  # type: ignore[misc]
        return request

    async def await_request(self, request: OpenRequest, is_read: bool) -> Any:
        """Return the result of `request`, a question of the server, or the error that asks for a visit to a URL."""
        try:
            async with get_clock().timeout(self.server.timeout):
                return await request.wait_for_server()
        except Exception as error:
            if isinstance(error, MCPError) and error.code == types.URL_ELICITATION_REQUIRED:
                return error
            self._last_call_failed = True
            raise _convert_call_error(self.server, error, is_read, request.responses) from None
        finally:
            if not request.is_suspended:
                request.cancel()
            if self._session.may_notify_after_result:
                self._session.may_have_new_tools = True

    async def _ensure_connected(self, check_health: bool) -> Client:
        async with self._reconnect_lock:
            is_usable = self._session.client is not None
            if is_usable and check_health and not self._session.list_active_requests():
                is_usable = await self._is_responsive()
            if not is_usable:
                await self._session.close()
                if not self._is_closed:
                    self._session = Session(self.server, self._endpoint)
            self._last_call_failed = False
            try:
                client = await self._session.wait_until_ready()
            except ServerError as error:
                raise RequestRejected(f"Not run. {error}") from None
            if not is_usable:
                self._store_listing(client, self._session.tools)
            return client

    async def _is_responsive(self) -> bool:
        responses: list[httpx2.Response] = []
        token = recorded_responses.set(responses)
        try:
            async with get_clock().timeout(min(HEALTH_CHECK_TIMEOUT_SECONDS, self.server.timeout)):
                client = await self._session.wait_until_ready()
                await client.list_tools()
        except Exception as error:  # a new session would be refused too, and would lack the state of this one
            return responses[-1].status_code in ACCESS_STATUSES if responses else isinstance(error, OAuthError)
        finally:
            recorded_responses.reset(token)
        return True


def _convert_call_error(
    server: Server, error: Exception, is_read: bool, responses: list[httpx2.Response]
) -> LoopbookError:
    """Only a rejection by the server proves that a write had no effect. An internal error can come from a proxy."""
    statuses = [response.status_code for response in responses]
    unsent_effect = WriteEffect.NONE if isinstance(error, OAuthError) else WriteEffect.POSSIBLE
    http_effect = max(map(classify_http_status, statuses), default=unsent_effect)
    refusal = describe_refusal(server, error, responses)
    if isinstance(error, MCPError) and error.error.data == _INVALID_STATE_DATA:
        return RequestRejected(f"{server.label} refused the call: {error}", is_state_invalid=True)
    if http_effect is WriteEffect.NONE:
        if refusal:
            return RequestRejected(f"Not run: {server.label} refused the call, because {refusal}.")
        return RequestRejected(f"{server.label} refused the call with HTTP status {statuses[-1]}: {error}")
    if http_effect is WriteEffect.UNKNOWN:
        reason = f"failed with HTTP status {max(statuses)}"
    elif refusal:
        reason = f"accepted the call and then refused a request, because {refusal}"
    elif isinstance(error, TimeoutError):
        reason = f"timed out after {server.timeout:g} seconds"
    elif isinstance(error, ConnectionClosedError):
        reason = "closed the connection before it answered"
    elif isinstance(error, ServerError):
        reason = f"failed: {error}"
    elif not isinstance(error, MCPError):
        reason = f"gave no valid answer ({type(error).__name__})"
    elif error.code in _UNKNOWN_OUTCOME_CODES:
        reason = f"failed: {error}"
    elif error.code in _REJECTION_CODES:
        return RequestRejected(f"{server.label} refused the call: {error}")
    else:
        return build_reported_error(f"{server.label} failed: {error}", is_read)
    message = f"{server.label} {reason}"
    return ToolError(message) if is_read else InDoubt(message)
