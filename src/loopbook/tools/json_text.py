"""Encodes and measures values of JSON types, without whole copies of their long strings."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from .._internal.strings import concatenate_slices
from ..errors import UsageError

MAX_INPUT_CHARS = 10_000_000  # of arguments, `deps` and event payloads, which are stored without chunks
SLICE_CHARS = 1_000_000  # a longer string is encoded in slices
SPACED_ENCODER = json.JSONEncoder(ensure_ascii=False)
COMPACT_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def encode_json(json_value: object, encoder: json.JSONEncoder) -> str:
    """`encoder` alone would hold two more copies of a long string."""
    if not _contains_long_string(json_value):
        return encoder.encode(json_value)
    return concatenate_slices(_generate_slices(json_value, encoder))


def matches_json(json_value: object, encoder: json.JSONEncoder, text: str) -> bool:
    """Return whether `encode_json` would give `text`, without building a copy of its long strings."""
    offset = 0
    for text_slice in _generate_slices(json_value, encoder):
        if not text.startswith(text_slice, offset):
            return False
        offset += len(text_slice)
    return offset == len(text)


def encode_input(value: object, subject: str, dump: Callable[[object], bytes]) -> str:
    """Return the JSON that `dump` gives. Raises `UsageError`, which names `subject`, if it is too long or not UTF-8."""
    char_count = 0
    with suppress(RecursionError):  # `dump` reports a circular reference
        char_count = _count_string_chars(value)
    if char_count <= MAX_INPUT_CHARS:  # so that most large values are refused without a copy
        try:
            text = dump(value).decode()
        except UnicodeEncodeError:
            raise UsageError(f"{subject} may have no lone surrogate, because UTF-8 cannot encode it.") from None
        if len(text) <= MAX_INPUT_CHARS:
            return text
    raise UsageError(
        f"{subject} may have at most {MAX_INPUT_CHARS:,} characters of JSON. Pass a path or a key to larger data."
    )


def _count_string_chars(value: object) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict):
        return sum(map(_count_string_chars, value.values()))
    return sum(map(_count_string_chars, value)) if isinstance(value, list | tuple) else 0


def _contains_long_string(json_value: object) -> bool:
    if isinstance(json_value, str):
        return len(json_value) > SLICE_CHARS
    if isinstance(json_value, dict):
        return any(map(_contains_long_string, json_value.values()))
    return isinstance(json_value, list | tuple) and any(map(_contains_long_string, json_value))


def _generate_slices(json_value: object, encoder: json.JSONEncoder) -> Iterator[str]:
    marker = os.urandom(16).hex()
    long_strings: list[str] = []
    prefix, *suffixes = encoder.encode(_replace_long_strings(json_value, marker, long_strings)).split(marker)
    yield prefix
    for string, suffix in zip(long_strings, suffixes, strict=True):
        for start in range(0, len(string), SLICE_CHARS):
            yield encoder.encode(string[start : start + SLICE_CHARS])[1:-1]
        yield suffix


def _replace_long_strings(json_value: object, marker: str, long_strings: list[str]) -> object:
    """Return a copy with `marker` in place of each long string, and append those to `long_strings` in order."""
    if isinstance(json_value, dict):
        return {key: _replace_long_strings(item, marker, long_strings) for key, item in json_value.items()}
    if isinstance(json_value, list | tuple):
        return [_replace_long_strings(item, marker, long_strings) for item in json_value]
    if isinstance(json_value, str) and len(json_value) > SLICE_CHARS:
        long_strings.append(json_value)
        return marker
    return json_value
