"""Parsers for the values of task fields, as people type them into spreadsheets and YAML.

Each parser raises `ValueError` with a description of the expected value.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

import regex

from .._internal.patterns import Pattern
from ..core.messages import escape_surrogates

STATUSES = ("done", "waiting", "stopped")
TRUE_VALUES = ("true", "yes", "y", "1", "x")
FALSE_VALUES = ("false", "no", "n", "0")

_INTEGER = re.compile(r"(\d{1,15}|[1-9]\d{0,2}(?:[,\s']\d{3}){1,4})(?:[.,]00?)?")  # 5000, 5,000 or 5000.0
# A comma is a decimal separator. "1,000" is ambiguous, so the lookahead rejects it.
_DOLLARS = re.compile(r"(?![1-9]\d{0,2},\d{3}$)\d{0,15}[.,]?\d{1,25}([eE][-+]?\d{1,2})?")


def _parse_text(value: object) -> str:
    if value is None:
        return ""
    if not isinstance(value, str | int | float):
        raise ValueError("expected a string. In YAML, put the value in quotes.")
    return escape_surrogates(str(value)).replace("\r\n", "\n").strip()


def _parse_lines(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    lines = (line.strip() for item in items for line in _parse_text(item).split("\n"))
    return tuple(line for line in lines if line)


def _parse_tool_names(value: object) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,;|]+", " ".join(_parse_lines(value))))


def _parse_patterns(value: object) -> tuple[str, ...]:
    sources = _parse_lines(value)
    for source in sources:
        _validate_pattern(source)
    return sources


@lru_cache(1_024)
def _validate_pattern(source: str) -> None:
    Pattern(source)  # must come first: it raises ToolError for a pattern that is too large to compile
    try:
        regex.compile(source)
    except Exception as error:  # the parser raises several types besides regex.error
        raise ValueError(f"invalid regular expression ({error}).") from None


def _parse_integer(value: object) -> int | None:
    text = _parse_text(value)
    if not text:
        return None
    match = _INTEGER.fullmatch(text)
    if not match:
        raise ValueError("expected a non-negative integer, such as 5000.")
    return int(re.sub(r"\D", "", match[1]))


def _parse_dollars(value: object) -> float | None:
    text = _parse_text(value).strip("$ \xa0")
    if not text:
        return None
    if not _DOLLARS.fullmatch(text):
        raise ValueError("expected US dollars with no thousands separator, such as 0.05.")
    return float(text.replace(",", "."))


def _parse_choice(value: object, choices: Sequence[str]) -> str:
    text = _parse_text(value).casefold()
    if text and text not in choices:
        raise ValueError(f"expected one of {', '.join(choices)}.")
    return text


def _parse_status(value: object) -> str:
    return _parse_choice(value, STATUSES)


def _parse_boolean(value: object) -> bool:
    return _parse_choice(value, TRUE_VALUES + FALSE_VALUES) in TRUE_VALUES


FIELD_PARSERS: dict[str, Callable[[object], object]] = {
    "id": _parse_text,
    "prompt": _parse_text,
    "equals": _parse_text,
    "rubric": _parse_text,
    "expected": _parse_text,
    "notes": _parse_text,
    "contains": _parse_lines,
    "not_contains": _parse_lines,
    "must_call": _parse_tool_names,
    "must_not_call": _parse_tool_names,
    "max_steps": _parse_integer,
    "max_tokens": _parse_integer,
    "regex": _parse_patterns,
    "max_cost": _parse_dollars,
    "status": _parse_status,
    "grounded": _parse_boolean,
}
