"""Parses the timestamps of many lines. Those that are equal apart from their seconds are parsed once."""

import sys
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .ambiguity import Ambiguity
from .csv_rows import find_multiline_rows
from .discovery import LogFile
from .file_parser import NO_TIMESTAMP, UNKNOWN_TIMESTAMP, FileParser
from .lines import MAX_WINDOW_BYTES, IntArray, Lines
from .prefilter import MIN_SEARCHED_BYTES, Prefilter
from .prefixes import copy_prefixes, map_prefixes, read_two_digits
from .projection import Projector, compile_unique_key_pattern, select_projector
from .time_markers import count_time_markers
from .time_ranges import TimeRanges
from .timestamps import (
    MAX_TIMESTAMP,
    MIN_TIMESTAMP,
    ComparisonLayout,
    FieldLayout,
    Layout,
    TimestampLayout,
    TimestampParser,
)

MIN_VECTORIZED_LINES = 32
MAX_LAYOUT_PROBES = 8
MAX_CACHED_PREFIXES = 50_000  # the hours of five years
MAX_PROJECTIONS_PER_BLOCK = 4
MAX_LAYOUTS_PER_BLOCK = 12
PROJECTION_ONLY_BLOCKS = 15
MIN_LAYOUT_FRACTION = 0.02  # of the unparsed lines. With fewer, a layout costs more than it saves.
MAX_RARE_LAYOUTS = 2

type Projection = tuple[Projector, tuple[str, ...]]  # with the compared keys


