"""Parses the timestamps of one file. What a line omits, such as the year or the date order, comes from the file."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice

from .ambiguity import Ambiguity
from .date_order import AmbiguousRun, infer_date_orders
from .dates import AmbiguousDateError, Date, DateOrder, find_weekday_year, is_usually_day_first, parse_date_candidates
from .discovery import LogFile
from .lines import MAX_WINDOW_BYTES
from .reading import READ_ERRORS, read_head, read_line_blocks
from .record_times import SAMPLE_SIZE, RecordTime, RecordTimeReader, select_sample_lines
from .records import locate_value
from .time_markers import count_value_markers
from .timestamps import (
    EPOCH,
    MAX_TIMESTAMP,
    MIN_TIMESTAMP,
    ComparisonLayout,
    FieldLayout,
    Layout,
    TimestampFields,
    TimestampParser,
    convert_to_timestamp,
    find_prefix_end,
    is_repeated_local_time,
)
from .years import CLOCK_SKEW_SECONDS, YEAR_SECONDS, Timeline, YearlessRun, infer_timeline

MAX_HEAD_LINES = 5_000
HEAD_CHARS = 2**18  # exceeded only to complete the sample
MIN_EPOCH_LINES = 3
# Neither is 0, which is the time of a device that starts without a clock.
NO_TIMESTAMP = -(2**62)  # of a line that continues the preceding entry
UNKNOWN_TIMESTAMP = NO_TIMESTAMP + 1  # of a record without a readable time, which never takes that of another entry
# A value below NO_TIMESTAMP is the key of an `Ambiguity`.

_EPOCH_FIELD = re.compile(rf"(?<![^\s,;|])[\[\"]?{EPOCH}(?:\.\d+)?[\]\"]?(?![^\s,;|])")
_SEPARATOR = re.compile(r"\s*[,;|]\s*|\s+")
_YEAR_FIRST_DATE = re.compile(r"\d{4}\D")
_MAX_EPOCH_OFFSET = 200


@dataclass
class _DateRun:
    """Consecutive entries with one date text."""

    line_number: int
    fields: TimestampFields  # of the first entry
    first_line: str
    last_line: str


class FileParser:
    """Serves one pass over `file`. Each inference runs when a line first needs it, and ends by `deadline`."""

    def __init__(self, parser: TimestampParser, file: LogFile, deadline: float) -> None:
        self._parser = parser
        self._file = file
        self._deadline = deadline
        self.records = RecordTimeReader(parser, file, lambda: self._head_lines)
        self._orders_by_shape: dict[str, set[DateOrder]] = {}
        self._ambiguities: dict[int, Ambiguity] = {}
        self._year_note = ""
        self._zone_note = ""
        self._unknown_time_note = ""
        self._last_fields: TimestampFields = ()  # consecutive lines often have the same second
        self._last_result: tuple[int | None, bool] = (None, False)

    @property
    def time_note(self) -> str:
        """Names the assumptions on which the timestamps parsed so far depend."""
        return "; ".join(filter(None, (self._year_note, self._zone_note, *self.records.notes, self._unknown_time_note)))

    def parse_line(self, line: str, line_number: int) -> int | None:
        """Return the line's own timestamp. If it has none, return UNKNOWN_TIMESTAMP for a record, and otherwise None.

        If it is ambiguous, return a key of `_ambiguities`. May raise AmbiguousDateError or ScanTimeoutError.
        """
        record_time = self.records.read_time(line)
        if record_time and record_time.candidates:
            return self._add_ambiguity(record_time.candidates, line_number)
        fields = self._get_fields(line, record_time)
        if isinstance(fields, int):
            return fields
        if fields and fields != self._last_fields:
            self._last_result = self._convert(fields, line_number)
        timestamp, has_year = self._last_result if fields else (None, False)
        if record_time:
            return UNKNOWN_TIMESTAMP if timestamp is None else timestamp
        if not has_year:
            timestamp = self._parse_epoch_column(line) or timestamp
        return UNKNOWN_TIMESTAMP if timestamp is None and self.records.is_headerless_row(line) else timestamp

    def has_timestamp(self, line: str) -> bool:
        """Return whether `line` starts an entry, even if its date is ambiguous or its time is unknown."""
        return bool(
            self.records.starts_entry(line)
            or self._parser.extract_fields(line, self._accepts_short_format)
            or self._parse_epoch_column(line)
            or self.records.is_headerless_row(line)
        )

    def describe_undated_line(self, line: str, line_number: int) -> str:
        """Return why no timestamp was parsed for `line`, and the setting that can help."""
        if cause := self.records.describe_missing_time(line):
            return f"line {line_number} {cause}"
        return f"line {line_number} is in no entry with a recognized time (the user can set time_format)"

    def note_unknown_time(self, line: str, line_number: int, consequence: str) -> None:
        """Add the first record with UNKNOWN_TIMESTAMP to `time_note`."""
        if not self._unknown_time_note and not self.records.is_blank_or_header(line):
            cause = self.describe_undated_line(line, line_number)
            self._unknown_time_note = f"records of {self._file.name} with an unknown time {consequence}: {cause}"

    def find_layout(self, line: str) -> Layout | None:
        """Return None unless each line of the file that has the same prefix has the same timestamp."""
        record_time = self.records.read_time(line)
        if record_time and (keys := self.records.list_compared_keys(record_time)):
            return self._find_comparison_layout(line, record_time, keys)
        fields = self._get_fields(line, record_time)
        if not fields or (record_time and record_time.candidates):
            return None
        value = record_time.record.values[record_time.key] if record_time else ""
        if not (layout := self._parser.find_layout(line, fields, value)):
            return None
        if record_time:
            if (literals := self.records.list_competing_literals(record_time)) is None:
                return None
            layout = layout._replace(key=record_time.key, competing_literals=literals)
        if contestable_value := self.records.get_contestable_value(line, record_time):
            marker_count = count_value_markers(contestable_value)
            layout = layout._replace(marker_count=marker_count, is_inferred=not self.records.is_declared(layout.key))
        if isinstance(fields, int):
            return layout
        date = self._resolve_date(fields[0])
        if date and (date.year or fields[4] or (self._epoch_column is None and self._timeline.has_unique_dates)):
            return layout
        return None

    def _find_comparison_layout(
        self, line: str, record_time: RecordTime, keys: tuple[str, ...]
    ) -> ComparisonLayout | None:
        literals = self.records.list_competing_literals(record_time, keys)
        if literals is None or self._parser.time_format:
            return None
        fields = []
        for key in keys:
            value = record_time.record.values[key]
            start = locate_value(line, key, value, self.records.csv_header)
            if start is None or not (candidate := self.records.parse_candidate(key, value)):
                return None
            value_layout = self._parser.find_layout(value, candidate.fields, value)
            has_fixed_order = isinstance(candidate.fields, int) or bool(_YEAR_FIRST_DATE.match(candidate.fields[0]))
            fields.append(FieldLayout(key, start, start + len(value), value_layout, has_fixed_order))
        prefix_chars = max(find_prefix_end(line, field.end) for field in fields)
        if prefix_chars > MAX_WINDOW_BYTES or not line[:prefix_chars].isascii():
            return None
        marker_count = sum(count_value_markers(line[field.start : field.end]) for field in fields)
        is_inferred = not self.records.is_declared(record_time.key)
        return ComparisonLayout(tuple(fields), prefix_chars, literals, marker_count, is_inferred)

    def _parse_hour_start(self, field: FieldLayout, value: str, is_estimate: bool) -> int | None:
        """Return the result of `_parse_field_value` for `value` with zero as the minutes and seconds of its layout.

        Return None unless the whole hour is readable and has one UTC offset.
        """
        if not (layout := field.value_layout):
            return self._parse_field_value(field, value, is_estimate)

        def parse_with_digits(number: int) -> int | None:
            text = re.sub("[0-9]{2}", f"{number:02}", value[layout.minutes_start :], count=2)
            return self._parse_field_value(field, value[: layout.minutes_start] + text, is_estimate)

        first = parse_with_digits(0)
        last = parse_with_digits(layout.max_seconds)
        return first if first is not None and last == first + (layout.max_seconds + 1) ** 2 - 1 else None

    def _parse_field_value(self, field: FieldLayout, value: str, is_estimate: bool) -> int | None:
        """Return the timestamp of `value`, or with `is_estimate` the one by which the times of a record are compared.

        Return None if only `parse_line` can read it: it is no candidate, has no year, or causes an error or a note.
        """
        if not (candidate := self.records.parse_candidate(field.key, value)):
            return None
        fields, estimate = candidate
        if field.value_layout and field.value_layout != self._parser.find_layout(value, fields, value):
            return None
        if isinstance(fields, int):
            return fields
        try:
            date = self._resolve_date(fields[0])
        except AmbiguousDateError:
            return None
        if not date or not (date.year or fields[4]):
            return None
        timestamp = estimate if field.has_fixed_date_order else convert_to_timestamp(date, fields, self._parser.zone, 0)
        if (
            timestamp is None
            or not MIN_TIMESTAMP < timestamp < MAX_TIMESTAMP
            or self._needs_zone_note(fields, timestamp)
        ):
            return None
        return estimate if is_estimate else timestamp

    def _needs_zone_note(self, fields: TimestampFields, timestamp: int) -> bool:
        return not fields[3] and not self._zone_note and is_repeated_local_time(timestamp, self._parser.zone)

    def _add_ambiguity(self, candidates: dict[str, TimestampFields | int], line_number: int) -> int:
        timestamps = [
            fields if isinstance(fields, int) else self._convert(fields, line_number)[0]
            for fields in candidates.values()
        ]
        self._last_fields = ()  # `_last_result` is not that of the last conversion
        known = [timestamp for timestamp in timestamps if timestamp is not None]
        if len(known) < max(2, len(timestamps)):
            known = [MIN_TIMESTAMP, MAX_TIMESTAMP]
        cause = f"line {line_number} of {self._file.name} {self.records.describe_ambiguity(candidates)}"
        key = NO_TIMESTAMP - line_number
        self._ambiguities[key] = Ambiguity(min(known), max(known), cause)
        return key

    def _get_fields(self, line: str, record_time: RecordTime | None) -> TimestampFields | int | None:
        return record_time.fields if record_time else self._parser.extract_fields(line, self._accepts_short_format)

    def _convert(self, fields: TimestampFields, line_number: int) -> tuple[int | None, bool]:
        """Return the timestamp, and whether `fields` has a year."""
        date = self._resolve_date(fields[0])
        self._last_fields = ()
        if date is None:
            return None, False
        has_year = bool(date.year or fields[4])
        max_timestamp = 0 if has_year else self._timeline.get_max_timestamp(line_number)
        if has_year or self._timeline.has_unique_dates:
            self._last_fields = fields
        timestamp = convert_to_timestamp(date, fields, self._parser.zone, max_timestamp)
        if timestamp is None or timestamp in (MIN_TIMESTAMP, MAX_TIMESTAMP):
            return None, has_year
        if self._needs_zone_note(fields, timestamp):
            self._zone_note = (
                f"{self._file.name} has times without a zone on {self._parser.format_timestamp(timestamp)[:10]}"
                " in the hour that repeats when daylight saving time ends: each is assumed to be in the first one"
            )
        return timestamp, has_year

    def _resolve_date(self, text: str) -> Date | None:
        candidates = parse_date_candidates(text, self._parser.day_first)
        dates = set(candidates.values())
        if len(dates) > 1:
            shape = _get_date_shape(text)
            if shape not in self._orders_by_shape:
                self._orders_by_shape[shape] = infer_date_orders(
                    self._read_ambiguous_runs(shape), self._file.modified_at
                )
            orders = self._orders_by_shape[shape]
            dates = {candidates[order] for order in orders if order in candidates}
            if len(dates) > 1 and is_usually_day_first(text):
                return candidates["DMY"]
            if len(dates) != 1:
                raise AmbiguousDateError(text, self._parser.day_first, is_mixed=not orders)
        return next(iter(dates), None)

    def _read_ambiguous_runs(self, shape: str) -> Iterator[AmbiguousRun]:
        for run in self._read_date_runs():
            if _get_date_shape(run.fields[0]) == shape and (first := self._convert_in_each_order(run.fields)):
                yield AmbiguousRun(
                    first, self._convert_in_each_order(self._extract_last_fields(run)) or first, run.last_line
                )

    def _convert_in_each_order(self, fields: TimestampFields) -> dict[DateOrder, int]:
        max_timestamp = self._file.modified_at + CLOCK_SKEW_SECONDS
        return {
            order: timestamp
            for order, date in parse_date_candidates(fields[0], self._parser.day_first).items()
            if (timestamp := convert_to_timestamp(date, fields, self._parser.zone, max_timestamp))
        }

    def _read_date_runs(self) -> Iterator[_DateRun]:
        run = None
        date_prefix = "\n"  # matches no line
        with suppress(*READ_ERRORS):  # the scan itself reports these
            for start_line, lines in read_line_blocks(self._file, self._deadline):
                # Most lines start like the previous one up to the end of the date, and need no parsing.
                if run and lines[0].startswith(date_prefix) and lines.text.count(f"\n{date_prefix}") == len(lines) - 1:
                    run.last_line = lines[len(lines) - 1]
                    continue
                for line_number, line in enumerate(lines, start_line):
                    if run and line.startswith(date_prefix):
                        run.last_line = line
                        continue
                    fields = self._get_fields(line, self.records.read_time(line))
                    if not isinstance(fields, tuple):
                        continue
                    if run and fields[0] == run.fields[0]:
                        run.last_line = line
                        continue
                    if run:
                        yield run
                    run = _DateRun(line_number, fields, line, line)
                    before, found, after = line.partition(fields[0])
                    date_prefix = before + found + after[:1]
        if run:
            yield run

    def _extract_last_fields(self, run: _DateRun) -> TimestampFields:
        fields = self._get_fields(run.last_line, self.records.read_time(run.last_line))
        return fields if isinstance(fields, tuple) and fields[0] == run.fields[0] else run.fields

    @cached_property
    def _sample_lines(self) -> list[str]:
        return select_sample_lines(self._head_lines)

    @cached_property
    def _head_lines(self) -> list[str]:
        lines: list[str] = []
        char_count = 0
        with suppress(*READ_ERRORS):  # the scan itself reports these
            for line in islice(read_head(self._file), MAX_HEAD_LINES):
                lines.append(line)
                char_count += len(line)
                if char_count > HEAD_CHARS and len(lines) >= SAMPLE_SIZE:
                    break
        return lines

    def _accepts_short_format(self) -> bool:
        return self._uses_short_formats

    @cached_property
    def _uses_short_formats(self) -> bool:
        """False if most entries have another format, so that `3/4 10:00` in a message does not start an entry."""
        extract_fields = self._parser.extract_fields
        is_short = [
            fields != extract_fields(line, accepts_short_format=lambda: False)
            for line in self._sample_lines
            if (fields := extract_fields(line))
        ]
        return 2 * sum(is_short) >= len(is_short)

    @cached_property
    def _timeline(self) -> Timeline:
        runs = filter(None, map(self._convert_yearless_run, self._read_date_runs()))
        timeline = infer_timeline(runs, self._file.modified_at)
        if timeline.assumption:
            self._year_note = f"{self._file.name} has no years: {timeline.assumption}"
        return timeline

    def _convert_yearless_run(self, run: _DateRun) -> YearlessRun | None:
        """Return None if the date of `run` has a year, or is ambiguous or invalid."""
        try:
            date = self._resolve_date(run.fields[0])
        except AmbiguousDateError:
            return None
        if date is None or date.year or run.fields[4]:
            return None
        zone = self._parser.zone
        first = convert_to_timestamp(date, run.fields, zone, self._file.modified_at + CLOCK_SKEW_SECONDS)
        if first is None:
            return None
        last = convert_to_timestamp(date, self._extract_last_fields(run), zone, first + YEAR_SECONDS / 2) or first
        max_year = time.gmtime(self._file.modified_at + YEAR_SECONDS / 2).tm_year
        year = find_weekday_year(run.first_line.partition(run.fields[0])[0], date, max_year)
        weekday_timestamp = year and convert_to_timestamp(date._replace(year=year), run.fields, zone, 0)
        return YearlessRun(run.line_number, first, last - first, (date.month, date.day), weekday_timestamp)

    @cached_property
    def _epoch_column(self) -> int | None:
        """The index of the column in which most lines have an epoch, with no other timestamp before it."""
        lines = self._sample_lines
        line_counts = Counter(
            column
            for line in lines
            for column, match in _find_epoch_fields(line)
            if int(match[1]) <= self._file.modified_at + CLOCK_SKEW_SECONDS
            and not self._parser.extract_fields(line[: match.start()])
        )
        columns = [column for column, count in line_counts.items() if count >= max(MIN_EPOCH_LINES, len(lines) / 2)]
        return min(columns, default=None)

    def _parse_epoch_column(self, line: str) -> int | None:
        if self._epoch_column is None or line[:1].isspace():
            return None
        return next((int(match[1]) for column, match in _find_epoch_fields(line) if column == self._epoch_column), None)


def _find_epoch_fields(line: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Yield each field of `line` that can be an epoch, with its column index."""
    for match in _EPOCH_FIELD.finditer(line, 0, _MAX_EPOCH_OFFSET):
        yield len(_SEPARATOR.findall(line, 0, match.start())), match


@lru_cache(maxsize=256)
def _get_date_shape(text: str) -> str:
    """Return a key that is equal for the dates of one format, such as 1/2/2027 and 13/12/2026."""
    return re.sub(r"\d\d?", "#", text)
