r"""Restricts a regular expression to one line, so that a search of a whole file finds the lines that grep finds.

Otherwise `\s+$` would match the newline before each blank line, and `\([^)]*\)` a call that spans several lines.
"""

import regex

from ..._internal.regex_syntax import Element, Kind, tokenize_expression

_MULTILINE_ELEMENT = regex.compile(r"\\[nRX]|\\?\n|\(\?\w*s\w*|(?i:\[(\\[sdw])\1\])|\[(?!\^)(?:\\.|[^\\])*?\\n.*")
_NEGATED_CLASS_START = regex.compile(r"^\[\^([\]-]?)")
_SHORTHANDS = {r"\s": r"[^\S\n]", r"\W": r"[^\w\n]", r"\D": r"[^\d\n]"}


def is_multiline(source: str) -> bool:
    r"""Return whether `source` explicitly matches a newline, as `\n`, `[\s\S]` and `(?s)` do."""
    return any(_MULTILINE_ELEMENT.fullmatch(token.text) for token in tokenize_expression(source))


def exclude_newlines(source: str) -> str:
    """Remove the newline from each character class in `source`, a valid expression that is not multiline."""
    return "".join(_exclude_newline(token) + token.quantifier for token in tokenize_expression(source))


def _exclude_newline(token: Element) -> str:
    if token.kind is not Kind.CLASS or not regex.fullmatch(token.text, "\n"):
        return token.text
    if token.text.startswith("[^"):  # a repeated class is faster than a repeated group
        return _NEGATED_CLASS_START.sub(lambda start: r"[^\n" + regex.escape(start[1]), token.text)
    return _SHORTHANDS.get(token.text, rf"(?:(?!\n){token.text})")
