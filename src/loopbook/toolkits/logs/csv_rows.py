"""Finds the CSV rows that span several lines, because a quoted cell has line breaks."""

import re
from collections.abc import Sequence

import numpy as np

from .lines import Lines

_QUOTED_TEXT = r'(?:[^"]++|"")*+'


def find_multiline_rows(lines: Lines, delimiter: str) -> tuple[list[range], int | None]:
    """Return the line indexes of each such row, and the first index of a last row that does not end in `lines`.

    A stray quote starts no row, and a truncated row does not extend over the following ones.
    """
    quote_offsets = (lines.bytes == ord('"')).nonzero()[0]
    unbalanced_indexes = (np.bincount(lines.convert_offsets(quote_offsets)) % 2).nonzero()[0]
    separator = re.escape(delimiter)
    row_start = re.compile(rf'(?:(?> *"{_QUOTED_TEXT}" *|[^"{separator}]*){separator})*+ *"{_QUOTED_TEXT}')
    row_end = re.compile(rf'{_QUOTED_TEXT}" *(?:{separator}|$)')
    rows = []
    start = None
    for index, line in zip(unbalanced_indexes.tolist(), lines.select(unbalanced_indexes), strict=True):
        if start is not None and row_end.match(line):
            rows.append(range(start, index + 1))
            start = None
        else:
            start = index if row_start.fullmatch(line) else None
    return rows, start


def join_multiline_rows(lines: Sequence[str], delimiter: str) -> list[str]:
    """Return `lines` with one item for each row."""
    joined_lines = list(lines)
    rows, _ = find_multiline_rows(Lines("\n".join(lines).encode()), delimiter)
    for row in reversed(rows):
        joined_lines[row.start : row.stop] = [" ".join(lines[row.start : row.stop])]
    return joined_lines
