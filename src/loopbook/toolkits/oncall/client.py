"""Sends requests to the configured endpoints, and formats their responses with secrets redacted."""

import json
from typing import Any

from ..._internal.http_request import HttpResponse, send_request
from ..._internal.proxies import get_proxy_url
from ..._internal.redaction import Redactor
from .config import MAX_TIMEOUT_SECONDS, Endpoint

MAX_RESPONSE_BYTES = 2_000_000
MAX_RESULT_CHARS = 6_000
TOOL_TIMEOUT_SECONDS = MAX_TIMEOUT_SECONDS + 15  # so that an endpoint's own timeout expires first


async def request_endpoint(method: str, endpoint: Endpoint, **options: Any) -> HttpResponse:
    return await send_request(
        method,
        endpoint.url,
        timeout=endpoint.timeout,
        max_bytes=MAX_RESPONSE_BYTES,
        headers=endpoint.headers,
        proxy=get_proxy_url(str(endpoint.url.with_user(None))),
        **options,
    )


def parse_body(response: HttpResponse) -> object:
    """Return the body as parsed JSON, or else as text. Parsing removes escapes that would hide a secret."""
    text = (response.body or b"").decode("utf-8-sig", "replace")
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def format_response(response: HttpResponse, redactor: Redactor, max_chars: int) -> str:
    if response.body is None:
        body = f"[over {MAX_RESPONSE_BYTES:,} bytes]"
    else:
        body = format_value(parse_body(response), redactor, max_chars)
    return f"HTTP {response.status} {body}".strip()


def format_value(value: object, redactor: Redactor, max_chars: int) -> str:
    """Return `value` as one line. All text from a server passes through here.

    Redaction precedes truncation, which could otherwise leave part of a secret.
    """
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    prefix_chars = 10 * max_chars  # some of the prefix may be whitespace
    line = " ".join(redactor.redact_prefix(text, prefix_chars).split())
    is_complete = len(line) <= max_chars and len(text) <= prefix_chars
    return line if is_complete else f"{line[:max_chars]}[cut]"
