"""Decides whether a search query is a phrase, literal text or a regular expression."""

import re
import unicodedata

from .counting import CountingPattern

_PLAIN_WORDS = re.compile(r"[\w\s-]+")
# An escape, an anchor, a repeated wildcard, an alternative, a group option, a range or a counted repeat.
_REGEX_SYNTAX = re.compile(
    r"\\.|^\^|\$$|\.[*+?{]|(?<![|\s])\|(?![|=])|\(\?|\[(?:\^|\[:|[^]]*(?:[a-z]-[a-z]|[A-Z]-[A-Z]|\d-\d))|\{\d+(?:,\d*)?\}"
)
# Common in both code and regular expressions: `os.path`, `colou?r`, `gr[ae]y`. `[error]` and `[x]` are only text.
_AMBIGUOUS_SYNTAX = re.compile(r"[.?*+]|\[\w\w\]|\[\d+\]")
_CALL_OR_TAG = re.compile(r"(?:\w\([^()]*\)|\[(?:.|[^]]*[^\W\d]{3}[^]]*)\])(?![?*+])")


def compile_query(query: str, timeout: float) -> CountingPattern:
    """`retry limit` also matches RETRY_LIMIT. `area(r)` matches only itself, and `area\\(\\w+` is an expression."""
    if is_phrase(query):
        words = unicodedata.normalize("NFC", query).split()
        return CountingPattern(r"[ \t_.-]*".join(map(_build_word_pattern, words)), timeout)
    if _REGEX_SYNTAX.search(query):
        return CountingPattern(query, timeout, or_literal=True)
    return CountingPattern(query, timeout, is_literal=True)


def compile_fallback(query: str, timeout: float) -> CountingPattern | None:
    """Return the regular expression to try if `query` is ambiguous and occurs nowhere as literal text."""
    is_ambiguous = _AMBIGUOUS_SYNTAX.search(query) and not (_REGEX_SYNTAX.search(query) or _CALL_OR_TAG.search(query))
    return CountingPattern(query, timeout, or_literal=True) if is_ambiguous else None


def is_phrase(query: str) -> bool:
    """Consecutive words that consist of separators would make the pattern backtrack on a line of dashes."""
    is_plain = _PLAIN_WORDS.fullmatch(unicodedata.normalize("NFC", query)) and len(query) < 100
    return bool(is_plain) and sum(not word.strip("_-") for word in query.split()) <= 1


def _build_word_pattern(word: str) -> str:
    """Match composed and decomposed accents."""
    decomposed_word = unicodedata.normalize("NFD", word)
    return word if decomposed_word == word else f"(?:{word}|{decomposed_word})"
