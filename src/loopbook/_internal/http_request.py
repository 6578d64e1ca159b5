"""One HTTP request, with a size limit and a timeout. It follows no redirect and stores no cookie."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from ..errors import ToolError
from .clock import get_clock

USER_AGENT = "Mozilla/5.0 (compatible; loopbook)"
MAX_HEADER_BYTES = 65_536  # real sites send content security policies that exceed aiohttp's default

type SocketFactory = Callable[[Any], socket.socket]


class HttpResponse(NamedTuple):
    status: int
    body: bytes | None  # None if it exceeds `max_bytes`
    content_type: str = ""
    charset: str = ""
    location: str = ""


class NoResponseError(ToolError):
    """The request may have arrived. The message never quotes the URL or a header, which can contain secrets."""


class NotSentError(NoResponseError):
    """No connection was established, so the request was not sent."""


async def send_request(
    method: str,
    url: URL,
    *,
    timeout: float,
    max_bytes: int,
    socket_factory: SocketFactory | None = None,
    **options: Any,
) -> HttpResponse:
    """Send a request, passing `options` to aiohttp. Raises `NoResponseError` if there is no complete response.

    `timeout` is in seconds and covers the whole exchange. `max_bytes` applies to the decompressed body.
    """
    connected = asyncio.Event()
    try:
        async with (
            get_clock().timeout(timeout),
            _create_session(socket_factory, connected) as session,
            session.request(method, url, allow_redirects=False, **options) as response,
        ):
            return HttpResponse(
                status=response.status,
                body=await _read_body(response, max_bytes),
                content_type=response.content_type if "content-type" in response.headers else "",
                charset=response.charset or "",
                location=response.headers.get("location", ""),
            )
    except Exception as error:
        reason = _describe_error(error, timeout)
    # Raised outside the handler, so that `__context__` does not refer to an error that quotes the URL.
    raise NoResponseError(reason) if connected.is_set() else NotSentError(reason)


def parse_http_url(text: str) -> URL | None:
    """Return `text` as an http or https URL, or None if it is not one."""
    try:
        url = URL(text)
        return url if url.scheme in ("http", "https") and url.host else None
    except ValueError:
        return None


def _create_session(socket_factory: SocketFactory | None, connected: asyncio.Event) -> aiohttp.ClientSession:
    async def on_connected(*_: object) -> None:
        connected.set()

    trace_config = aiohttp.TraceConfig()
    trace_config.on_connection_create_end.append(on_connected)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(socket_factory=socket_factory),
        headers={"User-Agent": USER_AGENT},
        timeout=aiohttp.ClientTimeout(),
        trace_configs=[trace_config],
        max_field_size=MAX_HEADER_BYTES,
    )


async def _read_body(response: aiohttp.ClientResponse, max_bytes: int) -> bytes | None:
    if (response.content_length or 0) > max_bytes:
        return None
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > max_bytes:
            return None
    return bytes(body)


def _describe_error(error: Exception, timeout: float) -> str:
    descriptions: dict[type[Exception], str] = {  # subclasses come before their base classes
        TimeoutError: f"no complete answer came within {timeout:g} seconds",
        aiohttp.ClientConnectorDNSError: "the host name is not known",
        aiohttp.ClientConnectorCertificateError: "its TLS certificate is not trusted",
        aiohttp.ClientSSLError: "the TLS handshake failed",
        aiohttp.ClientProxyConnectionError: "the proxy cannot be reached",
        aiohttp.ClientHttpProxyError: "the proxy refused the connection",
        aiohttp.ClientConnectorError: "the connection was refused or the host is unreachable",
        aiohttp.ServerDisconnectedError: "the server closed the connection without answering",
        ValueError: "the address or a header is malformed",
    }
    for error_type, description in descriptions.items():
        if isinstance(error, error_type):
            return description
    return f"the connection broke ({type(error).__name__})"
