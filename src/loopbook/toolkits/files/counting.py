"""Counts matching lines inside the regex engine, because a step in Python for each line is ten times slower."""

import regex

from ..._internal.patterns import Pattern
from ..._internal.regex_syntax import Kind, format_branches, parse_expression
from .line_scope import exclude_newlines, is_multiline
from .prefilter import Prefilter
from .rewriting import build_alternatives, has_selective_start

MAX_UNFILTERED_ALTERNATIVES = 2  # one pass of the prefilter costs about as much as this many searches for literal text


class CountingPattern(Pattern[str]):
    """Matches within one line, unless `source` explicitly matches a newline."""

    def __init__(self, source: str, timeout: float = 10, *, or_literal: bool = False, is_literal: bool = False) -> None:
        super().__init__(source, timeout, or_literal=or_literal, is_literal=is_literal)
        self._patterns_by_source: dict[str, regex.Pattern[str]] = {}
        self._alternatives: list[str] = []
        self._prefilter: Prefilter | None = None
        if not is_multiline(self._compiled.pattern):
            self._compiled = self._compile(exclude_newlines(self._compiled.pattern))
            branches = parse_expression(self._compiled.pattern, unsupported_kinds=[Kind.TEXT_ANCHOR])
            alternatives = build_alternatives(branches)
            self._alternatives = list(dict.fromkeys(map(format_branches, alternatives)))
            if len(self._alternatives) > MAX_UNFILTERED_ALTERNATIVES or not all(map(has_selective_start, alternatives)):
                self._prefilter = Prefilter(branches, self._compiled.flags)

    def count_lines(self, text: str) -> int:
        """Return the number of lines that `find_lines` yields."""
        if not self._alternatives or not text:
            return sum(1 for _ in self.find_lines(text))
        text = text if text.endswith("\n") else f"{text}\n"
        if self._prefilter and not (text := self._prefilter.filter_lines(text)):
            return 0
        sources = [source for source in self._alternatives if self._run_timed(self._compile(source).search, text)]
        if not sources:
            return 0
        # Each match consumes the rest of its line, so that no line is counted twice.
        pattern = self._compile(rf"(?:{'|'.join(sources)})[^\n]*+\n")
        _, count = self._run_timed(pattern.subn, "", text)
        return count

    def _compile(self, source: str) -> regex.Pattern[str]:
        if source not in self._patterns_by_source:
            self._patterns_by_source[source] = regex.compile(source, self._compiled.flags, cache_pattern=False)
        return self._patterns_by_source[source]
