"""Compiles the `time_format` setting, which uses the directives of `strftime`."""

import re

from ...errors import UsageError
from .dates import MONTHS, expand_year

_MONTH_NAME = rf"(?P<month_name>(?i:{'|'.join(MONTHS)}))[A-Za-z]*"
_DIRECTIVES = {
    "%Y": r"(?P<year>\d{4})",
    "%y": r"(?P<year>\d\d)",
    "%m": r"(?P<month>1[0-2]|0?[1-9])",
    "%b": _MONTH_NAME,
    "%B": _MONTH_NAME,
    "%d": r"(?P<day>3[01]|[12]\d|0?[1-9])",
    "%H": r"(?P<hour>2[0-3]|[01]?\d)",
    "%I": r"(?P<hour>1[0-2]|0?[1-9])",
    "%M": r"(?P<minute>[0-5]?\d)",
    "%S": r"(?P<second>60|[0-5]?\d)",
    "%f": r"\d{1,9}",
    "%p": r"(?P<meridiem>[AaPp])[Mm]",
    "%z": r"(?P<zone>Z|[+-](?:0\d|1[0-4])(?::?[0-5]\d)?)",
    "%a": r"[^\W\d]+",
    "%A": r"[^\W\d]+",
    "%%": "%",
    " ": r"\s+",
}


def compile_time_format(time_format: str) -> re.Pattern[str]:
    """Return a pattern with a named group for each field. Raise UsageError if `time_format` is invalid."""
    tokens = re.findall(r"%.?|.", re.sub(r"\s+", " ", time_format.strip()))
    prefix = f"Invalid time_format {time_format!r}"
    for token in tokens:
        if token.startswith("%") and token not in _DIRECTIVES:
            raise UsageError(f"{prefix}: {token} is not supported. Use {' '.join(_DIRECTIVES).strip()}.")
    try:
        pattern = re.compile(rf"(?<!\d){''.join(_DIRECTIVES.get(token, re.escape(token)) for token in tokens)}(?!\d)")
    except re.PatternError:
        raise UsageError(f"{prefix}: a field occurs twice.") from None
    fields = set(pattern.groupindex)
    if not ({"day", "hour"} <= fields and fields & {"month", "month_name"}):
        raise UsageError(f"{prefix}: a month, a day and an hour are required, as in '%y/%m/%d %H:%M:%S'.")
    if "%I" in tokens and "%p" not in tokens:
        raise UsageError(f"{prefix}: %I requires %p.")
    return pattern


def convert_format_match(match: re.Match[str]) -> tuple[str, str, str | None, str | None, None]:
    """Return the TimestampFields of a match of a compiled format, with an unambiguous date text."""
    fields = match.groupdict()
    date_text = f"{fields.get('month_name') or MONTHS[int(fields['month']) - 1]} {fields['day']}"
    if "year" in fields:
        date_text += f" {expand_year(int(fields['year']))}"
    time_text = f"{fields['hour']}:{fields.get('minute', 0)}:{fields.get('second', 0)}"
    return date_text, time_text, fields.get("meridiem"), fields.get("zone"), None
