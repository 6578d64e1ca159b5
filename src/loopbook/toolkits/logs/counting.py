"""The `count` tool: the number of matching lines by file, period, IP address or matched text."""

import re
from collections import Counter

import numpy as np

from .alignment import MAX_ENTRY_LINES
from .discovery import LogFile
from .scan import Batch, Scan
from .time_ranges import TimeRanges
from .timestamps import DAY_SECONDS, TimestampParser

MAX_KEYS = 100_000
MAX_ROWS = 20
MAX_PERIOD_ROWS = 60
MAX_MATCHES_FOR_ENTRY_COUNT = 100_000
PERIOD_PREFIX_CHARS = {"minute": 16, "hour": 13, "day": 10}  # the prefix of a formatted timestamp that is the key
OVERFLOW_KEY = "(too many others to tell apart)"

_IP_ADDRESS = re.compile(
    r"""(?<![\w.]) (?<!\w/) \d{1,3}(?:\.\d{1,3}){3} (?!\.?\w)  # not a version, such as Chrome/120.0.0.0
      | (?<![\w.:/]) (?:[\da-f]{4}(?::[\da-f]{0,4}){2,7} | ::1) (?![\w:.])""",
    re.IGNORECASE | re.VERBOSE,
)


def count_matches(scan: Scan, by: str) -> str:
    counts: Counter[str] = Counter()
    continuations = _ContinuationCounter()
    for batch in scan:
        for key, count in _count_batch(scan, batch, by).items():
            counts[key if key in counts or len(counts) < MAX_KEYS else OVERFLOW_KEY] += count
        if scan.match_count <= MAX_MATCHES_FOR_ENTRY_COUNT:
            continuations.add_batch(batch)
    counts = Counter({key: count for key, count in counts.items() if count})

    is_period = by in PERIOD_PREFIX_CHARS
    top_counts = counts.most_common(MAX_PERIOD_ROWS if is_period else MAX_ROWS)
    rows = [f"{key}: {count:,}" for key, count in (sorted(top_counts) if is_period else top_counts)]
    if omitted_keys := len(counts) - len(top_counts):
        omitted_matches = scan.match_count - sum(count for _, count in top_counts)
        rows.append(f"{omitted_keys:,} others, none larger: {omitted_matches:,}")

    detail = ""
    if continuations.count and scan.match_count <= MAX_MATCHES_FOR_ENTRY_COUNT:
        detail = f", in {scan.match_count - continuations.count:,} entries (an entry includes its stack trace)"
    if is_period and top_counts:
        busiest_period, _ = top_counts[0]
        detail += f". The busiest {by} is {busiest_period}"
    return scan.format_report(rows, detail)


def _count_batch(scan: Scan, batch: Batch, by: str) -> Counter[str]:
    if by == "file":
        return Counter({batch.file.name: len(batch.match_indexes)})
    lines = batch.select_matching_lines()
    if by == "ip":
        return Counter(match[0] if match else "(no address)" for match in map(_IP_ADDRESS.search, lines))
    if by == "match":
        return Counter(text[:100] for _, text in map(scan.pattern.locate_match, lines))
    counts: Counter[str] = Counter()
    assert batch.ranges
    parser = scan.source.parser
    _reject_ambiguous_periods(batch.ranges, parser, by)
    for minute, count in Counter((batch.ranges.earliest // 60).tolist()).items():
        counts[_format_period(parser.format_timestamp(minute * 60), by)] += count
    return counts


def _reject_ambiguous_periods(ranges: TimeRanges, parser: TimestampParser, period: str) -> None:
    """Raise AmbiguousTimeFieldError if the times of a record are in different periods."""
    if not ranges.is_ambiguous.any():
        return
    # A longer range is not formatted, because some platforms reject timestamps such as MIN_TIMESTAMP.
    is_short = ranges.latest - ranges.earliest < 2 * DAY_SECONDS
    minutes, positions = np.unique(np.stack((ranges.earliest, ranges.latest))[:, is_short] // 60, return_inverse=True)
    labels = [_format_period(parser.format_timestamp(minute * 60), period) for minute in minutes.tolist()]
    first_labels, last_labels = np.array(labels)[positions]
    spans_periods = ~is_short
    spans_periods[is_short] = first_labels != last_labels
    ranges.reject_lines(spans_periods)


def _format_period(formatted_timestamp: str, period: str) -> str:
    prefix = formatted_timestamp[: PERIOD_PREFIX_CHARS[period]]
    utc_offset = formatted_timestamp[19:]
    if period == "day":
        return prefix
    return f"{prefix}:00{utc_offset}" if period == "hour" else prefix + utc_offset


class _ContinuationCounter:
    """Counts the matches that are in the same entry as the previous match. A long entry can span batches."""

    def __init__(self) -> None:
        self.count = 0
        self._file: LogFile | None = None
        self._file_has_entries = False
        self._last_entry_has_match = False

    def add_batch(self, batch: Batch) -> None:
        def has_entry_start(indexes: range) -> bool:
            return any(batch.starts_entry(index, batch.lines[index]) for index in indexes)

        if batch.file is not self._file:
            self._file = batch.file
            self._file_has_entries = False
            self._last_entry_has_match = False
        if not (len(batch.match_indexes) or self._last_entry_has_match or batch.start_line == 1):
            return
        self._file_has_entries = self._file_has_entries or has_entry_start(range(len(batch.lines))[:MAX_ENTRY_LINES])
        if not self._file_has_entries:
            return
        previous_index = -1
        for index, line in zip(batch.match_indexes.tolist(), batch.select_matching_lines(), strict=True):
            if self._last_entry_has_match and not batch.starts_entry(index, line):
                self.count += not has_entry_start(range(index - 1, previous_index, -1))
            self._last_entry_has_match = True
            previous_index = index
        if has_entry_start(range(previous_index + 1, len(batch.lines))):
            self._last_entry_has_match = False
