"""A recorded request as a POSIX shell command that sends the same bytes again."""

import re
from shlex import quote
from typing import Any

from ..console.text import escape_control_characters
from ..core.events import Configured, Endpoint, Requested
from ..errors import NotFound
from ..journal.run import Run
from ..models.address import URL_PATH_VARIABLE, URL_QUERY_VARIABLE


def build_curl_command(run: Run[Any], request_number: int) -> str:
    """The body is piped from the shell's builtin printf, because it can exceed the size limit of an argument."""
    body = run.request(request_number).decode(errors="surrogateescape")
    endpoint, *alternatives = _find_endpoints(run, request_number)
    lines = [
        f"{_build_printf_command(body)} |",
        f"  curl -sS --no-buffer --globoff --url {_quote_url(escape_control_characters(endpoint.url))} \\",
    ]
    for name, value in {"content-type": "application/json", **endpoint.headers}.items():
        header = escape_control_characters(f"{name}: {value}")
        lines.append(f"  -H {_quote_header(header)} \\")
    lines.append("  --data-binary @-")
    for alternative in alternatives:
        lines.append(f"# A fallback has the same name, so this may have gone to {alternative.url!a}.")
    return "\n".join(lines)


def _find_endpoints(run: Run[Any], request_number: int) -> list[Endpoint]:
    """Return the endpoints that were configured for the request's model when it was sent."""
    request_seq = run.view.request_seqs[request_number - 1]
    *earlier_events, request = run.view.events[: request_seq + 1]
    assert isinstance(request, Requested)
    configured = next((event.endpoints for event in reversed(earlier_events) if isinstance(event, Configured)), ())
    endpoints = [endpoint for endpoint in configured if endpoint.model == request.model]
    if not endpoints:
        raise NotFound(f"No endpoint is recorded for request {request_number} of run {run.id}.")
    return endpoints


def _quote_url(url: str) -> str:
    """Quote `url` as one shell word, in which URL_PATH_VARIABLE and URL_QUERY_VARIABLE are expanded and must be set."""
    variables = (URL_PATH_VARIABLE, URL_QUERY_VARIABLE)
    parts = re.split(f"({'|'.join(map(re.escape, variables))})", url)
    return "".join(f'"{part.removesuffix("}")}:?}}"' if part in variables else quote(part) for part in parts if part)


def _quote_header(header: str) -> str:
    """Quote `header` as one shell word, in which only $NAME is expanded."""
    escaped = re.sub(r'[\\"`]|\$(?![A-Za-z_])', r"\\\g<0>", header)
    escaped = escaped.replace("!", "\"'!'\"")  # only single quotes prevent history expansion
    return f'"{escaped}"'


def _build_printf_command(body: str) -> str:
    """Characters that a terminal would interpret are written as octal escapes."""
    unsafe_characters = [character for character in set(body) if escape_control_characters(character) != character]
    if not unsafe_characters:
        return f"printf %s {quote(body)}"
    escapes = {ord(character): _escape_as_octal(character) for character in ["\\", *unsafe_characters]}
    return f"printf %b {quote(body.translate(escapes))}"


def _escape_as_octal(character: str) -> str:
    return "".join(f"\\0{byte:03o}" for byte in character.encode(errors="surrogateescape"))
