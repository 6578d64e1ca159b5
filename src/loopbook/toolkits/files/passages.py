"""Extends a matching line to a passage that can be understood without the rest of its file."""

import re
from collections.abc import Iterable
from itertools import takewhile

from .hits import Hit, LineMatch, build_hit, truncate_line

RESULT_CHARS = 900
MAX_HEADING_DISTANCE = 80
MAX_PARAMETER_LINES = 8
PROSE_SUFFIXES = (".md", ".rst", ".txt")

_DEFINITION = re.compile(
    r"\s*(?:(?:export|pub|async|static)\s+)*"
    r"(?:(?:def|class|function|func|fn|type|const|var|let)\s+(?:\([^)]*\)\s*)?(\w+)|[\"']?([\w-]+)[\"']?\s*[:=])"
)
_SECTION = re.compile(r"\[+[\w.-]+\]+\s*$")
_UNDERLINE = re.compile(r"(?:={3,}|-{3,}|~{3,})\s*$")


def find_defined_name(line: str) -> str:
    """Return the name of the function, type, variable or key that `line` defines, or an empty string."""
    match = _DEFINITION.match(line)
    return match[1] or match[2] if match else ""


def build_passage(file_name: str, text: str, match: LineMatch) -> Hit:
    """Return the line of `match` with its neighbors, and the heading or definition that it belongs to."""
    lines = text.split("\n")
    index = match.line_number - 1
    find_heading = _find_prose_heading if file_name.lower().endswith(PROSE_SUFFIXES) else _find_enclosing_line
    indexes = [*find_heading(lines, index), *_find_neighbors(lines, index)]
    context = {other + 1: truncate_line(lines[other]) for other in indexes if re.search(r"\w", lines[other])}
    context[match.line_number] = build_hit(file_name, text, match).line
    return Hit(file_name, match.line_number, context)


def select_passages(passages: Iterable[Hit]) -> list[Hit]:
    """Return the leading `passages` that fit in RESULT_CHARS, and at least one."""
    selected: list[Hit] = []
    available_chars = RESULT_CHARS
    for passage in passages:
        available_chars -= sum(len(line) + 5 for line in passage.context.values())
        if selected and available_chars < 0:
            break
        selected.append(passage)
    return selected


def _find_neighbors(lines: list[str], index: int) -> list[int]:
    """Return the indexes of the adjacent lines of the paragraph or, after a heading, of its first lines."""
    line = lines[index].rstrip()
    following = range(index + 1, min(index + 1 + MAX_PARAMETER_LINES, len(lines)))
    if _is_heading(lines, index):
        return [other for other in following if lines[other].strip()][:2]
    paragraph = list(takewhile(lambda other: lines[other].strip(), following))
    if line.endswith("("):
        return list(takewhile(lambda other: _measure_indentation(lines[other]) > _measure_indentation(line), paragraph))
    return [max(index - 1, 0), *paragraph[:2]]


def _is_heading(lines: list[str], index: int) -> bool:
    """A single `#` is also a comment, so that heading needs a blank line after it."""
    line = lines[index]
    next_line = lines[index + 1] if index + 1 < len(lines) else ""
    return line.startswith("##") or (line.startswith("#") and not next_line) or bool(_UNDERLINE.match(next_line))


def _find_prose_heading(lines: list[str], index: int) -> list[int]:
    return [other for other in [index, *_list_preceding_indexes(index)] if _is_heading(lines, other)][:1]


def _find_enclosing_line(lines: list[str], index: int) -> list[int]:
    indentation = _measure_indentation(lines[index])
    for other in _list_preceding_indexes(index):
        line = lines[other]
        is_outer = _measure_indentation(line) < indentation
        if _SECTION.match(line) or (is_outer and (find_defined_name(line) or line[:1].isalpha() or line[:1] == "@")):
            return [other]
    return []


def _list_preceding_indexes(index: int) -> Iterable[int]:
    return reversed(range(max(index - MAX_HEADING_DISTANCE, 0), index))


def _measure_indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
