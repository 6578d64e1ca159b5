"""One pass over the logs. It records every omission, and its report starts with them."""

import math
import time
import unicodedata
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import ToolError
from .alignment import align_to_entries
from .ambiguity import Ambiguity, AmbiguousTimeFieldError
from .batch_parser import BatchParser
from .dates import AmbiguousDateError
from .discovery import LogFile, LogNotFoundError, list_log_files
from .file_parser import NO_TIMESTAMP, UNKNOWN_TIMESTAMP
from .formatting import join_rows
from .lines import IntArray, Lines
from .matching import OVERLAP_CHARS, LinePattern
from .period import PeriodReader
from .reading import (
    MAX_LINE_CHARS,
    READ_ERRORS,
    ScanTimeoutError,
    describe_error,
    iterate_until_deadline,
    open_log,
)
from .time_ranges import TimeRanges
from .timestamps import TimestampParser

MAX_REPORTED_OMISSIONS = 5
DERIVED_SCAN_TIMEOUT_SECONDS = 3
PERIOD_TIMEOUT_SECONDS = 10
REPLACEMENT_CHARACTER = "\ufffd"


@dataclass(frozen=True)
class LogSource:
    root: Path
    parser: TimestampParser
    timeout: float

    @cached_property
    def periods(self) -> PeriodReader:
        return PeriodReader(self.parser)


@dataclass
class Batch:
    """Consecutive lines of one file."""

    file: LogFile
    parser: BatchParser
    start_line: int
    lines: Lines
    match_indexes: IntArray
    ranges: TimeRanges | None = None  # one per match, if the scan needs timestamps

    def select_matching_lines(self) -> Iterator[str]:
        return self.lines.select(self.match_indexes)

    def starts_entry(self, index: int, line: str) -> bool:
        """Return whether `line`, which is at `index`, is the first line of an entry."""
        row = self.parser.index_multiline_rows(self.lines).get(index)
        return index == row.start if row else self.parser.has_timestamp(line)

    def format_location(self, index: int) -> str:
        return f"{self.file.name}:{self.start_line + index}"


class _Bounds(NamedTuple):
    timestamps: list[float]  # the earliest and the latest of each file
    is_complete: bool
    ambiguities: list[Ambiguity]  # of the files whose latest timestamp is ambiguous


