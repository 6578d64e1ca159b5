"""Reads a log file as UTF-8, in blocks of bounded size."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import time
import zlib
from collections.abc import Buffer, Callable, Iterable, Iterator, Sequence
from compression import zstd
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from .discovery import LogFile
from .lines import Lines
from .normalization import normalize_parts, translate_newlines

BLOCK_BYTES = 2**20
MAX_LINE_CHARS = 2**20  # a longer line is read in chunks

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
_ENCODINGS_BY_BOM = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
# A run of NULs counts once, because a crash or logrotate's copytruncate leaves one in a text log.
_CONTROL_CHARACTERS = re.compile(r"\0+|[\x01-\x06\x0e-\x1a]")
# The bytes at the end of a chunk whose meaning can depend on the next chunk.
_INCOMPLETE_END = re.compile(rb"(?:\r|[\xc0-\xff][\x80-\xbf]{0,2})?\Z")

# glibc keeps free memory of up to twice the largest allocation that it has freed. Without this one, it returns the
# buffers of each block to the kernel, and the resulting page faults double the time of a scan.
bytes(16 * BLOCK_BYTES)


class ScanTimeoutError(Exception):
    """The deadline of a pass over the logs has passed."""


class Block(NamedTuple):
    """Either whole lines without the final newline, or the start of one long line with its `remaining_chunks`."""

    parts: Sequence[Buffer]  # not concatenated, because `Lines` copies them
    remaining_chunks: Iterator[str] | None = None


@contextmanager
def open_log(file: LogFile) -> Iterator[Iterator[Block]]:
    """Yield the decompressed and normalized blocks of `file`. Opening and reading may raise any of READ_ERRORS.

    The caller must exhaust a block's `remaining_chunks` before it requests the next block.
    """
    if not file.status:
        raise OSError(file.error)
    with open(file.path, "rb") as raw_stream:
        if not os.path.samestat(os.fstat(raw_stream.fileno()), file.status):
            raise OSError("rotated during the search; search again")
        binary_stream = _decompress_stream(raw_stream)
        head_bytes = binary_stream.peek(4096)[:4096]
        encoding = _ENCODINGS_BY_BOM.get(head_bytes[:2], "utf-8")
        head = head_bytes.decode(encoding, errors="replace")
        if len(_CONTROL_CHARACTERS.findall(head)) > 1 + len(head) // 50:
            raise OSError("not UTF-8 text, or UTF-16 text with a byte order mark")
        with binary_stream:
            yield iter(_BlockReader(_transcode_stream(binary_stream, encoding)))


def read_line_blocks(file: LogFile, deadline: float) -> Iterator[tuple[int, Lines]]:
    with open_log(file) as blocks:
        yield from number_blocks(((Lines(*block.parts), block.remaining_chunks) for block in blocks), deadline)


def number_blocks(blocks: Iterable[tuple[Lines, Iterator[str] | None]], deadline: float) -> Iterator[tuple[int, Lines]]:
    """Yield the lines of each block with the number of the first one. A long line is truncated."""
    start_line = 1
    for lines, remaining_chunks in iterate_until_deadline(blocks, deadline):
        for _ in iterate_until_deadline(remaining_chunks or (), deadline):
            pass
        yield start_line, lines
        start_line += len(lines)


def read_head(file: LogFile) -> Iterator[str]:
    """Yield the lines of about one block. A last line without a newline is a block of its own."""
    with open_log(file) as blocks:
        for block in islice(blocks, 2):
            yield from Lines(*block.parts)
            if block.remaining_chunks:
                return


def iterate_until_deadline[Item](items: Iterable[Item], deadline: float) -> Iterator[Item]:
    """Raise ScanTimeoutError once `time.monotonic()` exceeds `deadline`."""
    for item in items:
        if time.monotonic() > deadline:
            raise ScanTimeoutError
        yield item


def describe_error(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)


def _decompress_stream(stream: io.BufferedReader) -> Any:
    header = stream.peek(8)
    for magic, open_compressed in _DECOMPRESSORS.items():
        if header.startswith(magic):
            return open_compressed(stream)
    return stream


def _transcode_stream(stream: io.BufferedIOBase, encoding: str) -> Iterator[bytes]:
    """Yield chunks of unvalidated UTF-8 that end between characters, and in which each line ends with a line feed."""
    chunks: Iterator[bytes] = iter(lambda: stream.read(BLOCK_BYTES), b"")
    if encoding != "utf-8":
        chunks = map(str.encode, codecs.iterdecode(chunks, encoding, "replace"))
    pending = b""
    for chunk in chunks:
        chunk = pending + chunk
        incomplete_end = _INCOMPLETE_END.search(chunk, max(0, len(chunk) - 3))
        assert incomplete_end  # it can be empty
        pending = incomplete_end[0]
        yield translate_newlines(chunk[: incomplete_end.start()])
    yield translate_newlines(pending)


class _BlockReader:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._unread = b""

    def __iter__(self) -> Iterator[Block]:
        while True:
            self._unread = self._unread or next(self._chunks, b"")
            if not self._unread:
                return
            parts, ends_line = self._read_to_newline(bytes.rfind)
            yield Block(parts, None if ends_line else self._read_rest_of_line())

    def _read_rest_of_line(self) -> Iterator[str]:
        ends_line = False
        while not ends_line:
            parts, ends_line = self._read_to_newline(bytes.find)
            if text := b"".join(parts).decode():
                yield text

    def _read_to_newline(self, find: Callable[[bytes, bytes], int]) -> tuple[Sequence[Buffer], bool]:
        """Return the data before the newline that `find` selects in a chunk, or False after MAX_LINE_CHARS."""
        parts: list[memoryview] = []
        char_count = 0
        while char_count < MAX_LINE_CHARS and (chunk := self._unread or next(self._chunks, b"")):
            end = find(chunk, b"\n")
            if end >= 0:
                self._unread = chunk[end + 1 :]
                parts.append(memoryview(chunk)[:end])
                break
            self._unread = b""
            parts.append(memoryview(chunk))
            char_count += len(chunk.decode(errors="replace"))
        return normalize_parts(parts), char_count < MAX_LINE_CHARS
