"""Selects the field that has a record's own time, and explains why a record has none."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from .csv_rows import join_multiline_rows
from .dates import parse_date_candidates
from .discovery import LogFile
from .records import (
    CSV_DELIMITERS,
    CsvHeader,
    Record,
    Syntax,
    build_csv_header,
    find_csv_header,
    is_record,
    parse_record,
    split_cells,
)
from .timestamps import MAX_TIMESTAMP, MIN_TIMESTAMP, TimestampFields, TimestampParser, convert_to_timestamp
from .years import CLOCK_SKEW_SECONDS

# Only a logger writes these keys, so the first one with a time is the record's own.
RESERVED_KEYS = ("@timestamp", "@t", "__REALTIME_TIMESTAMP", "asctime")
# Each is the time key of some loggers, and can be an application's field with the others. None takes precedence.
COMMON_KEYS = ("timestamp", "time", "ts", "datetime", "Timestamp", "Time", "eventTime")
# The time keys of Log4j, nginx, MongoDB and Loguru, whose records have none of the above.
PRODUCT_KEYS = ("timeMillis", "instant.epochSecond", "time_iso8601", "time_local", "t.$date", "record.time.timestamp")
STANDARD_KEYS = (*RESERVED_KEYS, *COMMON_KEYS, *PRODUCT_KEYS)
SAMPLE_SIZE = 50
MAX_CSV_SAMPLE_LINES = 500
MAX_VALUE_CHARS = 100
MAX_NAMED_KEYS = 8
MIN_HEADERLESS_CELLS = 3
ZONE_STEP_SECONDS = 900  # every UTC offset is a multiple of this

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)? ?(?:[A-Za-z]{1,4}|[+-][\d:]+)?")
_DATE_KEY = re.compile(r"(?i)(?:log|event)?[ _]?(?:date|day|month)")
_ZONE_KEY = re.compile(r"(?i)time[ _]?zone|tz")
_YEAR_KEY = re.compile(r"(?i)year")
_SUFFIX = re.compile(r"[A-Z]{0,4}(?:[+-][\d:]{1,5})?|20\d\d")  # a zone or a year
_MIDNIGHT = re.compile(r"[T ](?:0?0:00(?::00(?:\.0+)?)?Z?|12:00(?::00)? AM)$")
_DURATION = re.compile(r"[\d.]+ ?[a-zµ]{0,3}")
_IDENTIFIER_KEY = re.compile(r"(?:(?<![a-z])id|Id|ID)$")
_PUNCTUATION_ESCAPE = re.compile(r"\\u00(2[0-9a-fA-F])|\\/")
# A spreadsheet rounds an epoch to five decimals, as in 1.79993E+09, which is an error of up to 83 minutes.
_EXPONENT_NUMBER = re.compile(r"1\.\d{6,20}[eE]\+?\d\d?")


class RecordTime(NamedTuple):
    """`fields` is None if the time of `record` is unknown.

    If it is ambiguous, `candidates` has the possible times by key. One alone may not be the record's own time.
    """

    record: Record
    key: str = ""
    fields: TimestampFields | int | None = None
    candidates: dict[str, TimestampFields | int] | None = None


class Candidate(NamedTuple):
    fields: TimestampFields | int
    timestamp: int  # in any valid date order and the latest year, so it serves only to compare candidates


class _HeaderlessTable(NamedTuple):
    header: CsvHeader
    time_key: str
    is_padded: bool  # as in `TIME | INFO | message`, a text log in which a second time is part of the message


class RecordTimeReader:
    """Serves one pass over `file`. `get_head_lines` is called when a line first needs evidence from the file.

    That evidence never selects one of several times in a record, because later records can differ from the first.
    """

    def __init__(self, parser: TimestampParser, file: LogFile, get_head_lines: Callable[[], Sequence[str]]) -> None:
        self._parser = parser
        self._file = file
        self._get_head_lines = get_head_lines
        self._declared_keys = tuple(dict.fromkeys((*parser.time_keys, *STANDARD_KEYS)))
        self._noted_keys: dict[str, None] = {}  # an ordered set
        self._has_continuation_records = False

    @property
    def notes(self) -> list[str]:
        """The keys and assumptions on which the times read so far depend."""
        notes = []
        if self._noted_keys:
            notes.append(f"the time of records in {self._file.name} is read from {_format_keys(self._noted_keys)}")
        if self._has_continuation_records:
            notes.append(f"records without a time in {self._file.name} are assumed to continue the preceding entry")
        return notes

    @cached_property
    def time_keys(self) -> tuple[str, ...]:
        """The keys that can give a record its time. Of the common keys, those with a time in the sample are first."""
        sampled_keys = [key for key in COMMON_KEYS if any(key in record for record in self._sample_candidates)]
        keys = (*self._parser.time_keys, *RESERVED_KEYS, *sampled_keys, *STANDARD_KEYS, *self._shared_keys)
        return tuple(dict.fromkeys(keys))

    def read_time(self, line: str) -> RecordTime | None:
        """Return None if `line` is not a record, or continues an entry."""
        record = parse_record(line) or self._parse_row(line)
        if not record or (line[0:1].isspace() and record.syntax is Syntax.JSON and self._is_text_log):
            return None
        if result := self._select_time(record):
            is_expected_key = result.key in (self._parser.time_keys or STANDARD_KEYS)
            if not (is_expected_key or result.candidates) and len(self._noted_keys) <= MAX_NAMED_KEYS:
                self._noted_keys[result.key] = None
            return result
        if record.syntax is Syntax.CSV:
            return RecordTime(record) if self._starts_csv_row(line, record) else None
        if self._is_text_log and not self._find_candidates(record) and record.values.keys().isdisjoint(self.time_keys):
            self._has_continuation_records = True
            return None
        return RecordTime(record)

    def starts_entry(self, line: str) -> bool:
        """Return whether `read_time` has a result for `line`."""
        if is_record(line):
            return not self._is_text_log or self.read_time(line) is not None
        if self.csv_header is None:
            return False
        return self._starts_csv_row(line, self.csv_header.parse_row(line)) or self.read_time(line) is not None

    def is_headerless_row(self, line: str) -> bool:
        """Return whether `line` has as many cells as each entry of a CSV file without a header."""
        if self._headerless_table is None or line[:1].isspace():
            return False
        _, delimiter, names = self._headerless_table.header
        return bool(line.strip(delimiter)) and len(split_cells(line, delimiter)) == len(names)

    def is_declared(self, key: str) -> bool:
        """Return whether `key` is a standard key or is in the `time_field` setting."""
        return key in self._declared_keys

    def is_blank_or_header(self, line: str) -> bool:
        """Return whether `line` is blank or a CSV header, and so needs no time."""
        header = self.csv_header
        return not line.strip() or (header is not None and (line == header.line or not line.strip(CSV_DELIMITERS)))

    def describe_missing_time(self, line: str) -> str:
        """Return why `line`, for which no timestamp was parsed, has none. The result is empty if it is no record."""
        result = self.read_time(line)
        if result is None:
            return "has no cell with a recognized time" if self.is_headerless_row(line) else ""
        values = result.record.values
        if key := result.key or next((key for key in self.time_keys if key in values), ""):
            return f"has {values[key][:40]!r} in {_format_keys([key])} (the user can set time_format or time_field)"
        if candidates := self._find_candidates(result.record):
            return f"has a time only in {_format_keys(candidates)}, which is not in time_field"
        return "has no field with a recognized time (the user can set time_field or time_format)"

    def describe_ambiguity(self, keys: Collection[str]) -> str:
        """`keys` are those of `RecordTime.candidates`."""
        if len(keys) > 1:
            return f"has several times, in {_format_keys(keys)}"
        other_keys = dict.fromkeys(key for record in self._sample_candidates for key in record if key not in keys)
        others = _format_keys(other_keys) or "another form"
        return f"has a time only in {_format_keys(keys)}, while other entries have times in {others}"

    def list_compared_keys(self, result: RecordTime | None) -> tuple[str, ...]:
        """Return the keys of the times that were compared to get `result`, or none if there were fewer than two."""
        if not result or not result.fields or self._is_final_key(result.key):
            return ()
        keys = self._list_common_keys(result.record) if result.key in COMMON_KEYS else ()
        candidates = result.candidates or self._find_candidates(result.record, keys)
        if len(candidates) < 2 or result.key not in candidates:
            return ()
        return tuple(key for key in result.record.values if key in candidates)  # in the order of the line

    def parse_candidate(self, key: str, value: str) -> Candidate | None:
        """Return the time that `value` has under `key`, without the date or the zone from another field."""
        return self._find_candidates(Record(Syntax.JSON, {key: value})).get(key)

    def list_competing_literals(
        self, result: RecordTime, compared_keys: Collection[str] = ()
    ) -> tuple[str, ...] | None:
        """Return texts such that only a line with one of them has a field of `time_keys` that can change `result`.

        The empty text, which is in every line, stands for a CSV column. Return None if no text shows that.
        """
        if result.key not in self._declared_keys:  # `get_contestable_value` covers the other standard keys
            keys = [*self._parser.time_keys, *COMMON_KEYS]
        elif result.key in self._parser.time_keys or result.key not in COMMON_KEYS:
            keys = list(self.time_keys[: self.time_keys.index(result.key)])
        else:
            keys = [*self._parser.time_keys, *RESERVED_KEYS, *COMMON_KEYS, *self._shared_keys]
            keys = [key for key in keys if key != result.key and key not in compared_keys]
        if result.record.syntax is Syntax.CSV:
            if self.csv_header and set(keys).isdisjoint(self.csv_header.names):
                return ()
            return ("",) if result.key in COMMON_KEYS and not self._parser.time_keys else None
        template = '"{}"' if result.record.syntax is Syntax.JSON else "{}="
        return tuple({template.format(name): None for key in keys for name in (key, key.rpartition(".")[2])})

    def get_contestable_value(self, line: str, result: RecordTime | None) -> str:
        """Return the text of the time of `line` if a second time can make it ambiguous, and otherwise no text."""
        if result:
            return "" if self._is_final_key(result.key) else result.record.values[result.key]
        if (table := self._headerless_table) and not table.is_padded:
            return table.header.parse_row(line).values.get(table.time_key, "")
        return ""

    def _is_final_key(self, key: str) -> bool:
        """Return whether a time under `key` is used without a comparison with the record's other times."""
        return key in (*self._parser.time_keys, *RESERVED_KEYS, *PRODUCT_KEYS)

    def _list_common_keys(self, record: Record) -> list[str]:
        """Return the keys of `record` whose times must agree if one of COMMON_KEYS has a time."""
        return [key for key in (*COMMON_KEYS, *self._shared_keys) if key in record.values]

    def _parse_row(self, line: str) -> Record | None:
        """A row of a table without a header is text, unless it has a time in another column than the first rows."""
        if self.csv_header:
            return self.csv_header.parse_row(line)
        if (table := self._headerless_table) and not table.is_padded and self.is_headerless_row(line):
            record = table.header.parse_row(line)
            if any(key != table.time_key for key in self._list_time_cells(record)):
                return record
        return None

    def _select_time(self, record: Record) -> RecordTime | None:
        """Return None if no field can have the time of `record`."""
        if not record.values.keys().isdisjoint(self._parser.time_keys):
            return self._read_first_key(record, self._parser.time_keys)
        if result := self._read_first_key(record, RESERVED_KEYS):
            return result
        if result := self._read_common_keys(record) or self._read_first_key(record, PRODUCT_KEYS):
            return result
        if any(not _DURATION.fullmatch(record.values[key]) for key in COMMON_KEYS if key in record.values):
            return None  # its own time is empty or unreadable
        candidates = self._find_candidates(record)
        if not candidates:
            return None
        if not _have_equal_times(candidates):
            return _build_ambiguous_time(record, candidates)
        if result := self._read_first_key(record, filter(candidates.__contains__, self._sole_keys)):
            return result
        if self._sample_has_configured_key:
            return None
        return _build_ambiguous_time(record, dict(islice(candidates.items(), 1)))

    def _read_first_key(self, record: Record, keys: Iterable[str]) -> RecordTime | None:
        for key in keys:
            if key in record.values and (fields := self._parse_field(record, key)):
                return RecordTime(record, key, fields)
        return None

    def _read_common_keys(self, record: Record) -> RecordTime | None:
        result = self._read_first_key(record, COMMON_KEYS)
        keys = self._list_common_keys(record)
        if not result or len(keys) == 1:
            return result
        candidates = self._find_candidates(record, keys)
        if own := candidates.get(result.key):
            for key in candidates.keys() - {result.key}:
                is_zone_offset = (own.timestamp - candidates[key].timestamp) % ZONE_STEP_SECONDS == 0
                if is_zone_offset and _TIME_OF_DAY.fullmatch(record.values[key]):
                    del candidates[key]  # the same time, in the local zone of the producer
        return result if _have_equal_times(candidates) else _build_ambiguous_time(record, candidates)

    def _parse_field(self, record: Record, key: str) -> TimestampFields | int | None:
        """An undeclared field can be a message, so a time that it only mentions does not count."""
        text = _get_time_text(record, key)
        if key in self._declared_keys:
            return self._parser.extract_value_fields(text)
        return self._parser.match_leading_time(text)[0]

    def _find_candidates(self, record: Record, keys: Iterable[str] = ()) -> dict[str, Candidate]:
        """Return the fields that have a time, among `keys` or else among all."""
        candidates: dict[str, Candidate] = {}
        for key in keys or record.values:
            fields = self._parse_field(record, key)
            timestamp = self._estimate_timestamp(fields)
            if not fields or timestamp is None or timestamp in (MIN_TIMESTAMP, MAX_TIMESTAMP):
                continue
            is_unlabeled_number = isinstance(fields, int) and key not in self._declared_keys
            if not (is_unlabeled_number and (timestamp > self._max_timestamp or _IDENTIFIER_KEY.search(key))):
                candidates[key] = Candidate(fields, timestamp)
        return candidates

    def _list_time_cells(self, record: Record) -> list[str]:
        """Return the keys of the candidates that have no text after their time."""
        keys = self._find_candidates(record)
        return [key for key in keys if self._parser.match_leading_time(_get_time_text(record, key))[1]]

    def _estimate_timestamp(self, fields: TimestampFields | int | None) -> int | None:
        if not isinstance(fields, tuple):
            return fields
        date = next(iter(parse_date_candidates(fields[0], self._parser.day_first).values()), None)
        return convert_to_timestamp(date, fields, self._parser.zone, self._max_timestamp) if date else None

    @property
    def _max_timestamp(self) -> float:
        return self._file.modified_at + CLOCK_SKEW_SECONDS

    def _starts_csv_row(self, line: str, record: Record) -> bool:
        """False for a line with few delimiters, such as one of an unquoted stack trace."""
        assert self.csv_header
        return len(record.values) > max(1, len(self.csv_header.names) // 2) or (
            line.count('"') % 2 == 1 and f'{self.csv_header.delimiter}"' in line
        )

    @cached_property
    def csv_header(self) -> CsvHeader | None:
        lines = list(filter(str.strip, self._get_head_lines()[:MAX_CSV_SAMPLE_LINES]))
        header = find_csv_header(lines)
        if header and any(map(self._find_candidates, self._parse_sample(header))):
            return header
        return next(filter(None, map(self._number_columns, CSV_DELIMITERS)), None)

    def _number_columns(self, delimiter: str) -> CsvHeader | None:
        """Return a header for a table that has none, if its rows have several times. Other tables are read as text."""
        if not any(delimiter in line and not is_record(line) for line in self._sample_lines):
            return None
        lines = select_sample_lines(join_multiline_rows(self._get_head_lines()[:MAX_CSV_SAMPLE_LINES], delimiter))
        rows = [[] if is_record(line) else split_cells(line, delimiter) for line in lines]
        [(cell_count, row_count)] = Counter(map(len, rows)).most_common(1) or [(0, 0)]
        if cell_count < 2 or 2 * row_count <= len(rows):
            return None
        for row in rows:
            times = (self._parser.match_leading_time(cell[:MAX_VALUE_CHARS]) for cell in row)
            timestamps = {self._estimate_timestamp(fields) for fields, is_whole_value in times if is_whole_value}
            if len(timestamps - {None}) > 1:
                return build_csv_header("", delimiter, [""] * cell_count)
        return None

    @cached_property
    def _headerless_table(self) -> _HeaderlessTable | None:
        """The columns that all text entries of the sample share, if a whole cell has the time."""
        entries = [line for line in self._sample_lines if not is_record(line) and self._parser.extract_fields(line)]
        for delimiter in CSV_DELIMITERS if len(entries) > 1 and not self.csv_header else ():
            rows = [split_cells(line, delimiter) for line in entries]
            if len(rows[0]) >= MIN_HEADERLESS_CELLS and all(len(row) == len(rows[0]) for row in rows):
                header = build_csv_header("", delimiter, [""] * len(rows[0]))
                if keys := self._list_time_cells(header.parse_row(entries[0])):
                    return _HeaderlessTable(header, keys[0], f" {delimiter} " in entries[0])
        return None

    @cached_property
    def _sample_lines(self) -> list[str]:
        return select_sample_lines(self._get_head_lines())

    def _parse_sample(self, header: CsvHeader | None) -> list[Record]:
        """Return the records among the first lines."""
        lines = self._get_head_lines()
        if header:
            lines = join_multiline_rows(lines[:MAX_CSV_SAMPLE_LINES], header.delimiter)
        records = (parse_record(line) or (header and header.parse_row(line)) for line in select_sample_lines(lines))
        return list(filter(None, records))

    @cached_property
    def _sample_candidates(self) -> list[dict[str, Candidate]]:
        """The candidates of each sample record that has any."""
        return list(filter(None, map(self._find_candidates, self._parse_sample(self.csv_header))))

    @cached_property
    def _sample_has_configured_key(self) -> bool:
        return any(key in record for record in self._sample_candidates for key in self._parser.time_keys)

    @cached_property
    def _is_text_log(self) -> bool:
        """Whether most entries are plain text, so that a JSON object can be a payload that one of them prints."""
        text_lines = (line for line in self._sample_lines if not is_record(line))
        entry_count = sum(bool(self._parser.extract_fields(line)) for line in text_lines)
        return entry_count > 0 and entry_count > len(self._sample_candidates)

    @cached_property
    def _shared_keys(self) -> list[str]:
        """The undeclared keys that have a time in every sample record, if that is the only time of one of them."""
        records = self._sample_candidates
        for record in records:
            if record.keys().isdisjoint(self._declared_keys) and _have_equal_times(record):
                return [key for key in record if all(key in other for other in records)]
        return []

    @cached_property
    def _sole_keys(self) -> list[str]:
        """The undeclared keys that give a record its time if it has no other."""
        if self._headerless_table:
            return [self._headerless_table.time_key]
        has_declared_key = any(key in self._declared_keys for record in self._sample_candidates for key in record)
        return [] if has_declared_key or self._is_text_log else self._shared_keys