class Scan:
    """Iterates over the lines that match `query` in a time window. A line without a timestamp has its entry's."""

    def __init__(
        self,
        source: LogSource,
        query: str = "",
        since: str = "",
        until: str = "",
        file_filter: str = "",
        needs_timestamps: bool = False,
        allows_unknown_file: bool = False,
    ) -> None:
        """With `allows_unknown_file`, a `file_filter` that matches no log selects all logs, and the report says so."""
        self.source = source
        self.query = unicodedata.normalize("NFC", query)  # as the text of the logs is
        self.pattern = LinePattern(self.query)
        self.file_filter = file_filter
        self._scope_note = ""
        try:
            self.files = list_log_files(source.root, file_filter)
        except LogNotFoundError:
            if not allows_unknown_file:
                raise
            self.files = list_log_files(source.root)
            self.file_filter = ""
            self._scope_note = f"No log is named {file_filter[:100]!r}. In all the logs: "
        self._bounds: _Bounds | None = None
        self._since = source.parser.parse_argument(since, self._estimate_latest_timestamp)
        self._until = source.parser.parse_argument(until, self._estimate_latest_timestamp)
        if self._since is not None and self._until is not None and self._until <= self._since:
            raise ToolError(
                "`until` must be later than `since`, as it is not included. For one day, give the next day."
            )
        self._needs_timestamps = needs_timestamps or self._since is not None or self._until is not None
        self.match_count = 0
        self._long_line_count = 0
        self._omissions: list[str] = []
        self._time_notes: list[str] = []
        self._deadline = time.monotonic() + source.timeout

    def __iter__(self) -> Iterator[Batch]:
        for file_number, file in enumerate(self.files, 1):
            parser = BatchParser(self.source.parser, file, self._deadline)
            try:
                read_batches = self._read_batches_in_window if self._needs_timestamps else self._read_batches
                for batch in read_batches(file, parser):
                    self.match_count += len(batch.match_indexes)
                    yield batch
                if parser.time_note:
                    self._time_notes.append(f"{parser.time_note}.")
            except (*READ_ERRORS, AmbiguousDateError) as error:
                self._omissions.append(f"{file.name} could not be read in full ({describe_error(error)})")
            except ScanTimeoutError:
                location = f"in {file.name}, file {file_number} of {len(self.files)}"
                omission = f"stopped after {self.source.timeout:g} seconds {location}; narrow `pattern` or `file`"
                self._omissions.insert(0, omission)
                return

    @property
    def is_incomplete(self) -> bool:
        return bool(self._omissions)

    def derive_scan(self, pattern: str, ignore_window: bool = False) -> Scan:
        """Return a short scan of all files for `pattern`, which ends no later than this one's deadline."""
        scan = copy(self)
        scan.pattern = LinePattern(pattern)
        scan.files = list_log_files(self.source.root)
        scan.match_count = 0
        scan._long_line_count = 0
        scan._omissions = []
        scan._time_notes = []
        scan._bounds = None
        scan._scope_note = ""
        scan._deadline = min(self._deadline, time.monotonic() + DERIVED_SCAN_TIMEOUT_SECONDS)
        if ignore_window:
            scan._since = None
            scan._until = None
        return scan

    def window_precedes_logs(self) -> bool:
        """Return whether the window ends before the first entry, or has no end and starts before that entry."""
        bound = self._until or self._since
        if bound is None:
            return False
        timestamps, is_complete, _ = self._read_bounds()
        return is_complete and bound <= min(timestamps, default=0)

    def format_omissions(self) -> list[str]:
        """Return one row if the scan is incomplete, and otherwise none."""
        if not self._omissions:
            return []
        text = "; ".join(omission[:400] for omission in self._omissions[:MAX_REPORTED_OMISSIONS])
        if len(self._omissions) > MAX_REPORTED_OMISSIONS:
            text += f"; and {len(self._omissions) - MAX_REPORTED_OMISSIONS:,} more"
        return [f"INCOMPLETE: {text}."]

    def format_report(self, rows: Iterable[str], detail: str = "") -> str:
        """Return a header followed by `rows`. `detail` continues the sentence that has the match count."""
        format_timestamp = self.source.parser.format_timestamp
        count = f"{self.match_count:,} matching {'line' if self.match_count == 1 else 'lines'}"
        if self.is_incomplete:
            count = f"At least {count}"
        window = ""
        if self._since is not None:
            window += f" from {format_timestamp(self._since)}"
        if self._until is not None:
            window += f" until just before {format_timestamp(self._until)}"
        header = [*self.format_omissions(), f"{self._scope_note}{count}{window}{detail}."]
        if self._long_line_count:
            header.append(
                f"{self._long_line_count:,} lines of over {MAX_LINE_CHARS:,} characters were searched in pieces, "
                f"where a match longer than {OVERLAP_CHARS:,} can be missed."
            )
        header += self._time_notes[:MAX_REPORTED_OMISSIONS]
        if window and not self.match_count:
            timestamps, is_complete, ambiguities = self._read_bounds()
            advice = "To search all times, leave out since and until."
            if timestamps and is_complete and not ambiguities:
                advice = f"The latest entry in the logs is at {format_timestamp(max(timestamps))}. {advice}"
            header.append(advice)
        elif not self.match_count and not self.is_incomplete:
            header.append("There is no such line.")
        return join_rows([*header, *rows])

    def _estimate_latest_timestamp(self) -> float:
        """Raise AmbiguousTimeFieldError if its day is ambiguous."""
        timestamps, _, ambiguities = self._read_bounds()
        latest = max(timestamps, default=time.time())
        for ambiguity in ambiguities:
            if ambiguity.latest > latest and not self.source.parser.is_same_day(latest, ambiguity.latest):
                raise AmbiguousTimeFieldError(ambiguity.cause)
        return latest

    def _read_bounds(self) -> _Bounds:
        """The modification time substitutes for the period of a file that is not read before the timeout."""
        if self._bounds is None:
            deadline = time.monotonic() + min(self.source.timeout, PERIOD_TIMEOUT_SECONDS)
            timestamps: list[float] = []
            is_complete = True
            ambiguities: list[Ambiguity] = []
            for file in reversed(self.files):
                try:
                    period = self.source.periods.read_period(file, deadline)
                    timestamps += [bound.earliest for bound in period.bounds]
                    ambiguities += [bound for bound in period.bounds[1:] if bound.earliest != bound.latest]
                except (*READ_ERRORS, AmbiguousDateError):  # the scan itself reports these
                    continue
                except ScanTimeoutError:
                    timestamps.append(file.modified_at)
                    is_complete = False
            self._bounds = _Bounds(timestamps, is_complete, ambiguities)
        return self._bounds

    def _read_batches(self, file: LogFile, parser: BatchParser) -> Iterator[Batch]:
        start_line = 1
        checks_encoding = not self.query.isascii() and REPLACEMENT_CHARACTER not in self.query
        with open_log(file) as blocks:
            for lines, remaining_chunks in iterate_until_deadline(align_to_entries(blocks, parser), self._deadline):
                block_has_invalid_bytes = checks_encoding and lines.contains(REPLACEMENT_CHARACTER.encode())
                if remaining_chunks is None:
                    match_indexes = self.pattern.find_line_indexes(lines)
                else:
                    lines, match_indexes = self._match_long_line(lines.text, remaining_chunks)
                if block_has_invalid_bytes:
                    checks_encoding = False
                    self._omissions.append(
                        f"{file.name} has invalid bytes, as text in another encoding than UTF-8 does, so a match can be"
                        " missed; write . for each non-ASCII character of `pattern`"
                    )
                yield Batch(file, parser, start_line, lines, match_indexes)
                start_line += len(lines)

    def _read_batches_in_window(self, file: LogFile, parser: BatchParser) -> Iterator[Batch]:
        """Check each match separately, because logs from several threads or hosts are not in time order."""
        since = -math.inf if self._since is None else self._since
        until = math.inf if self._until is None else self._until
        previous_timestamp = NO_TIMESTAMP
        undated_count = 0
        first_cause = ""
        for batch in self._read_batches(file, parser):
            # The last line is included, because its entry can continue in the next batch.
            indexes = np.concatenate((batch.match_indexes, [len(batch.lines) - 1]))
            timestamps = parser.parse_entries(batch.lines, batch.start_line, indexes, previous_timestamp)
            previous_timestamp = timestamps.item(-1)
            ranges = parser.build_ranges(batch.lines, batch.start_line, timestamps[:-1])
            is_selected = (since <= ranges.earliest) & (ranges.latest < until)
            ranges.reject_lines(~is_selected & (since <= ranges.latest) & (ranges.earliest < until))
            is_dated = ranges.earliest > UNKNOWN_TIMESTAMP
            undated_indexes = batch.match_indexes[~is_dated]
            for index, line in zip(undated_indexes.tolist(), batch.lines.select(undated_indexes), strict=True):
                if not parser.records.is_blank_or_header(line):
                    undated_count += 1
                    first_cause = first_cause or parser.describe_undated_line(line, batch.start_line + index)
            is_selected &= is_dated
            yield replace(
                batch, match_indexes=batch.match_indexes[is_selected], ranges=ranges.select_lines(is_selected)
            )
        if undated_count:
            self._omissions.append(
                f"{undated_count:,} matching lines of {file.name} were left out, as they have no readable time:"
                f" {first_cause}"
            )

    def _match_long_line(self, first_chunk: str, remaining_chunks: Iterator[str]) -> tuple[Lines, IntArray]:
        """Return an excerpt of the line, and its index if it matches."""
        self._long_line_count += 1
        chunks = iterate_until_deadline(remaining_chunks, self._deadline)
        excerpt = self.pattern.search_chunks(first_chunk, chunks)
        for _ in chunks:  # skip to the end of the line
            pass
        lines = Lines(f"{first_chunk[:OVERLAP_CHARS]}…{excerpt or ''}…".encode())
        return lines, np.arange(0 if excerpt is None else 1)
