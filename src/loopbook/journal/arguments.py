"""Validating and converting the arguments of `Journal`'s methods."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from .._internal.clock import get_clock
from ..core.messages import escape_surrogates
from ..core.metadata import validate_metadata
from ..errors import UsageError
from . import inbox


def convert_to_timestamp(when: datetime | timedelta | None) -> float | None:
    """Return seconds since the Unix epoch. A timedelta means that long ago."""
    if when is None:
        return None
    if isinstance(when, timedelta):
        return get_clock().time() - when.total_seconds()
    if not isinstance(when, datetime):
        raise UsageError(f"Expected a datetime or a timedelta, not {when!r}.")
    try:
        return when.timestamp()
    except (ValueError, OverflowError, OSError) as error:
        raise UsageError(f"The date {when} is out of range.") from error


def escape_optional(text: str | None) -> str | None:
    return None if text is None else escape_surrogates(text)


def check_choice(value: str | None, choices: tuple[str, ...], description: str) -> None:
    if value is not None and value not in choices:
        raise UsageError(f"{value!r} is not {description}. Choose from: {', '.join(choices)}.")


def check_limit(limit: int | None) -> None:
    if limit is not None and not 0 <= limit < 2**63:
        raise UsageError(f"A limit is a count, or None for no limit, not {limit!r}.")


def check_not_blank(text: str, description: str) -> None:
    if not (isinstance(text, str) and text.strip()):
        raise UsageError(f"{description} must be some text, not {text!r}.")


def parse_metadata_entries(entries: Iterable[str]) -> dict[str, str]:
    """Parse filters of the form KEY=VALUE, as the command line and the web page take them."""
    metadata: dict[str, str] = {}
    for entry in entries:
        key, separator, value = entry.partition("=")
        if not separator:
            raise UsageError(f"A metadata filter has the form KEY=VALUE, not {entry!r:.80}.")
        if metadata.setdefault(key, value) != value:
            raise UsageError(f"The metadata key {key!r} is given with two values, and no run can have both.")
    return validate_metadata(metadata)


def resolve_author(by: str | None) -> str:
    return escape_surrogates(by or inbox.get_current_user())
