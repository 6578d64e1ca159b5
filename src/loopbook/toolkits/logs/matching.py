"""Matches a pattern against individual lines."""

import re
from collections.abc import Iterator

import numpy as np

from ..._internal.patterns import Pattern
from .lines import IntArray, Lines
from .literals import extract_literals
from .prefilter import Prefilter

BLOCK_TIMEOUT_SECONDS = 6.0
OVERLAP_CHARS = 4_096  # the longest match that is always found in a line that is read in chunks

# [error] and [pid 12] are literal text, not character classes.
_LITERAL_TAG = re.compile(r"(?<![\\\[])\[(?![\^:])([^\[\]\\]*[A-Za-z]{3}[^\[\]\\]*)\](?![*+?{])")
# Syntax that can match differently, or much more slowly, when several lines are searched as one text.
_MAY_CROSS_LINES = re.compile(r"\[[\^:]|\([?*]|\\[^dwbBsS\W]|\[[^\]]*\\s|[*+?}]\+")


class LinePattern(Pattern[str]):
    """Matches within one line, as grep does. The timeout applies per block, so a slow pattern fails early."""

    def __init__(self, source: str) -> None:
        if source.strip() in ("*", ".*"):
            source = ""
        source = _LITERAL_TAG.sub(r"\\[\1\\]", source)
        source = re.sub(r"^\d{3}$", r"\\b\g<0>\\b", source)  # an HTTP status must not match inside longer numbers
        may_be_literal = bool(re.search(r"[(?+]|\w\[|\$\w", source)) and not re.search(r"[|\\]", source)
        may_be_literal |= "||" in source
        super().__init__(source, BLOCK_TIMEOUT_SECONDS, or_literal=may_be_literal)
        self._matches_all = not source
        self._may_cross_lines = bool(_MAY_CROSS_LINES.search(source))
        literals, self._is_prefilter_exact = extract_literals(self._compiled.pattern)
        self._prefilter = Prefilter(literals)

    def find_line_indexes(self, lines: Lines) -> IntArray:
        """Return the indexes of the matching `lines`."""
        if self._matches_all:
            return np.arange(len(lines))
        self._remaining_seconds = BLOCK_TIMEOUT_SECONDS
        candidates = self._prefilter.find_line_indexes(lines)
        if candidates is not None:
            if self._is_prefilter_exact:
                return candidates
        elif self._may_cross_lines:
            candidates = np.arange(len(lines))
        else:
            return np.fromiter(self._search_block(lines), np.int64)
        return candidates[[bool(self.search(line)) for line in lines.select(candidates)]]

    def search_chunks(self, first_chunk: str, remaining_chunks: Iterator[str]) -> str | None:
        """Return the text around the first match in a long line. Chunks after the match are not consumed."""
        text = first_chunk
        position = 0
        while True:
            next_chunk = next(remaining_chunks, None)
            self._remaining_seconds = BLOCK_TIMEOUT_SECONDS
            match = self.search(text, position) if self._may_match(text) else None
            # `$` and `\b` match at the end of a chunk, which is not the end of the line.
            if match and (next_chunk is None or match.end() < len(text) or match.start() < len(text) - OVERLAP_CHARS):
                return text[max(0, match.start() - 100) : match.start() + OVERLAP_CHARS]
            if next_chunk is None:
                return None
            text = text[-OVERLAP_CHARS - 1 :] + next_chunk
            position = 1  # so that `^` does not match

    def locate_match(self, line: str) -> tuple[int, str]:
        """Return the offset of the match in `line`, and its first nonempty group or else the whole match."""
        self._remaining_seconds = BLOCK_TIMEOUT_SECONDS
        match = self.search(line)
        if not match:
            return 0, ""
        return match.start(), next(filter(None, match.groups()), match[0])

    def _may_match(self, text: str) -> bool:
        candidates = self._prefilter.find_line_indexes(Lines(text.encode()))
        return candidates is None or len(candidates) > 0

    def _search_block(self, lines: Lines) -> Iterator[int]:
        text = lines.text
        index = 0
        position = 0
        while position <= len(text) and (match := self.search(text, position)):
            start, end = match.span()
            index += text.count("\n", position, start)
            line_end = text.find("\n", start)
            if line_end < 0:
                line_end = len(text)
            if end <= line_end or self.search(lines[index]):
                yield index
            index += 1
            position = line_end + 1
