"""Converts the bytes of a log to the text that is searched. Only the lines that can change are decoded."""

import json
import re
import unicodedata
from collections.abc import Buffer, Sequence

import numpy as np
from numpy.typing import NDArray

from ...core.messages import escape_surrogates

MAX_SEPARATE_LINES = 512  # per block. With more, one call for the remaining text is faster.
ESCAPE = 0x1B
BACKSLASH = ord("\\")

_ANSI_COLOR = re.compile(r"\x1b\[[\d;]*m")
_UNICODE_ESCAPE = re.compile(r"\\(?<!\\\\)u(?!00[0-7])[0-9a-fA-F]{4}(?:\\u[dD][c-fC-F][0-9a-fA-F]{2})?")


def translate_newlines(data: bytes) -> bytes:
    """Replace each CRLF and each other carriage return with a line feed."""
    if b"\r" not in data:
        return data
    array = np.frombuffer(data, np.uint8)
    if data.endswith(b"\r") or ((array[:-1] == ord("\r")) & (array[1:] != ord("\n"))).any():
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.replace(b"\r", b"")  # several times as fast as the replacement of two bytes


def normalize_parts(parts: Sequence[memoryview]) -> Sequence[Buffer]:
    """Return valid, normalized UTF-8 for the concatenation of `parts`, which are views of `bytes` objects."""
    if all(isinstance(part.obj, bytes) and _is_plain(part.obj) for part in parts):
        return parts
    data = b"".join(parts)
    may_change = _mark_special_bytes(data)
    result: list[Buffer] = []
    end = 0
    while end < len(data) and may_change[offset := end + int(may_change[end:].argmax())]:
        start = data.rfind(b"\n", 0, offset) + 1
        result.append(memoryview(data)[end:start])
        end = data.find(b"\n", offset)
        if end < 0 or len(result) > 2 * MAX_SEPARATE_LINES:
            end = len(data)
        result.append(_normalize_text(data[start:end].decode(errors="replace")).encode())
    return [*result, memoryview(data)[end:]]


def _is_plain(data: bytes) -> bool:
    """A signed byte is positive if it is ASCII and not NUL."""
    return ESCAPE not in data and BACKSLASH not in data and bool(np.frombuffer(data, np.int8).min(initial=1) > 0)


def _mark_special_bytes(data: bytes) -> NDArray[np.bool]:
    """Return a mask that has at least one byte of each line that `_normalize_text` changes, and no newline."""
    array = np.frombuffer(data, np.int8)
    mask = array <= 0
    if ESCAPE in data:
        mask |= array == ESCAPE
    if BACKSLASH in data:
        mask[:-1] |= (array[:-1] == BACKSLASH) & (array[1:] == ord("u"))
    return mask


def _decode_escapes(line: str) -> str:
    r"""Text before the first quote is not in a string, so the account name `CORP\u123456` is unchanged."""
    prefix, quote, rest = line.partition('"')
    return prefix + quote + _UNICODE_ESCAPE.sub(lambda match: escape_surrogates(json.loads(f'"{match[0]}"')), rest)


def _normalize_text(text: str) -> str:
    """Remove NULs, byte order marks and ANSI colors, decode JSON's non-ASCII escapes, and compose accents."""
    if "\x1b" in text:
        text = _ANSI_COLOR.sub("", text)
    if "\\" in text and _UNICODE_ESCAPE.search(text):
        text = "\n".join(_decode_escapes(line) if "\\u" in line else line for line in text.split("\n"))
    return unicodedata.normalize("NFC", text.replace("\0", "").replace("\ufeff", ""))
