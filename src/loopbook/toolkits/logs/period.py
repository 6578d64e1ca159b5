"""Finds the period that a file covers. Every line is read, because any line of an unsorted file can be an extreme."""

from typing import NamedTuple

import numpy as np

from .alignment import align_to_entries
from .ambiguity import Ambiguity
from .batch_parser import BatchParser
from .discovery import LogFile
from .file_parser import UNKNOWN_TIMESTAMP
from .reading import number_blocks, open_log
from .time_ranges import TimeRanges
from .timestamps import TimestampParser

MAX_CACHED_PERIODS = 1_000


class Period(NamedTuple):
    bounds: tuple[Ambiguity, ...]  # the possible values of the first and the last timestamp, or empty if there is none
    time_note: str

    @property
    def ambiguous_bounds(self) -> list[Ambiguity]:
        return [bound for bound in self.bounds if bound.earliest != bound.latest]


class PeriodReader:
    """Caches the period of each file until the file changes."""

    def __init__(self, parser: TimestampParser) -> None:
        self._parser = parser
        self._periods: dict[object, Period] = {}

    def read_period(self, file: LogFile, deadline: float) -> Period:
        """May raise AmbiguousDateError, ScanTimeoutError or any of READ_ERRORS."""
        status = file.status
        key = (file.path, status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        period = self._periods.get(key) or self._scan_file(file, deadline)
        if len(self._periods) >= MAX_CACHED_PERIODS:
            self._periods.clear()
        self._periods[key] = period
        return period

    def _scan_file(self, file: LogFile, deadline: float) -> Period:
        parser = BatchParser(self._parser, file, deadline)
        bounds: tuple[Ambiguity, ...] = ()
        with open_log(file) as blocks:
            for start_line, lines in number_blocks(align_to_entries(blocks, parser), deadline):
                timestamps = parser.parse_lines(lines, start_line, np.arange(len(lines)))
                ranges = [*bounds, *_select_extreme_ambiguities(parser.build_ranges(lines, start_line, timestamps))]
                # The first line with an unknown time may be a header.
                for index in (timestamps == UNKNOWN_TIMESTAMP).nonzero()[0][:2].tolist():
                    parser.note_unknown_time(lines[index], start_line + index, "are left out")
                timestamps = timestamps[timestamps > UNKNOWN_TIMESTAMP]
                if len(timestamps):
                    ranges += [Ambiguity(int(value), int(value), "") for value in (timestamps.min(), timestamps.max())]
                if ranges:
                    bounds = _compute_bounds(ranges)
        return Period(bounds, parser.time_note)


def _select_extreme_ambiguities(ranges: TimeRanges) -> list[Ambiguity]:
    """Return the ambiguities on which `_compute_bounds` can depend."""
    if not ranges.is_ambiguous.any():
        return []
    keys, earliest, latest, resolve_key = ranges.select_lines(ranges.is_ambiguous)
    positions = np.unique([earliest.argmin(), earliest.argmax(), latest.argmin(), latest.argmax()])
    return list(map(resolve_key, keys[positions].tolist()))


def _compute_bounds(ranges: list[Ambiguity]) -> tuple[Ambiguity, Ambiguity]:
    first = min(ranges, key=lambda item: item.earliest)._replace(latest=min(item.latest for item in ranges))
    last = max(ranges, key=lambda item: item.latest)._replace(earliest=max(item.earliest for item in ranges))
    return first, last