class BatchParser(FileParser):
    """Each method takes ascending `indexes` of `lines`, and raises the errors of `parse_line`."""

    def __init__(self, parser: TimestampParser, file: LogFile, deadline: float) -> None:
        super().__init__(parser, file, deadline)
        self._prefix_caches: dict[Hashable, dict[bytes, int]] = {}
        self._compared_ranges: list[IntArray] = []  # the ambiguity keys, earliest and latest timestamps, in three rows
        self._prefilters: dict[tuple[str, ...], Prefilter] = {}
        self._count_time_markers = lru_cache(maxsize=2)(count_time_markers)  # of a block and its projection
        self._projection_only_blocks = 0  # the number of blocks before fixed columns are tried again
        self._has_comparisons = False
        self._indexed_lines: Lines | None = None
        self._rows_by_index: dict[int, range] = {}

    def parse_entries(
        self, lines: Lines, start_line: int, indexes: IntArray, previous_timestamp: int, max_distance: int = sys.maxsize
    ) -> IntArray:
        """Like `parse_lines`, but a line without a timestamp gets the last one in the preceding `max_distance` lines.

        If they have none, it gets the timestamp of the previous index, or `previous_timestamp` if it is the first.
        """
        timestamps = self.parse_lines(lines, start_line, indexes)
        if NO_TIMESTAMP not in timestamps:
            return timestamps
        distances = np.diff(indexes, prepend=-1)
        for position in ((timestamps == NO_TIMESTAMP) & (distances > 1)).nonzero()[0].tolist():
            index = indexes.item(position)
            preceding_indexes = range(index - 1, index - distances.item(position), -1)[:max_distance]
            preceding = (self.parse_line(lines[other], start_line + other) for other in preceding_indexes)
            timestamps[position] = next((value for value in preceding if value is not None), NO_TIMESTAMP)
        timestamps = np.concatenate(([previous_timestamp], timestamps))
        last_dated_positions = np.maximum.accumulate(np.arange(len(timestamps)) * (timestamps != NO_TIMESTAMP))
        return timestamps[last_dated_positions[1:]]

    def parse_lines(self, lines: Lines, start_line: int, indexes: IntArray) -> IntArray:
        """Return the result of `parse_line` for each line, with NO_TIMESTAMP in place of None.

        Each line of a multiline CSV row gets the result for the whole row.
        """
        self._compared_ranges = []
        if self._ambiguities:  # only the entry of the last line can continue in `lines`
            last_key = min(self._ambiguities)
            self._ambiguities = {last_key: self._ambiguities[last_key]}
        rows_by_index = self.index_multiline_rows(lines)
        if not rows_by_index:
            return self._parse_single_lines(lines, start_line, indexes)
        is_single = ~np.isin(indexes, list(rows_by_index))
        timestamps = np.empty(len(indexes), np.int64)
        timestamps[is_single] = self._parse_single_lines(lines, start_line, indexes[is_single])
        rows = [rows_by_index[index] for index in indexes[~is_single].tolist()]
        timestamps_by_row = {
            row: self.parse_line(" ".join(map(lines.__getitem__, row)), start_line + row.start)
            for row in dict.fromkeys(rows)
        }
        row_timestamps = map(timestamps_by_row.get, rows)
        timestamps[~is_single] = [UNKNOWN_TIMESTAMP if value is None else value for value in row_timestamps]
        return timestamps

    def build_ranges(self, lines: Lines, start_line: int, results: IntArray) -> TimeRanges:
        """`results` are from the latest call of `parse_lines` or `parse_entries`, which was for `lines`."""
        ambiguities = self._ambiguities

        def resolve_key(key: int) -> Ambiguity:
            if key in ambiguities:
                return ambiguities[key]
            line_number = NO_TIMESTAMP - key
            return self._ambiguities[self._parse_index(lines, start_line, line_number - start_line)]

        ranges = TimeRanges(results, results.copy(), results.copy(), resolve_key)
        if (is_ambiguous := ranges.is_ambiguous).any():
            parsed_ranges = np.array([(key, *value[:2]) for key, value in ambiguities.items()]).T
            keys, earliest, latest = np.concatenate((parsed_ranges, *self._compared_ranges), axis=1)
            order = keys.argsort(kind="stable")
            positions = order[keys[order].searchsorted(results[is_ambiguous])]
            ranges.earliest[is_ambiguous] = earliest[positions]
            ranges.latest[is_ambiguous] = latest[positions]
        return ranges

    def index_multiline_rows(self, lines: Lines) -> dict[int, range]:
        """Return the indexes of each multiline CSV row in `lines`, by the index of each of its lines."""
        if lines is not self._indexed_lines and (header := self.records.csv_header):
            rows, _ = find_multiline_rows(lines, header.delimiter)
            self._rows_by_index = {index: row for row in rows for index in row}
            self._indexed_lines = lines
        return self._rows_by_index

    def _parse_single_lines(self, lines: Lines, start_line: int, indexes: IntArray) -> IntArray:
        if len(indexes) < MIN_VECTORIZED_LINES:
            return self._parse_each_line(lines, start_line, indexes)
        timestamps = np.full(len(indexes), NO_TIMESTAMP)
        positions = np.arange(len(indexes))  # of the unparsed lines

        def apply_layouts(source: Lines) -> None:
            nonlocal positions
            rare_layout_count = 0
            for _ in range(MAX_LAYOUTS_PER_BLOCK):
                if len(positions) < MIN_VECTORIZED_LINES:
                    return
                remaining = indexes[positions]
                if not (probe := self._probe_layout(source, remaining)):
                    return
                layout, probe_position = probe
                if isinstance(layout, ComparisonLayout):
                    results = self._compare_fields(lines, source, start_line, remaining, layout, probe_position)
                else:
                    results = self._parse_layout(source, start_line, remaining, layout, probe_position)
                    if len(exceptions := self._find_exceptions(lines, source, layout)):
                        results[np.isin(remaining, exceptions, kind="table")] = NO_TIMESTAMP
                timestamps[positions] = results
                positions = positions[results == NO_TIMESTAMP]
                rare_layout_count += len(positions) > (1 - MIN_LAYOUT_FRACTION) * len(remaining)
                if rare_layout_count == MAX_RARE_LAYOUTS or len(positions) == len(remaining):
                    return

        if self._projection_only_blocks:
            self._projection_only_blocks -= 1
        else:
            apply_layouts(lines)
            if 2 * len(positions) > len(indexes):
                self._projection_only_blocks = PROJECTION_ONLY_BLOCKS
        applied_projections: set[Projection] = set()
        min_line_count: float = MIN_VECTORIZED_LINES
        while len(positions) >= min_line_count and len(applied_projections) < MAX_PROJECTIONS_PER_BLOCK:
            projections: Iterable[Projection] = self._probe_projections(lines, indexes[positions])
            if self._has_comparisons:  # one with more fields can also serve the records with fewer times
                projections = sorted(projections, key=lambda projection: -len(projection[1]))
            if not (projection := next((item for item in projections if item not in applied_projections), None)):
                break
            applied_projections.add(projection)
            project, compared_keys = projection
            apply_layouts(project(lines, self.records, compared_keys))
            min_line_count = max(MIN_VECTORIZED_LINES, MIN_LAYOUT_FRACTION * len(lines))
        if not applied_projections:
            self._projection_only_blocks = 0
        timestamps[positions] = self._parse_each_line(lines, start_line, indexes[positions])
        return timestamps

    def _parse_layout(
        self, lines: Lines, start_line: int, indexes: IntArray, layout: TimestampLayout, probe_position: int
    ) -> IntArray:
        """Return NO_TIMESTAMP for the lines without `layout`, which the line at `indexes[probe_position]` has."""
        starts = lines.starts[indexes]
        prefixes = copy_prefixes(lines, starts, layout.prefix_chars, ((layout.seconds_start, layout.seconds_end),))
        seconds = np.minimum(read_two_digits(lines, starts + layout.seconds_start), layout.max_seconds)
        punctuation = prefixes[:, layout.seconds_start : layout.seconds_end + 1]

        def select_aligned_rows(positions: IntArray) -> NDArray[np.bool]:
            """The punctuation of the seconds excludes most lines with another layout, without a parse."""
            is_aligned: NDArray[np.bool] = (punctuation[positions] == punctuation[probe_position]).all(axis=1)
            return is_aligned

        def parse_minute(position: int) -> int:
            index = indexes.item(position)
            if self.find_layout(lines[index]) != layout:
                return NO_TIMESTAMP
            timestamp = self._parse_index(lines, start_line, index)
            return timestamp - seconds.item(position) if timestamp > UNKNOWN_TIMESTAMP else NO_TIMESTAMP

        minutes = map_prefixes(prefixes, self._get_prefix_cache(layout), parse_minute, select_aligned_rows)
        return np.where(minutes == NO_TIMESTAMP, minutes, minutes + seconds)

    def _compare_fields(
        self,
        lines: Lines,
        source: Lines,
        start_line: int,
        indexes: IntArray,
        layout: ComparisonLayout,
        probe_position: int,
    ) -> IntArray:
        """Like `_parse_layout`, for records with several times. `source` is `lines` or their projection."""
        self._has_comparisons = True
        spans = tuple((field.start, field.end) for field in layout.fields)
        prefixes = copy_prefixes(source, source.starts[indexes], layout.prefix_chars, spans)
        is_usable = ~np.isin(indexes, self._find_exceptions(lines, source, layout), kind="table")
        is_usable &= (source.ends - source.starts)[indexes] >= max(end for _, end in spans)
        for start, end in spans:  # excludes most lines with another layout, without a parse
            formats = prefixes[:, start : end + 1].view(f"S{end + 1 - start}")[:, 0]
            is_usable &= formats == formats[probe_position]
        positions = is_usable.nonzero()[0]
        earliest, latest = self._parse_fields(source, indexes[positions], layout)
        is_valid = earliest != NO_TIMESTAMP

        # The prefixes are verified last, because one with an invalid time would disqualify all that equal it.
        valid_positions = positions[is_valid]

        def verify_prefix(position: int) -> int:
            line = source[indexes.item(valid_positions.item(position))]
            return 0 if self.find_layout(line) == layout else NO_TIMESTAMP

        is_valid[is_valid] = (
            map_prefixes(prefixes.take(valid_positions, axis=0), self._get_prefix_cache(layout), verify_prefix) == 0
        )
        positions = positions[is_valid]
        results = np.full(len(indexes), NO_TIMESTAMP)
        ranges = np.stack((earliest[is_valid], latest[is_valid]))
        results[positions] = self._resolve_ranges(lines, start_line, indexes[positions], ranges)
        return results

    def _parse_fields(self, lines: Lines, indexes: IntArray, layout: ComparisonLayout) -> tuple[IntArray, IntArray]:
        """Return the earliest and the latest time of each line. The earliest is NO_TIMESTAMP if the parse fails."""
        starts = lines.starts[indexes]
        columns = np.stack([self._parse_column(lines, starts, field, is_estimate=False) for field in layout.fields])
        earliest = columns.min(axis=0)
        latest = columns.max(axis=0)
        if not all(field.has_fixed_date_order for field in layout.fields):
            columns = np.stack([self._parse_column(lines, starts, field, is_estimate=True) for field in layout.fields])
            earliest[(columns == columns[0]).all(axis=0) != (earliest == latest)] = NO_TIMESTAMP
        return earliest, latest

    def _parse_column(self, lines: Lines, line_starts: IntArray, field: FieldLayout, is_estimate: bool) -> IntArray:
        """Return the time in `field` of each line, or NO_TIMESTAMP if only `parse_line` can read it.

        Values that are equal apart from their minutes and seconds are parsed once, because a column can be unsorted.
        """
        starts = line_starts + field.start
        value_chars = field.end - field.start
        layout = field.value_layout
        values = copy_prefixes(
            lines, starts, value_chars, ((layout.minutes_start, layout.seconds_end),) if layout else ()
        )

        def parse_hour(position: int) -> int:
            start = starts.item(position)
            value = str(lines.bytes[start : start + value_chars].data, "ascii")
            timestamp = self._parse_hour_start(field, value, is_estimate)
            return NO_TIMESTAMP if timestamp is None else timestamp

        # The results are the same at any column.
        cache = self._get_prefix_cache((field._replace(start=0, end=value_chars), is_estimate, self._zone_note))
        hours = map_prefixes(values, cache, parse_hour, max_distinct_fraction=1)
        if not layout:
            return hours
        minutes = read_two_digits(lines, starts + layout.minutes_start).astype(np.int64)
        seconds = np.minimum(read_two_digits(lines, starts + layout.seconds_start), layout.max_seconds)
        is_valid = (hours != NO_TIMESTAMP) & (minutes <= layout.max_seconds)
        return np.where(is_valid, hours + minutes * (layout.max_seconds + 1) + seconds, NO_TIMESTAMP)

    def _resolve_ranges(self, lines: Lines, start_line: int, indexes: IntArray, ranges: IntArray) -> IntArray:
        """Return the results for records with the same time keys. `ranges` has their earliest and latest times."""
        earliest, latest = ranges
        results = np.where(earliest == latest, earliest, NO_TIMESTAMP - start_line - indexes)
        if len(agreeing := (earliest == latest).nonzero()[0]):
            # The keys alone determine whether agreeing times are the record's own, so one record stands for all.
            result = self._parse_index(lines, start_line, indexes.item(agreeing[0]))
            if result < NO_TIMESTAMP:
                results[agreeing] = NO_TIMESTAMP - start_line - indexes[agreeing]
                earliest[agreeing] = MIN_TIMESTAMP
                latest[agreeing] = MAX_TIMESTAMP
            elif result <= UNKNOWN_TIMESTAMP:
                results[agreeing] = result
        if len(ambiguous := (results < NO_TIMESTAMP).nonzero()[0]):
            self._compared_ranges.append(np.vstack((results, ranges)).take(ambiguous, axis=1))
            self._parse_index(lines, start_line, indexes.item(ambiguous[-1]))  # its entry can outlast `lines`
        return results

    def _parse_index(self, lines: Lines, start_line: int, index: int) -> int:
        timestamp = self.parse_line(lines[index], start_line + index)
        return NO_TIMESTAMP if timestamp is None else timestamp

    def _parse_each_line(self, lines: Lines, start_line: int, indexes: IntArray) -> IntArray:
        timestamps = map(self.parse_line, lines.select(indexes), (indexes + start_line).tolist(), strict=True)
        return np.array([NO_TIMESTAMP if timestamp is None else timestamp for timestamp in timestamps], np.int64)

    def _probe_layout(self, lines: Lines, indexes: IntArray) -> tuple[Layout, int] | None:
        """Return the layout of one line, and its position in `indexes`."""
        for position in _spread_probes(range(len(indexes))):
            if layout := self.find_layout(lines[indexes.item(position)]):
                return layout, position
        return None

    def _probe_projections(self, lines: Lines, indexes: IntArray) -> Iterator[Projection]:
        """Yield those of a few lines."""
        for line in lines.select(_spread_probes(indexes)):
            if project := select_projector(line, self.records):
                yield project, self.records.list_compared_keys(self.records.read_time(line))

    def _get_prefix_cache(self, layout: Hashable) -> dict[bytes, int]:
        """Return the cache for `map_prefixes`."""
        if sum(len(cache) + 1 for cache in self._prefix_caches.values()) > MAX_CACHED_PREFIXES:
            self._prefix_caches = {}
        return self._prefix_caches.setdefault(layout, {})

    def _find_exceptions(self, lines: Lines, source: Lines, layout: Layout) -> IntArray:
        """Return the indexes of the lines that can have a competing time. `source` is `lines` or their projection."""

        def find_extra_times(text: Lines) -> IntArray:
            return (self._count_time_markers(text) > layout.marker_count).nonzero()[0]

        if source is lines:
            indexes = self._locate_literals(lines, layout.competing_literals)
            if len(indexes) and layout.marker_count and not (layout.is_inferred or self._parser.time_keys):
                return indexes[np.isin(indexes, find_extra_times(lines))]  # a key with a duration does not compete
            return np.append(indexes, find_extra_times(lines)) if layout.is_inferred else indexes
        indexes = np.concatenate([np.arange(0), *(self._find_duplicate_keys(lines, key) for key in layout.keys)])
        omits_competitors = layout.is_inferred or "" in layout.competing_literals
        if layout.marker_count:
            return np.append(indexes, find_extra_times(lines if omits_competitors else source))
        return indexes

    def _find_duplicate_keys(self, lines: Lines, key: str) -> IntArray:
        """Return the indexes of the lines that can have `key` twice. A projection retains the wrong one."""
        name, dot, _ = key.partition(".")
        indexes = self._locate_literals(lines, (f'"{name}' if dot else f'"{name}"',))
        repeated = np.unique(indexes[1:][indexes[1:] == indexes[:-1]])
        if not len(repeated):
            return repeated
        matches = map(compile_unique_key_pattern(key).fullmatch, lines.select(repeated))
        return repeated[[match is None for match in matches]]

    def _locate_literals(self, lines: Lines, literals: tuple[str, ...]) -> IntArray:
        """Return the line index of each occurrence, or every index twice if the prefilter cannot search `lines`."""
        if not literals:
            return np.arange(0)
        indexes = None
        if all(MIN_SEARCHED_BYTES <= len(literal.encode()) <= MAX_WINDOW_BYTES for literal in literals):
            if literals not in self._prefilters:
                self._prefilters[literals] = Prefilter(literals, ignore_case=False)
            indexes = self._prefilters[literals].locate_occurrences(lines)
        return np.arange(len(lines)).repeat(2) if indexes is None else indexes


def _spread_probes[Indexes: (IntArray, range)](indexes: Indexes) -> Indexes:
    return indexes[len(indexes) // MAX_LAYOUT_PROBES :: len(indexes) // MAX_LAYOUT_PROBES + 1]
