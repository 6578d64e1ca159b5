"""Matching lines with their context, and their format in a search result."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..._internal.patterns import Pattern

LINE_CHARS = 200
SMALL_FILE_CHARS = 400  # the context of a hit is the whole file, up to this size
RESULT_CHARS = 1_500  # hits get their context lines, in order, until the result has this size


class LineMatch(NamedTuple):
    line_number: int
    line_start: int
    match_start: int
    line_end: int


@dataclass(frozen=True)
class Hit:
    file_name: str
    line_number: int
    context: dict[int, str]  # the matching line and its neighbors, by line number

    @property
    def line(self) -> str:
        return self.context[self.line_number]

    def omit_context(self) -> Hit:
        return Hit(self.file_name, self.line_number, {self.line_number: self.line})


def find_line_matches(text: str, pattern: Pattern[str]) -> Iterator[LineMatch]:
    line_number = 1
    previous_start = 0
    for line_start, match_start, line_end in pattern.find_lines(text):
        line_number += text.count("\n", previous_start, line_start)
        previous_start = line_start
        yield LineMatch(line_number, line_start, match_start, line_end)


def build_hit(file_name: str, text: str, match: LineMatch) -> Hit:
    line_number, line_start, match_start, line_end = match
    if len(text) <= SMALL_FILE_CHARS:
        return Hit(file_name, line_number, dict(enumerate(text.split("\n"), 1)))
    excerpt_start = max(line_start, min(match_start - LINE_CHARS // 4, line_end - LINE_CHARS))
    line = truncate_line(text[excerpt_start:line_end])
    if excerpt_start > line_start:
        line = f"…{line}"
    previous_line = text[text.rfind("\n", 0, line_start - 1) + 1 : line_start - 1] if line_start else ""
    next_lines = text[line_end + 1 : line_end + 2_000].split("\n")[:3]
    lines = [truncate_line(previous_line), line, *map(truncate_line, next_lines)]
    return Hit(file_name, line_number, dict(enumerate(lines, line_number - 1)))


def format_hits(hits: list[Hit]) -> list[str]:
    """Show each file once, with its lines in order. Out of order, a value appears to belong to another heading."""
    lines_by_file: dict[str, dict[int, str]] = {}
    for hit in hits:
        lines_by_file.setdefault(hit.file_name, {})[hit.line_number] = hit.line
    available_chars = RESULT_CHARS - sum(len(line) for lines in lines_by_file.values() for line in lines.values())
    for hit in hits:
        shown_lines = lines_by_file[hit.file_name]
        context = {number: line for number, line in hit.context.items() if line.strip() and number not in shown_lines}
        available_chars -= sum(len(line) + 5 for line in context.values())
        if available_chars >= 0:
            shown_lines.update(context)
    return _format_files(lines_by_file)


def format_passages(passages: list[Hit]) -> list[str]:
    """Like `format_hits`, but with all context lines."""
    lines_by_file: dict[str, dict[int, str]] = {}
    for passage in passages:
        lines_by_file[passage.file_name] = passage.context | lines_by_file.get(passage.file_name, {})
    for passage in reversed(passages):  # as another passage's context, a long line is cut before its match
        lines_by_file[passage.file_name][passage.line_number] = passage.line
    return _format_files(lines_by_file)


def _format_files(lines_by_file: dict[str, dict[int, str]]) -> list[str]:
    texts = {
        name: "\n".join(f"{number}: {line}" for number, line in sorted(lines.items()))
        for name, lines in lines_by_file.items()
    }
    return [f"{name}\n{text}" for name, text in texts.items()]


def truncate_line(line: str) -> str:
    return line if len(line) <= LINE_CHARS else f"{line[:LINE_CHARS]}…"
