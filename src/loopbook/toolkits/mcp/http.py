"""The HTTP transports. The SDK's errors omit the status of a response, so it is recorded here."""

import re
from collections import deque
from contextlib import AsyncExitStack
from contextvars import ContextVar
from typing import Any

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from ..._internal.redaction import MIN_SECRET_LENGTH, redact_values, register_secret
from .auth import OAuth
from .oauth import build_http_auth, describe_oauth_error
from .server import Server

MAX_EVENT_BYTES = 100_000_000
MAX_RETAINED_SECRETS = 32
ACCESS_STATUSES = (401, 403, 429)  # the server works, but does not serve this client now

# Their values are removed from results, so a header that may hold an ordinary name, such as X-Project-Key, is not one.
_CREDENTIAL_HEADER = re.compile(r"(?!mcp-param-).*(?:auth(?:orization)?|token|secret|password|(?:api|access)[-_]?key)")

# The responses to the current MCP request. The SDK sends each request in its caller's context.
recorded_responses: ContextVar[list[httpx2.Response]] = ContextVar("recorded_responses")


class HttpEndpoint:
    """The credentials for one server. They outlive a session, so that a reconnect needs no new token."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._auth = build_http_auth(server)
        self._secrets: deque[str] = deque(maxlen=MAX_RETAINED_SECRETS)

    async def create_transport(self, stack: AsyncExitStack) -> Any:
        server = self._server
        assert not callable(server.headers)
        hooks: dict[str, list[Any]] = {"request": [self._record_secrets], "response": [self._record_response]}
        client = httpx2.AsyncClient(headers=dict(server.headers), auth=self._auth, timeout=None, event_hooks=hooks)
        if server.transport == "sse":
            return sse_client(
                server.url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MAX_EVENT_BYTES
            )
        await stack.enter_async_context(client)
        return streamable_http_client(server.url, http_client=client, max_sse_event_size=MAX_EVENT_BYTES)

    def redact_credentials(self, text: str) -> str:
        """Remove the credentials that were sent, which a server may quote in any of its messages."""
        return redact_values(text, tuple(self._secrets))

    async def _record_secrets(self, request: httpx2.Request) -> None:
        for name, value in request.headers.items():
            secret = value.rpartition(" ")[2]  # without a scheme such as Bearer
            if _CREDENTIAL_HEADER.fullmatch(name) and len(secret) >= MIN_SECRET_LENGTH:
                register_secret(secret)  # for error messages. The registry retains only the latest secrets
                if secret not in self._secrets:
                    self._secrets.append(secret)

    async def _record_response(self, response: httpx2.Response) -> None:
        if not response.has_redirect_location:
            recorded_responses.get([]).append(response)
        is_challenge = self._auth and Challenge.from_response(response, self._server.url)
        if self._server.transport == "sse" and response.is_error and not is_challenge:
            # After any other exception, the SDK's SSE transport leaves the request waiting for a response.
            raise OAuthError(f"HTTP status {response.status_code}")


def needs_authorization(error: BaseException, responses: list[httpx2.Response]) -> bool:
    return isinstance(error, AuthorizationRequiredError) or (bool(responses) and responses[-1].status_code == 401)


def describe_refusal(server: Server, error: BaseException, responses: list[httpx2.Response]) -> str | None:
    """Return the cause and its remedy, if the credentials or a rate limit made a request fail."""
    status = responses[-1].status_code if responses else 0
    if status == 429:
        retry_after = responses[-1].headers.get("Retry-After")
        unit = " seconds" if retry_after and retry_after.isdigit() else ""
        remedy = f"Retry after {retry_after:.40}{unit}" if retry_after else "Retry later"
        return f"its rate limit is exceeded (HTTP status 429). {remedy}"
    if status == 403:
        challenge = Challenge.from_response(responses[-1], server.url)
        scopes = " ".join(challenge.scopes) if challenge else ""
        remedy = f". It requires the scopes: {scopes:.200}" if scopes else ""
        return f"the credentials lack permission (HTTP status 403){remedy}"
    if isinstance(error, OAuthError) and not isinstance(error, AuthorizationRequiredError) and status in (0, 401):
        return f"authorization failed: {describe_oauth_error(server, error)}"
    if needs_authorization(error, responses):
        cause = "it requires valid credentials (HTTP status 401)" if status == 401 else "the login has expired"
        if isinstance(server.auth, OAuth):
            return f"{cause}. The user must log in: `loopbook mcp-client login FILE {server.name or 'NAME'}`"
        return cause
    return None
