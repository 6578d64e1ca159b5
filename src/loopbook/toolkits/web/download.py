"""Downloads a URL that the model chose, connecting only to addresses that the guard allows."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from yarl import URL

from ..._internal.clock import get_clock
from ..._internal.http_request import HttpResponse, NoResponseError, parse_http_url, send_request
from ..._internal.proxies import get_proxy_url
from ...errors import ToolError
from .guard import AddressGuard

MAX_BYTES = 20_000_000
MAX_REDIRECTS = 5
MAX_URL_CHARS = 2_000
TIMEOUT_SECONDS = 30.0  # for a request and all of its redirects
REDIRECT_STATUSES = (301, 302, 303, 307, 308)


class Download(NamedTuple):
    url: str  # after redirects
    body: bytes
    content_type: str
    charset: str = ""


type Downloader = Callable[[URL], Awaitable[Download]]


def validate_url(text: str) -> URL:
    """Return `text` as an http or https URL without its fragment. Raises `ToolError` if it is not acceptable."""
    url = parse_http_url(text) if len(text) <= MAX_URL_CHARS else None
    if url is None or url.user or url.password:
        raise ToolError(
            f"Give an http or https address of at most {MAX_URL_CHARS:,} characters, with no password, "
            f"not {text!r:.100}."
        )
    return url.with_fragment(None)


async def download_page(guard: AddressGuard, url: URL) -> Download:
    try:
        async with get_clock().timeout(TIMEOUT_SECONDS):
            return await _follow_redirects(guard, url)
    except TimeoutError:
        raise ToolError(f"{url.host} took over {TIMEOUT_SECONDS:g} seconds. Try another source.") from None
    except NoResponseError as error:
        raise ToolError(f"Could not fetch {url}: {error}. Try another source.") from None


async def _follow_redirects(guard: AddressGuard, url: URL) -> Download:
    for _ in range(MAX_REDIRECTS + 1):
        if proxy := get_proxy_url(str(url)):
            response = await _request_through_proxy(guard, url, proxy)
        else:
            response = await _request_directly(guard, url)
        if response.status in REDIRECT_STATUSES and response.location:
            url = _resolve_redirect(url, response.location)
        elif not 200 <= response.status < 300:
            raise ToolError(f"{url} answered HTTP {response.status}. Try another source.")
        elif response.body is None:
            raise ToolError(f"{url} is over the limit of {MAX_BYTES:,} bytes. Try another source.")
        else:
            return Download(str(url), response.body, response.content_type, response.charset)
    raise ToolError(f"Gave up after {MAX_REDIRECTS} redirects. Try another source.")


def _resolve_redirect(url: URL, location: str) -> URL:
    try:
        return validate_url(str(url.join(URL(location))))
    except ToolError, ValueError:
        raise ToolError(f"{url} redirects to {location!r:.100}, which is not a usable web address.") from None


async def _send_get(url: URL, **options: Any) -> HttpResponse:
    return await send_request("GET", url, timeout=TIMEOUT_SECONDS, max_bytes=MAX_BYTES, **options)


async def _request_directly(guard: AddressGuard, url: URL) -> HttpResponse:
    """Check each address when its socket is created, which prevents DNS rebinding."""
    check_results: list[bool] = []

    def create_socket(address_info: Any) -> socket.socket:
        socket_domain, socket_type, protocol, _, socket_address = address_info
        address, port = socket_address[:2]
        is_allowed = guard.allows_address(url.raw_host or "", port, address)
        check_results.append(is_allowed)
        if not is_allowed:
            raise PermissionError
        return socket.socket(socket_domain, socket_type, protocol)

    try:
        return await _send_get(url, socket_factory=create_socket)
    except NoResponseError:
        if check_results and not any(check_results):
            raise _build_refusal_error(url) from None
        raise


async def _request_through_proxy(guard: AddressGuard, url: URL, proxy: str) -> HttpResponse:
    """Give the proxy an IP address that has been checked, because it would resolve a name without a check."""
    if guard.allows_name(url.raw_host or "", url.port or 0):
        return await _send_get(url, proxy=proxy)
    if url.scheme == "http" and url.port == 80:  # in plain HTTP a proxy rewrites Host, so the wrong site would respond
        url = url.with_scheme("https").with_port(None)
    host = url.raw_host or ""
    port = url.port or 0
    addresses = await _resolve_host(host, port)
    allowed_addresses = [address for address in addresses if guard.allows_address(host, port, address)]
    if not allowed_addresses:
        raise _build_refusal_error(url)
    headers = {"Host": url.host_port_subcomponent}
    return await _send_get(url.with_host(allowed_addresses[0]), proxy=proxy, headers=headers, server_hostname=host)


async def _resolve_host(host: str, port: int) -> list[str]:
    """Return the IP addresses of `host`, IPv4 first."""
    try:
        records = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        raise ToolError(f"{host} does not resolve here, so it cannot be checked. The user can allow it.") from None
    addresses = [str(socket_address[0]) for *_, socket_address in records]
    return sorted(addresses, key=lambda address: ":" in address)


def _build_refusal_error(url: URL) -> ToolError:
    return ToolError(f"Refused: {url.host_port_subcomponent} is not a public address. Only the user can allow it.")
