"""The trigrams under which an event is indexed, and those that a query requires. Pure."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from .text import Passage, fold_text, list_variants

MAX_QUERY_TRIGRAMS = 24
MAX_DOCUMENT_TRIGRAMS = 200_000  # bounds the memory of indexing one event
WILDCARD_TRIGRAM = "\uf8ff\uf8fe\uf8fd"  # the document of an event with more trigrams, which every search scans
SLICE_CHARS = 50_000
_PRIVATE_USE_START = 0xE000


def build_document(agent: str, passages: Sequence[Passage], max_chars: int) -> str:
    """Return a text that contains every trigram of one event. A text over `max_chars` is processed in slices."""
    if not passages:
        return ""
    tags = {tag for passage in passages for tag in encode_tags(agent, passage.tool, passage.role, passage.is_error)}
    windows = (window for passage in passages for window in passage.generate_windows())
    variants = (variant for window in windows for variant in list_variants(window))
    is_chunked = passages[0].read_chunks is not None
    if not is_chunked and sum(len(passage.text) for passage in passages) <= max_chars:
        text = _deduplicate_words(" ".join(variants))
    else:  # only its distinct trigrams matter, and they are usually far shorter
        trigrams: set[str] = set()
        for text_slice in (text_slice for variant in variants for text_slice in _slice_distinct_words(variant)):
            trigrams.update(extract_trigrams(text_slice))
            if len(trigrams) > MAX_DOCUMENT_TRIGRAMS:
                return WILDCARD_TRIGRAM
        text = "".join(trigrams)
    character_trigrams = [] if text.isascii() else _pad_non_ascii_characters(set(text))
    return "".join([text, "  ", *character_trigrams, *sorted(tags)])


def select_query_trigrams(phrases: Sequence[str]) -> list[str]:
    """Return an even sample of the trigrams that a document with all `phrases` must have."""
    trigrams = [phrase[start : start + 3] for phrase in phrases for start in range(len(phrase) - 2)]
    trigrams = [trigram for trigram in trigrams if trigram[1] != " "]
    short_words = [word for phrase in phrases for word in phrase.split() if len(word) < 3]
    trigrams += _pad_non_ascii_characters("".join(short_words))
    distinct_trigrams = list(dict.fromkeys(trigrams))
    stride = len(distinct_trigrams) // MAX_QUERY_TRIGRAMS + 1
    return distinct_trigrams[::stride]


def extract_trigrams(text: str) -> Iterable[str]:
    return map("".join, set(zip(text, text[1:], text[2:], strict=False)))


@lru_cache(1_024)
def encode_tags(agent: str | None, tool: str | None, role: str | None, is_error: bool) -> list[str]:
    """Return a trigram of private-use characters for each filter that has a value."""
    filters = {"agent": agent, "tool": tool, "role": role, "error": is_error}
    checksums = [zlib.crc32(f"{name}={value}".encode()) for name, value in filters.items() if value]
    return [
        "".join(chr(_PRIVATE_USE_START + (checksum >> shift & 0x7FF)) for shift in (0, 11, 21))
        for checksum in checksums
    ]


def _deduplicate_words(text: str) -> str:
    """Return each word once, folded. No query requires a trigram that spans two words."""
    distinct_words = " ".join(dict.fromkeys(text.split()))
    return f" {' '.join(fold_text(distinct_words).split())} "


def _slice_distinct_words(text: str) -> Iterator[str]:
    """Yield the distinct words of `text` in slices, which overlap so that no trigram is lost."""
    words = _deduplicate_words(text)
    for start in range(0, len(words), SLICE_CHARS):
        yield words[start : start + SLICE_CHARS + 2]


def _pad_non_ascii_characters(characters: Iterable[str]) -> list[str]:
    """Return a trigram for each non-ASCII character, because a Chinese word often has only one or two."""
    return [f"{character}  " for character in characters if not character.isascii()]
