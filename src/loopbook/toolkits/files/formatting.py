"""Formats file listings and pages of a file within a size limit."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice, takewhile

from ...errors import ToolError

PAGE_CHARS = 4_000
RANGE_CHARS = 7_500  # for an explicit line range; just below the size at which the loop truncates a result
LISTING_CHARS = 2_000


def format_listing(names: list[str]) -> str:
    """List `names` to the greatest depth that fits in LISTING_CHARS. Deeper directories show a file count."""
    paths = [name.split("/") for name in names]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    common_depth = len(list(takewhile(lambda directories: len(set(directories)) == 1, levels)))
    rows: list[str] = []
    for depth in range(common_depth + 1, max(map(len, paths), default=0) + 1):
        deeper_rows = _list_to_depth(paths, depth)
        if rows and len(_take_rows(deeper_rows, LISTING_CHARS)) < len(deeper_rows):
            break
        rows = deeper_rows
    directories_first = sorted(rows, key=lambda row: not row.endswith(" files)"))
    shown_rows = sorted(_take_rows(directories_first, LISTING_CHARS))
    if omitted_count := len(rows) - len(shown_rows):
        shown_rows.append(f"[{omitted_count:,} more. Narrow the path with a glob such as *.py, or use search.]")
    return "\n".join(shown_rows)


def format_page(text: str, start_line: int, end_line: int | None) -> str:
    """Return numbered lines of `text` from `start_line` to `end_line`, inclusive, or as many as fit."""
    if not text:
        return "The file is empty."
    line_count = text.removesuffix("\n").count("\n") + 1
    if start_line > min(line_count, end_line or line_count):
        raise ToolError(f"The file has lines 1 to {line_count}. Give start_line and end_line in that range, in order.")
    lines = islice(re.finditer("^.*", text, re.MULTILINE), start_line - 1, min(line_count, end_line or line_count))
    rows = (f"{number}: {_truncate_line(line[0])}" for number, line in enumerate(lines, start_line))
    shown_rows = _take_rows(rows, RANGE_CHARS if end_line else PAGE_CHARS)
    last_line = start_line + len(shown_rows) - 1
    if last_line < line_count:
        shown_rows.append(
            f"[Lines {start_line}-{last_line} of {line_count}. For more, use start_line={last_line + 1}.]"
        )
    return "\n".join(shown_rows)


def _list_to_depth(paths: list[list[str]], depth: int) -> list[str]:
    file_counts: Counter[str] = Counter()
    for parts in paths:
        name = "/".join(parts[:depth])
        file_counts[f"{name}/" if len(parts) > depth else name] += 1
    return [f"{name} ({count:,} files)" if name.endswith("/") else name for name, count in file_counts.items()]


def _truncate_line(line: str) -> str:
    max_chars = PAGE_CHARS - 200
    if len(line) <= max_chars:
        return line
    return f"{line[:max_chars]}… [{len(line) - max_chars:,} more characters; search finds them]"


def _take_rows(rows: Iterable[str], available_chars: int) -> list[str]:
    """Return the leading `rows` that fit in `available_chars`, newlines included."""
    fitting_rows = []
    for row in rows:
        available_chars -= len(row) + 1
        if available_chars < 0:
            break
        fitting_rows.append(row)
    return fitting_rows
