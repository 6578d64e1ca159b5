"""The errors of MCP servers, and what a reported failure says about a write's effect."""

import re
from collections.abc import Mapping
from typing import Any

from ...errors import LoopbookError, ToolError
from ...tools.classification import RemoteToolError
from ...tools.error_codes import WriteEffect

EFFECT_KEY = "loopbook/effect"  # in a result's `_meta`: "none", "possible" or "unknown"

# MCP has no field for the type of a tool's error, so other servers give only text.
# A match raises the effect from POSSIBLE to UNKNOWN. No text lowers it to NONE.
_UNKNOWN_OUTCOME = re.compile(
    r"""
    \b(?:http(?:/[\d.]+)?|status|code|error|returned|responded\ with)[\W_]{0,4}(?:code\W{0,4})?(?:5\d\d|408)\b
    | \b(?:5\d\d|408)\ server\ error | internal\ server\ error | bad\ gateway | service\ unavailable
    | timed\ out | (?:read|write|request|gateway|socket)\ ?time-?out\b | timeout(?:error|exception|expired)
    | timeout\ (?:of\ )?\d+\ ?m?s\ exceeded | deadline[\ _]exceeded | statuscode\.unavailable
    | broken\ ?pipe | \b(?:epipe|econnreset|econnaborted|etimedout)\b | socket\ hang\ up | fetch\ failed
    | connection\ ?(?:was\ |is\ |unexpectedly\ )?(?:reset|aborted|closed|lost|broken|terminated)
    | (?:lost|closed)\ (?:the\ )?connection | disconnected | server\ has\ gone\ away
    | incomplete\ ?read | unexpected[\ _]eof | eof\ occurred | \bssl(?:eof)?error
    | (?:died\ with|killed\ by|terminated\ by)\W+signal | \bsig(?:kill|term|segv|abrt)\b
    | \Aerror\ executing\ tool\ [^\s:]+\Z  # the official Python SDK withholds an unhandled exception
    """,
    re.IGNORECASE | re.VERBOSE,
)


class ServerError(LoopbookError):
    """An MCP server did not start, or is unreachable."""


class AuthorizationRequired(ServerError):
    """An MCP server has rejected the credentials, or its user has not logged in."""


class RequestRejected(ToolError):
    """The server did not receive or did not process a request."""

    def __init__(self, message: str, is_state_invalid: bool = False) -> None:
        super().__init__(message)
        self.is_state_invalid = is_state_invalid  # the Python SDK rejected `requestState` before any handler ran


def build_metadata(effect: WriteEffect) -> dict[str, Any]:
    return {EFFECT_KEY: effect.name.lower()}


def build_reported_error(text: str, is_read: bool, metadata: Mapping[str, Any] | None = None) -> LoopbookError:
    """The exception for an error with the message `text`. An effect declared in `metadata` overrides the text."""
    effect = WriteEffect.__members__.get(str((metadata or {}).get(EFFECT_KEY, "")).upper())
    if is_read or effect is WriteEffect.NONE:
        return ToolError(text)
    if effect is None:
        effect = WriteEffect.UNKNOWN if _UNKNOWN_OUTCOME.search(text) else WriteEffect.POSSIBLE
    return RemoteToolError(text, effect)
