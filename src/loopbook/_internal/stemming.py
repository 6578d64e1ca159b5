"""Reduces a query to word stems for approximate search."""

import re

MAX_STEMS = 12
MAX_WORD_CHARS = 40

_WORD = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])\d*|[^\W_]+")
_REGEX_ESCAPE = re.compile(r"\\\w")
_SUFFIX = re.compile(r"(?<=\w{4})(ing|ed|ies|es|s|y|e)$")
_STOP_WORD = re.compile(
    "an?|and|are|by|do|does|for|how|in|is|it|many|of|on|or|that|the|this|to|what|when|where|which|who|with"
)


def split_words(text: str) -> list[str]:
    """Split `text` into words, including the parts of camelCase and snake_case names."""
    return _WORD.findall(text)


def extract_stems(query: str) -> list[str]:
    """Return the first MAX_STEMS distinct lowercase stems of `query`, without stop words."""
    words = [word.lower() for word in split_words(_REGEX_ESCAPE.sub(" ", query))]
    keywords = [word for word in words if len(word) > 1 and not _STOP_WORD.fullmatch(word)]
    stems = [_SUFFIX.sub("", word[:MAX_WORD_CHARS]) for word in keywords]
    return list(dict.fromkeys(stems))[:MAX_STEMS]
