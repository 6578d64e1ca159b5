"""Regular expressions from a model, with limits on time and memory."""

import math
import time
from collections.abc import Callable, Iterator

import regex

from ..errors import ToolError

MAX_PATTERN_CHARS = 1_000
MAX_UNROLLED_SIZE = 100_000
MAX_LEADING_WHITESPACE_CHARS = 1_000  # a match can be as long as its file, so only its start is copied

_REPEAT = regex.compile(r"(\))?(?:\{(\d+)|\+)")
# Comments can hide a repeat. Recursion and full case folding can allocate gigabytes.
_UNSUPPORTED_SYNTAX = regex.compile(r"\(\?(?:#|[R&]|[+-]?\d|P[>&]|[\w-]*[xfV][\w-]*[:)])")
# `regex` would parse the braces of "failed: {e}" as a fuzzy matching constraint.
_BRACE = regex.compile(r"(?s)(\\[pPN]\{|\\.|\{\d*,?\d*\})|\{")
# As regex syntax, `c++` matches every c, and `a || b` has an empty alternative, which matches every line.
# `f()` and `f(x)` match without their parentheses.
_CODE_OPERATOR = regex.compile(r"(?s)\\.(?:\+\+)?|(?<=\w)(\+\+)|(\|\|+)|(\w\([\w, ]*\))(?![?*+{])")


class Pattern[Text: (str, bytes)]:
    """A pattern for one tool call. Its searches share `timeout` seconds, and then raise ToolError.

    `^` and `$` match at each line, and an invalid expression is matched literally. With `or_literal`, a valid one
    also matches literally, and with `is_literal` only literally.
    A bytes `source` searches bytes. Search large blocks: the timeout adds overhead per call.
    """

    def __init__(
        self,
        source: Text,
        timeout: float = 10,
        *,
        ignore_case: bool = True,
        or_literal: bool = False,
        is_literal: bool = False,
    ) -> None:
        if len(source) > MAX_PATTERN_CHARS:
            raise ToolError(f"The pattern is too long. Use at most {MAX_PATTERN_CHARS:,} characters.")
        text = source if isinstance(source, str) else source.decode("latin-1")
        if is_literal:
            text = regex.escape(text)
        _check_complexity(text)
        text = _BRACE.sub(lambda match: match[1] or r"\{", text)
        if or_literal:
            text = _CODE_OPERATOR.sub(lambda match: regex.escape(match[0]) if match.lastindex else match[0], text)
        expression = text if isinstance(source, str) else text.encode("latin-1")
        flags = regex.MULTILINE | regex.IGNORECASE if ignore_case else regex.MULTILINE
        try:
            compiled = regex.compile(expression, flags, cache_pattern=False)
            if or_literal:
                separator = "|" if isinstance(source, str) else b"|"
                compiled = regex.compile(expression + separator + regex.escape(source), flags, cache_pattern=False)
        except Exception:  # the parser raises several exception types besides regex.error
            compiled = regex.compile(regex.escape(source), flags, cache_pattern=False)
        self._compiled: regex.Pattern[Text] = compiled
        self._remaining_seconds = timeout

    def search(self, text: Text, start: int = 0, end: int | None = None) -> regex.Match[Text] | None:
        return self._run_timed(self._compiled.search, text, start, end)

    def find_lines(self, text: Text) -> Iterator[tuple[int, int, int]]:
        """For each line in which a match begins, yield the offsets of the line start, the match and the line end.

        Whitespace that a match takes from preceding lines, as `^\\s*def` does after a blank line, is not its beginning.
        """
        newline = "\n" if isinstance(text, str) else b"\n"
        position = 0
        while position < len(text) and (match := self.search(text, position)):
            match_start = max(position, match.start())
            prefix = text[match_start : min(match.end(), match_start + MAX_LEADING_WHITESPACE_CHARS)]
            if content := prefix.lstrip():
                match_start += prefix.rfind(newline, 0, len(prefix) - len(content)) + 1
            line_start = text.rfind(newline, 0, match_start) + 1
            line_end = text.find(newline, match_start)
            if line_end < 0:
                line_end = len(text)
            if line_start < len(text):
                yield line_start, match_start, line_end
            position = line_end + 1

    def _run_timed[Result](self, method: Callable[..., Result], *arguments: object) -> Result:
        """Call `method` of a compiled pattern, and deduct its duration from the timeout."""
        started_at = time.monotonic()
        try:
            if self._remaining_seconds <= 0:
                raise TimeoutError
            return method(*arguments, concurrent=True, timeout=self._remaining_seconds)
        except TimeoutError, MemoryError:
            raise ToolError("The pattern took too long. Use plain words or a simpler pattern.") from None
        finally:
            self._remaining_seconds -= time.monotonic() - started_at


def _check_complexity(source: str) -> None:
    """Compilation has no timeout, and it unrolls each counted repeat."""
    source = regex.sub(r"(?s)\\.", "__", source)
    repeats = [(group, int(count or 1)) for group, count in _REPEAT.findall(source)]
    nesting_factor = math.prod(count + 1 for group, count in repeats if group)
    flat_size = len(source) + sum(count for group, count in repeats if not group)
    if nesting_factor * flat_size > MAX_UNROLLED_SIZE or _UNSUPPORTED_SYNTAX.search(source):
        raise ToolError("The pattern is too complex. Use plain words or a simpler pattern.")
