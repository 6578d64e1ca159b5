"""Formats a query's result as text for the model."""

import json
from collections.abc import Sequence

from .database import QueryLimits, QueryResult

MAX_RESULT_CHARS = 6_000


def truncate(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"{text[:max_chars]}…[cut]"


def format_result(result: QueryResult, limits: QueryLimits, show_row_count: bool = True) -> str:
    """Return a header, the rows that fit (at least one), and a footer that reports any omitted rows."""
    header = _format_row(result.columns, limits.max_cell_chars)
    remaining_chars = max(MAX_RESULT_CHARS, 2 * limits.max_cell_chars) - len(header)
    row_lines: list[str] = []
    for row in result.rows[: limits.max_rows]:
        line = _format_row(row, limits.max_cell_chars)
        remaining_chars -= len(line) + 1
        if remaining_chars < 0 and row_lines:
            break
        row_lines.append(line)

    row_count = len(row_lines)
    lines = [header, *row_lines]
    if row_count < len(result.rows):
        lines.append(f"(Only the first {row_count} rows; there are more. Use count(*), GROUP BY, WHERE or OFFSET.)")
    elif show_row_count:
        lines.append("(1 row)" if row_count == 1 else f"({row_count} rows)")
    return "\n".join(lines)


def _format_row(values: Sequence[str | None], max_cell_chars: int) -> str:
    line = " | ".join(_format_cell(value, max_cell_chars) for value in values)
    return truncate(line, max(MAX_RESULT_CHARS // 2, 2 * max_cell_chars))


def _format_cell(value: str | None, max_chars: int) -> str:
    if value is None:
        return "NULL"
    text = truncate(value, max_chars)
    return json.dumps(text, ensure_ascii=False) if _needs_quotes(text) else text


def _needs_quotes(text: str) -> bool:
    """Whether unquoted `text` could be read as NULL, as two cells, as another row or as another value."""
    return text in ("", "NULL") or "|" in text or not text.isprintable() or text != text.strip() or text.startswith('"')
