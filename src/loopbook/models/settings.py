"""Validates and analyzes the arguments of `Model`."""

import math
import re
from collections.abc import Mapping
from typing import Any, get_args

from ..errors import UsageError
from .protocols.base import ReasoningEffort, encode

REASONING_EFFORTS = get_args(ReasoningEffort)
CONVERSATION_KEYS = {"messages", "input", "contents"}


def validate_non_negative(**values: float | None) -> None:
    for name, value in values.items():
        if value is None:
            continue
        if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
            raise UsageError(f"Model({name}=...) must be a number, but is {value!r}.")
        if value < 0:
            raise UsageError(f"Model({name}=...) cannot be negative, but is {value}.")


def validate_positive(**values: float | None) -> None:
    for name, value in values.items():
        if isinstance(value, int | float) and value <= 0:
            raise UsageError(f"Model({name}=...) must be positive, but is {value}.")
    validate_non_negative(**values)


def validate_counts(**values: int | None) -> None:
    validate_positive(**values)
    for name, value in values.items():
        if value is not None and value % 1:
            raise UsageError(f"Model({name}=...) must be an integer, but is {value}.")


def validate_sampling(temperature: float | None, reasoning_effort: str | None) -> None:
    validate_non_negative(temperature=temperature)
    if temperature == math.inf:
        raise UsageError("Model(temperature=...) must be finite.")
    if reasoning_effort not in (None, *REASONING_EFFORTS):
        raise UsageError(
            f"Model(reasoning_effort=...) must be one of {', '.join(REASONING_EFFORTS)}, but is {reasoning_effort!r}."
        )


def normalize_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Validate `headers` and convert their names to lowercase."""
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and isinstance(value, str) and value.isprintable()):
            raise UsageError(
                f"Invalid header {name!r}: the name must consist of letters, digits, `-` and `_`, "
                "and the value must be a single line of text."
            )
    return {name.lower(): value for name, value in headers.items()}


def normalize_extra(extra: Mapping[str, Any]) -> dict[str, Any]:
    """Validate and copy `extra`."""
    if reserved_keys := extra.keys() & CONVERSATION_KEYS:
        raise UsageError(f"Model(extra=...) cannot set {reserved_keys.pop()!r}, which contains the conversation.")
    try:
        encode(dict(extra))
    except (TypeError, ValueError) as error:
        raise UsageError(f"Model(extra=...) must be JSON: {error}.") from None
    return dict(extra)
