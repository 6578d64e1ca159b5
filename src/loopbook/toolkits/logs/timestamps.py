"""Parses the timestamps in log lines and in tool arguments. A timestamp is whole seconds since the epoch."""

import re
import time
from calendar import isleap
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any, NamedTuple

from ...errors import ToolError
from .dates import MONTHS, WEEKDAYS, AmbiguousDateError, Date, is_usually_day_first, parse_date_candidates
from .time_format import convert_format_match

MAX_TIMESTAMP_OFFSET = 160  # characters from the start of a line
MAX_LOOKAHEAD_CHARS = 12  # _TIMESTAMP examines this many characters after a match, as in " UTC+05:30 "
DAY_SECONDS = 86_400
# Dates outside these years are placeholders, such as 0001-01-01 and 9999-12-31, and may overflow in a time zone.
MIN_YEAR = 1900
MAX_YEAR = 2999
MIN_TIMESTAMP = int(datetime(MIN_YEAR, 1, 1, tzinfo=UTC).timestamp())
MAX_TIMESTAMP = int(datetime(MAX_YEAR + 1, 1, 1, tzinfo=UTC).timestamp())
# Ambiguous abbreviations, such as CST, IST and BST, fall back to the configured time zone.
ZONE_OFFSETS = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3,
    "HKT": 8, "SGT": 8, "AWST": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
    "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10,
}  # fmt: skip
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": DAY_SECONDS, "w": 7 * DAY_SECONDS}

EPOCH = r"(1\d{9})(?:\d{3}){0,3}"  # seconds to nanoseconds
ACCESS_LOG_PREFIX = re.compile(r"(?:\d{1,3}(?:\.\d{1,3}){3}|[\da-f]{0,4}:[\da-f:.]++) - \S++ \[")

# The texts of the date, the time, the meridiem, the zone, and a year that follows the time. The last three may be None.
type TimestampFields = tuple[Any, ...]

_MONTH = rf"(?i:{'|'.join(MONTHS)})[a-z]{{0,6}}"
# A host or a program, such as `am-web1` or `pm[12]`, is not a meridiem. A separate `-10` may be a measurement, so it is
# a zone only before punctuation or a label, as in PostgreSQL's `-03 [7]` and `-03 LOG:`.
_TIME_SUFFIX = rf"""(?:[.,:]\d+)? (?:\s?(?P<meridiem>[AaPp])(?:M\b|m(?![\w\[]|[-.]\w)))?
    (?:(?!\ [+-]\d\d(?!:?\d\d|[\]:"]|\ \[|\ [A-Z]{{3,7}}:))
    \ ?(?P<zone>(?:UTC|GMT)?[+-](?:0\d|1[0-4])(?::?(?:00|30|45))?
    | (?:UTC|GMT)[+-]\d | {"|".join(ZONE_OFFSETS)})(?![\w.]))?"""
