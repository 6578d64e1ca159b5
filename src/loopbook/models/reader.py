"""Feeds a response body to a decoder as it arrives, either as one JSON document or as server-sent events."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import msgspec

from ..core.events import Replied
from ..core.messages import Call, Usage
from ..core.tokens import estimate_text_tokens
from .failures import Failure
from .protocols.base import Decoder, encode

MAX_RESPONSE_BYTES = 200_000_000
MAX_DOCUMENT_BYTES = 30_000_000  # for one event or non-streamed body; parsing can take 25 times as much memory
MAX_REJECTED_BYTES = 1_000_000  # kept of a larger response, because redacting and storing it makes several copies
MAX_CALLS = 1_000
# A decoder raises these on a malformed response. They must fail the request, not crash the run.
MALFORMED_RESPONSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
# The unnamed alternatives skip an escaped backslash and a valid surrogate pair.
SURROGATE_ESCAPE_PATTERN = re.compile(
    rb"\\\\|\\ud[89ab]..\\ud[c-f].."
    rb"|(?P<final_high>\\ud[89ab]..(?=\"))|(?P<lone_low>\\ud[c-f]..)|(?P<lone_high>\\ud[89ab]..)",
    re.IGNORECASE,
)
_validate_field_types = msgspec.json.Decoder(tuple[tuple[Call, ...], Usage, str, str]).decode


class ResponseReader:
    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self.body = bytearray()
        # Detected from the first byte, since servers can ignore `stream` or send the wrong content type.
        self._is_streamed: bool | None = None
        self._parsed_byte_count = 0
        self._data_lines: list[bytes] = []  # of the current event
        self._pending_high_surrogate = b""

    def feed(self, chunk: bytes) -> None:
        body = self.body
        body += chunk
        if len(body) > MAX_RESPONSE_BYTES:
            self._reject(f"The response is larger than {MAX_RESPONSE_BYTES:,} bytes.")
        if len(body) - self._parsed_byte_count > MAX_DOCUMENT_BYTES:
            self._reject(f"The response has a JSON document larger than {MAX_DOCUMENT_BYTES:,} bytes.")
        if self._is_streamed is None and (first_byte := chunk.lstrip()[:1]):
            self._is_streamed = first_byte not in b"{[<"
        if self._is_streamed:
            last_newline = body.rfind(b"\n", len(body) - len(chunk))
            if last_newline >= 0:
                lines = bytes(body[self._parsed_byte_count : last_newline + 1])
                self._parsed_byte_count = last_newline + 1
                self._parse_event_lines(lines)

    def finish(self) -> Replied:
        if self._is_streamed is None:
            raise Failure("The response is empty.")
        if self._is_streamed:
            self._parse_event_lines(bytes(self.body[self._parsed_byte_count :]) + b"\n\n")
        try:
            if not self._is_streamed:
                self._feed_decoder(self.decoder.feed_document, bytes(self.body))
            reply = self.decoder.finish()
            _validate_field_types(encode((reply.calls, reply.usage, reply.detail, reply.continuation)))
        except MALFORMED_RESPONSE_ERRORS as error:
            raise _create_malformed_failure(error, self.body) from error
        if len(reply.calls) > MAX_CALLS:
            raise Failure(f"The reply has {len(reply.calls):,} calls, and may have at most {MAX_CALLS:,}.", "fatal")
        return reply

    def get_reported_usage(self) -> Usage:
        with suppress(*MALFORMED_RESPONSE_ERRORS):
            return self.decoder.get_usage()
        return Usage()

    def count_billed_searches(self) -> int:
        with suppress(*MALFORMED_RESPONSE_ERRORS):
            return self.decoder.count_billed_searches()
        return 0

    def estimate_output_tokens(self) -> int:
        with suppress(*MALFORMED_RESPONSE_ERRORS):
            return math.ceil(estimate_text_tokens(self.decoder.get_partial_output()))
        return 0

    def _reject(self, message: str) -> NoReturn:
        del self.body[MAX_REJECTED_BYTES:]
        raise Failure(message, "fatal")

    def _parse_event_lines(self, lines: bytes) -> None:
        data_lines = self._data_lines
        for line in lines.splitlines():
            if line.startswith(b"data:"):
                data_lines.append(line[5:].strip())
            elif data_lines and not line:
                data = b"\n".join(data_lines)
                data_lines.clear()
                try:
                    if data:
                        self._feed_decoder(self.decoder.feed_event, data)
                except MALFORMED_RESPONSE_ERRORS as error:
                    raise _create_malformed_failure(error, data) from error

    def _feed_decoder(self, feed: Callable[[bytes], None], data: bytes) -> None:
        """Call `feed` with `data`. If `data` has invalid Unicode, repair it and call `feed` again."""
        try:
            feed(data)
        except msgspec.DecodeError, UnicodeDecodeError:
            repaired = SURROGATE_ESCAPE_PATTERN.sub(self._repair_surrogate, data).decode(errors="replace").encode()
            if repaired == data:
                raise
            feed(repaired)

    def _repair_surrogate(self, escape: re.Match[bytes]) -> bytes:
        """Rejoin a surrogate pair that a server split across two events, and replace any other lone surrogate."""
        if escape["final_high"]:
            self._pending_high_surrogate = escape[0]
            return b""
        if escape["lone_low"] and self._pending_high_surrogate:
            return self._pending_high_surrogate + escape[0]
        return rb"\ufffd" if escape.lastgroup else escape[0]


def _create_malformed_failure(error: Exception, data: bytes | bytearray) -> Failure:
    return Failure(f"The response is truncated or malformed ({error}): {bytes(data[:200])!r}")
