"""The exception for a failed request, and the parser of providers' error bodies."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from ..core.events import FailureCause, WindowSource
from ..core.messages import Usage

MAX_MESSAGE_CHARS = 1_000


class Failure(Exception):
    """One attempt at a request failed.

    Attributes:
        cause: The category of the failure, which determines the recovery.
        retry_after: The number of seconds that the server asks the client to wait before a retry.
        window: The context window in tokens, if an overflow reveals it.
        window_source: How `window` was determined.
        exceeds_byte_limit: The request body is too large in bytes, rather than in tokens.
        is_invalid_request: The server rejected the request body for an unrecognized reason.
        is_unreachable: No connection to the server could be established.
        status: The HTTP status that most hosts use for this error, or None if the server sent no error.
        description: The error's message, its codes and the request parameters that it names.
        tokens_per_minute: The token rate limit that the error states.
        dropped_features: The optional features that the next attempt omits, if they change.
        omitted_media: The indexes of the messages whose media the next attempt omits, if they change.
        usage: The tokens that were billed for the attempt.
        usage_is_estimated: The server did not report all of `usage`.
        cost: The cost of `usage` in US dollars, or None if the model has no price.
        response: The response body received before the failure.
    """

    def __init__(
        self,
        message: str,
        cause: FailureCause = "transient",
        *,
        retry_after: float | None = None,
        window: int | None = None,
        window_source: WindowSource = "stated",
        exceeds_byte_limit: bool = False,
        is_invalid_request: bool = False,
        is_unreachable: bool = False,
    ) -> None:
        super().__init__(message)
        self.cause: FailureCause = cause
        self.retry_after = retry_after
        self.window = window
        self.window_source: WindowSource = window_source
        self.exceeds_byte_limit = exceeds_byte_limit
        self.is_invalid_request = is_invalid_request
        self.is_unreachable = is_unreachable
        self.status: int | None = None
        self.description = ""
        self.tokens_per_minute: int | None = None
        self.dropped_features: frozenset[str] = frozenset()
        self.omitted_media: tuple[int, ...] | None = None
        self.usage = Usage()
        self.usage_is_estimated = False
        self.cost: float | None = 0.0
        self.response = b""

    @property
    def is_throttled(self) -> bool:
        """Whether the server asks for fewer requests, which concerns every run that uses it."""
        return self.cause == "transient" and self.status in (429, 503, 529)

    def check_token_rate_limit(self, request_tokens: int) -> None:
        """Become an overflow if `request_tokens` alone exceeds `tokens_per_minute`, since no wait can then help."""
        if self.tokens_per_minute and request_tokens > self.tokens_per_minute:
            self.args = (f"{self} This request alone exceeds the limit of {self.tokens_per_minute:,} tokens a minute.",)
            self.cause = "overflow"
            self.window = self.tokens_per_minute
            self.window_source = "inferred"


def create_truncation_failure() -> Failure:
    return Failure("The response ended before the reply was complete.")


class ErrorBody(NamedTuple):
    text: str  # the entire body
    message: str
    codes: list[str]
    parameters: list[str]  # the request fields that the error names outside its message

    @property
    def message_and_codes(self) -> str:
        return " ".join([self.message, *self.codes])


def parse_error_body(body: bytes) -> ErrorBody:
    """Extract an error's message and codes from any depth of nesting."""
    text = body.decode(errors="replace")
    node: Any = text
    with suppress(ValueError, RecursionError):
        node = json.loads(text)
    if isinstance(node, list) and node:
        node = node[0]
    codes: list[str] = []
    parameters: list[str] = []
    upstream_error = ""
    while isinstance(node, dict):
        codes += [str(node[key]) for key in ("status_code", "code", "type") if node.get(key)]
        if node.get("param"):
            parameters.append(str(node["param"]))
        if isinstance(node.get("details"), dict):
            codes.append(str(node["details"].get("error_code")))
        if isinstance(node.get("metadata"), dict):  # a router's own message is generic
            upstream_error = node["metadata"].get("raw") or ""
        child = node.get("error") or node.get("message") or node.get("detail")
        if not child:
            break
        node = child
    message = f"{node}: {upstream_error}" if upstream_error else str(node)
    single_line = " ".join(message.split())[:MAX_MESSAGE_CHARS]
    return ErrorBody(text, single_line or "(no message)", codes, parameters)