def select_sample_lines(lines: Iterable[str]) -> list[str]:
    """Return the first lines that are not indented, as those of a stack trace are."""
    return list(islice((line for line in lines if line[:1].strip()), SAMPLE_SIZE))


def _have_equal_times(candidates: dict[str, Candidate]) -> bool:
    return len({candidate.timestamp for candidate in candidates.values()}) <= 1


def _build_ambiguous_time(record: Record, candidates: dict[str, Candidate]) -> RecordTime:
    """The first candidate serves as evidence for the date order and the years."""
    fields_by_key = {key: candidate.fields for key, candidate in candidates.items()}
    return RecordTime(record, *next(iter(fields_by_key.items())), fields_by_key)


def _get_time_text(record: Record, key: str) -> str:
    """Return the decoded start of a value. A time of day is joined with the record's date and zone fields."""
    text = record.values[key][:MAX_VALUE_CHARS]
    if "\\" in text:
        text = _PUNCTUATION_ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else "/", text)
    if _EXPONENT_NUMBER.fullmatch(text):
        return f"{float(text):f}"
    if _TIME_OF_DAY.fullmatch(text):
        dates = [_MIDNIGHT.sub("", value) for value in _select_values(record, _DATE_KEY)]
        suffixes = _select_values(record, _ZONE_KEY) + _select_values(record, _YEAR_KEY)
        return " ".join([*dates, text, *filter(_SUFFIX.fullmatch, suffixes)]).replace("\\/", "/")
    return text


def _select_values(record: Record, key_pattern: re.Pattern[str]) -> list[str]:
    return [value[:MAX_VALUE_CHARS] for key, value in record.values.items() if key_pattern.fullmatch(key)]


def _format_keys(keys: Iterable[str]) -> str:
    names = [f"`{key[:40]}`" if key else "unnamed text" for key in keys]
    return ", ".join(names[:MAX_NAMED_KEYS]) + (" and others" if len(names) > MAX_NAMED_KEYS else "")
