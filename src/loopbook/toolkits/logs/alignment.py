"""Moves the boundaries between blocks to the starts of entries."""

from collections.abc import Iterator
from itertools import islice

from .batch_parser import BatchParser
from .csv_rows import find_multiline_rows
from .lines import Lines
from .reading import MAX_LINE_CHARS, Block

MAX_ENTRY_LINES = 200  # an entry with up to this many lines is never split between batches


def align_to_entries(blocks: Iterator[Block], parser: BatchParser) -> Iterator[tuple[Lines, Iterator[str] | None]]:
    """Yield each block's lines and `remaining_chunks`. Its last entry moves to the next block, to remain whole."""
    carried_data = b""  # with a final newline
    for block in blocks:
        if block.remaining_chunks is not None:
            if carried_data:
                yield Lines(carried_data[:-1]), None
                carried_data = b""
            yield Lines(*block.parts), block.remaining_chunks
            continue
        lines, carried_data = _split_last_entry(Lines(carried_data, *block.parts), parser)
        if len(lines.bytes):
            yield lines, None
    if carried_data:
        yield Lines(carried_data[:-1]), None


def _split_last_entry(lines: Lines, parser: BatchParser) -> tuple[Lines, bytes]:
    """The second value is empty if the last entry is too long to carry over."""
    min_offset = len(lines.bytes) - 1 - MAX_LINE_CHARS
    if header := parser.records.csv_header:
        rows, start_index = find_multiline_rows(lines, header.delimiter)
        if rows and rows[-1].stop == len(lines):
            start_index = rows[-1].start
        if start_index is not None and (start := lines.starts.item(start_index)) >= min_offset:
            return lines.split_at(start)
        if rows:
            min_offset = max(min_offset, lines.ends.item(rows[-1][-1]))
    for start, data in islice(lines.iterate_backward(), MAX_ENTRY_LINES):
        if start < min_offset:
            break
        if parser.has_timestamp(data.decode()):
            return lines.split_at(start)
    return lines, b""