_FORMAT_SUFFIX = re.compile(_TIME_SUFFIX, re.VERBOSE)
_TIMESTAMP = re.compile(
    rf"""\b(?P<date>
        \d{{4}}[-/.]\d\d?[-/.]\d\d?                       # ISO 8601, nginx, Go
      | \d\d?[-/\ ]{_MONTH}[-/\ ]\d{{4}}                  # access logs, Redis, Tomcat
      | {_MONTH}\ \ ?\d\d?(?:,?\ \d{{4}})?                # syslog, ctime, Java
      | \d\d?[-/.]\d\d?[-/.]\d{{4}}
      | [IWEF]\d{{4}}(?:\d{{4}})?                         # klog, glog
    )(?:[T:_\t]|,?\ (?:[-\ ]\ ?)?)(?P<time>\d\d?:\d\d(?::\d\d)?) {_TIME_SUFFIX}
    (?:(?:\ [A-Z]{{3}})?\ (?P<year>20\d\d)(?=\]|:?\ |$))?""",
    re.VERBOSE,
)
# These forms resemble other numbers, so they count only at the start of a line, or after a container name or a level.
_SHORT_TIMESTAMP = re.compile(
    rf"""(?:[A-Za-z][\w.-]*+\ ++\|\ )? (?:\[?[A-Z]{{4,8}}+\ *+\]?\ *+)? [\["]? (?P<date>
        (?:19|20)\d{{6}} | \d{{6}}(?=[-T_\ ])             # ISO 8601 basic format, HDFS, MySQL
      | \d\d?(?P<separator>[-/.])\d\d?(?:(?P=separator)\d\d)?(?=,?[-T_\ ]+\d\d?:\d\d)  # Spark, Android
      | \d\d?[-/\ ]{_MONTH}[-/\ ]\d\d(?=[\ :]\d\d?:)
    )(?:[-T_:]|,?\ \ ?)? (?P<time>\d\d?:\d\d?:\d\d?|\d\d?:\d\d|[0-2]\d[0-5]\d[0-6]\d)(?!\d) {_TIME_SUFFIX}""",
    re.VERBOSE,
)
_SECONDS = re.compile(r"\d+:\d\d:(\d\d(?:[.,:]\d+)?)")
_EPOCH_VALUE = re.compile(rf"{EPOCH}(?:\.\d+)?")
_VALUE_PREFIX = re.compile(rf"\[?(?:(?:{'|'.join(WEEKDAYS)})[a-z]*,? )?")
_EPOCH = re.compile(rf"(?:\[?|(?:\S+ ){{0,2}}(?:ts=|time=|timestamp=|msg=audit\()){EPOCH}\b")
# The text before a date that is not the line's own timestamp, as in a stack trace.
_MENTIONED_DATE_PREFIX = re.compile(
    r"^\s+(?![A-Z]+ )\S|^\s*[\w.]+(?:Error|Exception): |\b[a-z]{2,} [a-z]{2,}:? [\"']?$"
)
_AGE = re.compile(
    r"(?i)(?:now ?-|last |-)? ?(\d{1,6}) ?(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)( ago)?"
)


class TimestampLayout(NamedTuple):
    """The first `prefix_chars` of a line determine its timestamp, unless a competing time field follows them."""

    seconds_start: int
    seconds_end: int  # after the fraction
    prefix_chars: int
    max_seconds: int = 59  # the seconds of an epoch are its last two digits
    key: str = ""  # of the record's time field
    competing_literals: tuple[str, ...] = ()  # the keys of such fields
    marker_count: int = 0  # the time markers of the line's own time, or 0 if a second time cannot make it ambiguous
    is_inferred: bool = False  # whether a time under any key competes

    @property
    def minutes_start(self) -> int:
        """The minutes of an epoch are the two digits before its seconds."""
        return self.seconds_start - (len("00:") if self.max_seconds == 59 else len("00"))

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,) if self.key else ()


class FieldLayout(NamedTuple):
    """The columns of one time value in a line."""

    key: str
    start: int
    end: int
    value_layout: TimestampLayout | None  # relative to `start`. Without one, each distinct value is parsed.
    has_fixed_date_order: bool


class ComparisonLayout(NamedTuple):
    """Like TimestampLayout, for a record with several times to compare, which are all in the first `prefix_chars`."""

    fields: tuple[FieldLayout, ...]
    prefix_chars: int
    competing_literals: tuple[str, ...]
    marker_count: int  # of all `fields`
    is_inferred: bool

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(field.key for field in self.fields)


type Layout = TimestampLayout | ComparisonLayout


