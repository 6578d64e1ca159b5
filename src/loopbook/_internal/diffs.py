"""Unified diffs for approval previews."""

import difflib
import re


def format_diff(before: bytes, after: bytes, source_name: str, target_name: str) -> str:
    rows = difflib.unified_diff(_split_lines(before), _split_lines(after), source_name, target_name)
    return "".join(row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n" for row in rows)


def _split_lines(data: bytes) -> list[str]:
    """Split only at LF, and keep the line endings."""
    return re.findall(r".*\n|.+", data.decode(errors="backslashreplace"))
