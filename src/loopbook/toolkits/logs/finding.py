"""The `find` tool: the oldest or newest matches, each with the rest of its log entry."""

import heapq
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .alignment import MAX_ENTRY_LINES
from .ambiguity import Ambiguity, AmbiguousTimeFieldError
from .dates import AmbiguousDateError
from .file_parser import NO_TIMESTAMP, UNKNOWN_TIMESTAMP
from .formatting import format_excerpt
from .lines import IntArray
from .reading import ScanTimeoutError
from .scan import Batch, Scan

TRACE_LINES_PER_END = 3


class MatchedEntry(NamedTuple):
    """The order of the fields is the sort order."""

    timestamp: float
    file_name: str
    line_number: int
    text: str
    ambiguity: Ambiguity | None  # `timestamp` is its latest if the newest are selected, and otherwise its earliest


def find_matches(scan: Scan, limit: int, newest: bool) -> str:
    entries = _select_entries(scan, limit + 1, newest)  # the additional one shows whether the selection is ambiguous
    cause = _find_ambiguous_order(entries, newest)
    entries = entries[:limit]
    detail = ""
    if cause and newest:
        raise AmbiguousTimeFieldError(cause)
    if cause:
        detail = f". {len(entries)} of them, not in time order. {AmbiguousTimeFieldError(cause)}".removesuffix(".")
    elif scan.match_count > len(entries):
        detail = (
            f". The {'newest' if newest else 'oldest'} {len(entries)}, in that order"
            f". The first line below is the {'last' if newest else 'first'} occurrence"
        )
    rows = list(dict.fromkeys(entry.text for entry in entries))  # matches in one entry have the same text
    return scan.format_report(rows, detail)


def _find_ambiguous_order(entries: list[MatchedEntry], newest: bool) -> str:
    """Return the cause if a choice of time field can move one of `entries` past the next one."""
    for entry, following in pairwise(entries):
        if not (ambiguity := entry.ambiguity) or ambiguity == following.ambiguity:  # equal within one entry
            continue
        if ambiguity.earliest < following.timestamp if newest else ambiguity.latest > following.timestamp:
            return ambiguity.cause
    return ""


def _select_entries(scan: Scan, limit: int, newest: bool) -> list[MatchedEntry]:
    """Select among all the matches by timestamp, because a file need not be sorted."""
    select = heapq.nlargest if newest else heapq.nsmallest
    selected: list[MatchedEntry] = []
    for batch in scan:
        if not len(batch.match_indexes):
            continue
        timestamps = _parse_sort_timestamps(batch)
        ranges = batch.ranges
        if newest and ranges:
            timestamps = np.where(ranges.is_ambiguous, ranges.latest, timestamps)
        order = timestamps.argsort(kind="stable")
        for position in (order[::-1] if newest else order)[:limit].tolist():
            index = batch.match_indexes.item(position)
            key = (timestamps.item(position), batch.file.name, batch.start_line + index)
            if len(selected) == limit and (key < selected[-1][:3]) == newest:
                break
            entry = MatchedEntry(
                *key, _format_entry(scan, batch, index), ranges.get_ambiguity(position) if ranges else None
            )
            selected = select(limit, [*selected, entry])
    return selected


def _parse_sort_timestamps(batch: Batch) -> IntArray:
    """A match without a timestamp sorts by the first one in its batch, or else by the file's modification time.

    Also sets `batch.ranges`, if the scan has not.
    """
    if batch.ranges:
        return batch.ranges.earliest
    try:
        timestamps = batch.parser.parse_entries(
            batch.lines, batch.start_line, batch.match_indexes, NO_TIMESTAMP, MAX_ENTRY_LINES
        )
        batch.ranges = batch.parser.build_ranges(batch.lines, batch.start_line, timestamps)
        timestamps = batch.ranges.earliest.copy()
        if timestamps.min() <= UNKNOWN_TIMESTAMP:
            for index in batch.match_indexes[timestamps == UNKNOWN_TIMESTAMP][:2].tolist():  # the first may be a header
                batch.parser.note_unknown_time(batch.lines[index], batch.start_line + index, "may be out of order")
            first_indexes = np.arange(min(len(batch.lines), MAX_ENTRY_LINES))
            first_timestamps = batch.parser.parse_lines(batch.lines, batch.start_line, first_indexes)
            first_timestamps = first_timestamps[first_timestamps > UNKNOWN_TIMESTAMP]
            timestamps[timestamps <= UNKNOWN_TIMESTAMP] = next(iter(first_timestamps), batch.file.modified_at)
    except AmbiguousDateError, ScanTimeoutError:  # no count depends on the order
        return np.full(len(batch.match_indexes), int(batch.file.modified_at))
    return timestamps


def _find_entry_range(batch: Batch, match_index: int) -> range:
    """An entry starts at a line with a timestamp, and ends before the next one."""

    def starts_entry(index: int) -> bool:
        return batch.starts_entry(index, batch.lines[index])

    preceding_indexes = range(match_index, max(-1, match_index - MAX_ENTRY_LINES), -1)
    start = next(filter(starts_entry, preceding_indexes), None)
    if start is None:
        return range(match_index, match_index + 1)
    max_end = min(len(batch.lines), start + MAX_ENTRY_LINES)
    return range(start, next(filter(starts_entry, range(match_index + 1, max_end)), max_end))


def _format_entry(scan: Scan, batch: Batch, match_index: int) -> str:
    """Show the entry's first line, the matching line, and both ends of its stack trace."""
    entry = _find_entry_range(batch, match_index)
    shown_indexes = sorted({*entry[: 1 + TRACE_LINES_PER_END], match_index, *entry[-TRACE_LINES_PER_END:]})
    rows = [f"{batch.format_location(entry.start)}: {format_excerpt(batch.lines[entry.start], scan.pattern)}"]
    for previous_index, index in pairwise(shown_indexes):
        if omitted_count := index - previous_index - 1:
            rows.append(f"  [{omitted_count} lines]")
        rows.append(f"  {format_excerpt(batch.lines[index], scan.pattern)}")
    return "\n".join(rows)
