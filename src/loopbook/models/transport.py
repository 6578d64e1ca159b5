"""Sends an HTTP request over a connection pool that has the lifetime of the event loop."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct

from . import tls
from .failures import Failure

if TYPE_CHECKING:
    import aiohttp

CONNECT_TIMEOUT_SECONDS = 20
MAX_ERROR_BYTES = 1_000_000


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    error: bytes = b""  # the body, unless the status is 200


class Route(Struct, frozen=True, dict=True):
    url: str
    proxy_url: str | None
    read_timeout: float  # seconds
    ssl_context: ssl.SSLContext | None = None
    uses_environment: bool = False  # whether the server may receive the environment's client certificate

    @cached_property
    def request_arguments(self) -> dict[str, Any]:
        import aiohttp
        import yarl

        timeout = aiohttp.ClientTimeout(sock_connect=min(CONNECT_TIMEOUT_SECONDS, self.read_timeout))
        # Following a redirect would send the API key to its target.
        return {"url": yarl.URL(self.url), "proxy": self.proxy_url, "timeout": timeout, "allow_redirects": False}

    async def get_ssl_context(self) -> ssl.SSLContext | bool:
        """Return aiohttp's `ssl` argument."""
        if self.request_arguments["url"].scheme != "https":
            return True
        if not self.ssl_context and tls.uses_default_settings(self.uses_environment):
            return True  # aiohttp has loaded the trust store at import, and loading it again would delay a cold start
        return self.ssl_context or await tls.get_ssl_context(self.uses_environment)

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc


# Each value holds a session and the async generator that closes it.
_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncIterator[object]]] = {}
_inherited_sessions: list[object] = []


def _detach_inherited_sessions() -> None:
    """Keep the parent's sessions referenced in a forked child, where closing them would break its connections."""
    _inherited_sessions.extend(_sessions.values())
    _sessions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_inherited_sessions)


async def _get_session(loop: asyncio.AbstractEventLoop) -> aiohttp.ClientSession:
    if loop not in _sessions:
        generator = _open_session(loop)
        _sessions[loop] = (await anext(generator), generator)
    return _sessions[loop][0]


async def _open_session(loop: asyncio.AbstractEventLoop) -> AsyncIterator[aiohttp.ClientSession]:
    """Yield one session. An event loop closes its async generators at shutdown, and has no other shutdown hook."""
    import aiohttp

    connector = aiohttp.TCPConnector(limit=0)
    try:
        async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session:
            yield session
    finally:
        _sessions.pop(loop, None)


async def send_request(
    route: Route, headers: Mapping[str, str], body: memoryview, feed: Callable[[bytes], None], method: str = "POST"
) -> Response:
    """Send `body`, and call `feed` with each chunk of a successful response. Raise `Failure` on a network error."""
    import aiohttp

    loop = asyncio.get_running_loop()
    session = await _get_session(loop)
    # aiohttp's read timeout sets a timer for every chunk, and none while the request is being sent.
    # This deadline covers sending too, and is rescheduled at most once per `reschedule_interval`.
    reschedule_interval = route.read_timeout / 20
    timeout = route.read_timeout + reschedule_interval
    scheduled_at = loop.time()
    try:
        arguments: dict[str, Any] = route.request_arguments | {"headers": headers, "ssl": await route.get_ssl_context()}
        async with (
            asyncio.timeout_at(scheduled_at + timeout) as deadline,
            session.request(method, data=aiohttp.BytesPayload(body), **arguments) as response,
        ):
            error_body = bytearray()
            consume = feed if response.status == 200 else error_body.extend
            while len(error_body) < MAX_ERROR_BYTES and (chunk := await response.content.readany()):
                consume(chunk)
                if loop.time() > scheduled_at + reschedule_interval:
                    scheduled_at = loop.time()
                    deadline.reschedule(scheduled_at + timeout)
            return Response(response.status, response.headers, bytes(error_body))
    except (aiohttp.ClientError, OSError) as error:
        raise _classify_network_error(error, route) from error


def _classify_network_error(error: Exception, route: Route) -> Failure:
    import aiohttp

    host = route.host
    if isinstance(error, aiohttp.ServerDisconnectedError):  # usually an idle connection that the server had closed
        return Failure(f"{host} closed the connection.", retry_after=0)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        message = f"The certificate of {host} is not trusted: {error.certificate_error}."
        return Failure(f"{message} Add its authority to the system's trust store, or set SSL_CERT_FILE.", "fatal")
    if alert := _find_certificate_alert(error):
        return Failure(f"{host} requires a valid client certificate ({alert}). Set LOOPBOOK_CLIENT_CERT.", "fatal")
    if isinstance(error, aiohttp.ClientConnectorError):
        # asyncio's message does not mention the refusal, and on Windows neither does the errno.
        reason = "Connection refused" if isinstance(error.os_error, ConnectionRefusedError) else error.strerror
        message = f"Cannot connect to {host} ({reason}). Check the base URL, and that the server is running."
        return Failure(message, is_unreachable=True)
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return Failure(f"Connect timeout: {host} does not accept connections. Check the base URL.", is_unreachable=True)
    if isinstance(error, TimeoutError):
        return Failure(
            f"Read timeout: no data from {host} for {route.read_timeout:g} seconds. Increase Model(timeout=...)."
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):  # its own message contains the proxy's password
        return Failure(f"The proxy refused the connection to {host}: HTTP {error.status}.")
    return Failure(f"The connection to {host} failed ({type(error).__name__}).")


def _find_certificate_alert(error: BaseException | None) -> str | None:
    """Return the TLS alert with which the server rejected the client certificate, if that caused `error`."""
    while error:
        reason = getattr(error, "reason", None) if isinstance(error, ssl.SSLError) else None
        if reason and "_ALERT_" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason):
            return str(reason)
        error = error.__cause__
    return None