@dataclass(frozen=True)
class TimestampParser:
    """The settings and syntax that all files share. `FileParser` converts the fields of a line to a timestamp."""

    zone: tzinfo | None = None  # for timestamps without a zone, and for formatting; None is the local zone
    day_first: bool | None = None
    time_format: re.Pattern[str] | None = None  # takes precedence over the built-in formats
    time_keys: tuple[str, ...] = ()  # the fields of a record that take precedence over the standard ones

    def extract_fields(
        self, line: str, accepts_short_format: Callable[[], bool] = lambda: True
    ) -> TimestampFields | int | None:
        """Return the fields of a text line's own timestamp, its value if it is an epoch, or None if it has none.

        `accepts_short_format` is called only for a line in a short format, because it may read the file.
        """
        if self.time_format and (match := _search_own_timestamp(self.time_format, line)):
            return _convert_with_suffix(match)
        prefix = ACCESS_LOG_PREFIX.match(line)
        if match := _TIMESTAMP.match(line, prefix.end() if prefix else 0):
            return match.groups()
        if (fields := _match_short_timestamp(line)) and accepts_short_format():
            return fields
        if epoch := _EPOCH.match(line):
            return int(epoch[1])
        match = _search_own_timestamp(_TIMESTAMP, line) if ":" in line else None
        return match.groups() if match else None

    def extract_value_fields(self, text: str) -> TimestampFields | int | None:
        """Like `extract_fields`, for the value of a field that is known to have a time."""
        if self.time_format and (match := self.time_format.search(text)):
            return _convert_with_suffix(match)
        if match := _TIMESTAMP.search(text):
            return match.groups()
        if fields := _match_short_timestamp(text):
            return fields
        epoch = _EPOCH.match(text)
        return int(epoch[1]) if epoch else None

    def match_leading_time(self, text: str) -> tuple[TimestampFields | int | None, bool]:
        """Return the fields of the timestamp at the start of a field's value, and whether no message follows it."""
        if _EPOCH_VALUE.fullmatch(text):
            return self.extract_value_fields(text), True
        prefix = _VALUE_PREFIX.match(text)
        assert prefix  # each part is optional
        match = (
            (self.time_format and (self.time_format.match(text) or self.time_format.match(text, prefix.end())))
            or _TIMESTAMP.match(text, prefix.end())
            or (None if text.isdigit() else _SHORT_TIMESTAMP.match(text))
        )
        if not match:
            return None, False
        return self.extract_value_fields(text), len(text) - match.end() <= MAX_LOOKAHEAD_CHARS

    def find_layout(self, line: str, fields: TimestampFields | int, value: str = "") -> TimestampLayout | None:
        """Return the layout of a line with these `fields`. None means that the rest of the line may matter.

        `value` is the text of the time field, if the line is a record.
        """
        if self.time_format or (value and line.count(value) != 1):
            return None
        start = line.index(value)
        end = start + len(value) if value else MAX_TIMESTAMP_OFFSET + 60
        max_seconds = 59
        if isinstance(fields, int):
            if not _EPOCH_VALUE.fullmatch(value):
                return None
            span = (start + len(str(fields)) - 2, end)
            max_seconds = 99
        else:
            match = _TIMESTAMP.search(line, start, end)
            compared = slice(2 if value else None)  # the zone of a value can have an escape, as in `\u002B01:00`
            if not match or match.groups()[compared] != fields[compared] or line[: match.start()].endswith((".", "-")):
                return None
            if not (seconds := _SECONDS.match(line, match.start("time"), end)):
                return None
            span = seconds.span(1)
            end = end if value else match.end()
        prefix_chars = find_prefix_end(line, end) if value else end + MAX_LOOKAHEAD_CHARS
        if prefix_chars > MAX_TIMESTAMP_OFFSET or not line[:prefix_chars].isascii():
            return None
        return TimestampLayout(*span, prefix_chars, max_seconds)

    def format_timestamp(self, timestamp: float) -> str:
        return datetime.fromtimestamp(timestamp, self.zone).astimezone(self.zone).isoformat(" ", "seconds")

    def is_same_day(self, earlier: float, later: float) -> bool:
        """A longer interval is not formatted, because some platforms reject timestamps such as MIN_TIMESTAMP."""
        return later - earlier < 2 * DAY_SECONDS and self._format_date(earlier) == self._format_date(later)

    def parse_argument(self, text: str, get_latest_timestamp: Callable[[], float]) -> int | None:
        """Parse a `since` or `until` argument. A time of day without a date is on the day of the latest entry."""
        text = text.strip()[:100]
        now = time.time()
        if text.lower() in ("", "none", "null"):
            return None
        if age := _AGE.fullmatch(text):
            return max(DAY_SECONDS, int(now) - int(age[1]) * UNIT_SECONDS[age[2][0].lower()])
        if text.lower() == "now":
            return int(now) + 1
        text = re.sub("(?i)^yesterday", self._format_date(now - DAY_SECONDS), text)
        text = re.sub("(?i)^today", self._format_date(now), text)
        if re.match(r"\d\d?:\d\d", text):
            text = f"{self._format_date(get_latest_timestamp())} {text}"
        if match := _TIMESTAMP.fullmatch(text) or _TIMESTAMP.fullmatch(f"{text} 00:00"):
            may_lack_year = match["date"][0].isalpha()
            reference_time = get_latest_timestamp() if may_lack_year else now
            day_first = True if self.day_first is None and is_usually_day_first(match["date"]) else self.day_first
            dates = set(parse_date_candidates(match["date"], day_first).values())
            if len(dates) > 1:
                raise AmbiguousDateError(match["date"], self.day_first)
            max_timestamp = reference_time + 2 * DAY_SECONDS
            timestamp = convert_to_timestamp(dates.pop(), match.groups(), self.zone, max_timestamp) if dates else None
            if timestamp is not None:
                return timestamp
        if epoch := _EPOCH.fullmatch(text):
            return int(epoch[1])
        raise ToolError(f"{text!r} is not a time. Write YYYY-MM-DD HH:MM, or HH:MM, or an age such as 2h.")

    def _format_date(self, timestamp: float) -> str:
        return self.format_timestamp(timestamp)[:10]


