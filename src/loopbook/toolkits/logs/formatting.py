"""Size limits for the results of the log tools."""

from collections.abc import Sequence

from .matching import LinePattern

MAX_RESULT_CHARS = 6_000
EXCERPT_CHARS = 300


def join_rows(rows: Sequence[str]) -> str:
    """Join the leading `rows` that fit in MAX_RESULT_CHARS, and report how many are omitted."""
    available_chars = MAX_RESULT_CHARS
    for index, row in enumerate(rows):
        available_chars -= len(row) + 1
        if available_chars < 0:
            return "\n".join([*rows[:index], f"[{len(rows) - index:,} more do not fit. Narrow the request.]"])
    return "\n".join(rows)


def format_excerpt(line: str, pattern: LinePattern, max_chars: int = EXCERPT_CHARS) -> str:
    """Truncate `line` to its start and, if the match of `pattern` is further on, the text around the match."""
    if len(line) <= max_chars:
        return line
    match_offset, _ = pattern.locate_match(line)
    start = match_offset - max_chars // 6
    if start < max_chars // 2:
        return f"{line[:max_chars]}…"
    return f"{line[: max_chars // 3]}…{line[start : start + max_chars * 2 // 3]}…"
