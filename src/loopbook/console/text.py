"""Formatting of untrusted text and of numbers for a terminal."""

import json
import re
from collections.abc import Mapping
from datetime import datetime

from ..core.messages import escape_surrogates

NAME_WIDTH = 80

# Control characters can move the cursor or set the clipboard. Bidirectional overrides and invisible characters can
# disguise a call that awaits approval.
_UNSAFE_CHARACTER = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)


def escape_control_characters(text: str) -> str:
    """Replace control characters with backslash escapes, except newlines and tabs."""
    normalized = escape_surrogates(text).replace("\r\n", "\n")
    return _UNSAFE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], normalized)


def escape_json_control_characters(text: str) -> str:
    """Return JSON text of the same value, with JSON escapes for what `escape_control_characters` replaces."""
    return _UNSAFE_CHARACTER.sub(lambda match: json.dumps(match[0])[1:-1], text)


def format_single_line(text: str, width: int) -> str:
    """Collapse whitespace, escape control characters and truncate to `width` characters."""
    scan_limit = 4 * width  # bounds the work for a large text
    line = escape_control_characters(" ".join(text[:scan_limit].split()))
    if len(line) <= width and len(text) <= scan_limit:
        return line
    return f"{line[: width - 1]}…"


def format_name(name: str) -> str:
    """Format the name of an agent, tool, model or person."""
    return format_single_line(name, NAME_WIDTH)


def format_call(tool: str, arguments: Mapping[str, object] | str) -> str:
    """Format a call on one line. `arguments` is a string if the model did not send a JSON object."""
    if not isinstance(arguments, str):
        arguments = ", ".join(
            f"{name}={format_single_line(json.dumps(value, ensure_ascii=False), 100)}"
            for name, value in arguments.items()
        )
    return f"{format_single_line(tool, 64)}({format_single_line(arguments, 240)})"


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1_000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {seconds} s"
    return f"{minutes // 60} h {minutes % 60} min"


def format_timestamp(timestamp: float, pattern: str = "%Y-%m-%d %H:%M") -> str:
    """Format a Unix timestamp in the local time zone."""
    return datetime.fromtimestamp(timestamp).strftime(pattern)


def format_cost(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if cost >= 1 or cost == 0:
        return f"${cost:,.2f}"
    if cost >= 0.0001:
        return f"${cost:.4f}"
    return "<$0.0001"


def format_percent(rate: float | None) -> str:
    """Format a rate from 0 to 1. Only exactly 0 gives 0%, and only exactly 1 gives 100%."""
    if rate is None:
        return "-"
    if 0 < rate < 0.01:
        return "<1%"
    if 0.99 < rate < 1:
        return ">99%"
    return f"{rate:.0%}"


def format_count(count: int, noun: str) -> str:
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"