def find_prefix_end(line: str, value_end: int) -> int:
    """Return the length of the prefix of `line` that determines that a field's value ends at `value_end`."""
    return value_end + (MAX_LOOKAHEAD_CHARS if line[value_end : value_end + 1].isspace() else 1)


def _convert_with_suffix(match: re.Match[str]) -> TimestampFields:
    """Convert a match of `time_format`, with any meridiem or zone that follows it although the format omits them."""
    date_text, time_text, meridiem, zone, year = convert_format_match(match)
    suffix = _FORMAT_SUFFIX.match(match.string, match.end())
    assert suffix  # each part is optional
    return date_text, time_text, meridiem or suffix["meridiem"], zone or suffix["zone"], year


def _match_short_timestamp(text: str) -> TimestampFields | None:
    match = _SHORT_TIMESTAMP.match(text)
    return (*match.group("date", "time", "meridiem", "zone"), None) if match else None


def _search_own_timestamp(pattern: re.Pattern[str], line: str) -> re.Match[str] | None:
    """Return the first match, unless the message only mentions it. A match in a file name yields to the next one."""
    end = MAX_TIMESTAMP_OFFSET + 60
    match = pattern.search(line, 0, end)
    if not match or (start := match.start()) > MAX_TIMESTAMP_OFFSET or _MENTIONED_DATE_PREFIX.search(line, 0, start):
        return None
    if start > 1 and line[start - 1] in ".-" and line[start - 2].isalnum():
        next_match = pattern.search(line, match.end(), end)
        if next_match and next_match.start() == match.end() + 1:
            return next_match
    return match


@lru_cache(maxsize=4096)
def convert_to_timestamp(
    date: Date, timestamp_fields: TimestampFields, default_zone: tzinfo | None, max_timestamp: float
) -> int | None:
    """Return None for an invalid time. A missing year is the latest one that does not exceed `max_timestamp`.

    A year before MIN_YEAR or after MAX_YEAR gives MIN_TIMESTAMP or MAX_TIMESTAMP.
    """
    _, time_text, meridiem, zone_text, trailing_year = timestamp_fields
    year, month, day = date
    year = year or int(trailing_year or 0)
    time_parts = time_text.split(":") if ":" in time_text else [time_text[:2], time_text[2:4], time_text[4:]]
    hour, minute, second = map(int, [*time_parts, 0][:3])
    if meridiem and hour <= 12:
        hour = hour % 12 + (12 if meridiem in "Pp" else 0)
    zone = _parse_zone(zone_text) if zone_text else default_zone
    fields = (month, day, hour, minute, min(second, 59), 0, zone)
    try:
        if year and not MIN_YEAR <= year <= MAX_YEAR:
            return MIN_TIMESTAMP if year < MIN_YEAR else MAX_TIMESTAMP
        if year:
            return int(datetime(year, *fields).timestamp())
        max_year = time.gmtime(max_timestamp).tm_year
        for year in range(max_year, max_year - 9, -1):  # leap years are at most 8 years apart
            if (month, day) == (2, 29) and not isleap(year):
                continue
            timestamp = datetime(year, *fields).timestamp()
            if timestamp <= max_timestamp:
                return int(timestamp)
    except ValueError, OverflowError, OSError:
        pass
    return None


def is_repeated_local_time(timestamp: int, zone: tzinfo | None) -> bool:
    """Return whether the local time at `timestamp` occurs again an hour later."""
    return bool(datetime.fromtimestamp(timestamp + UNIT_SECONDS["h"], zone).fold)


def _parse_zone(text: str) -> tzinfo:
    if text in ZONE_OFFSETS:
        return timezone(timedelta(hours=ZONE_OFFSETS[text]))
    digits = re.sub(r"\D", "", text)
    offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
    return timezone(-offset if "-" in text else offset)
