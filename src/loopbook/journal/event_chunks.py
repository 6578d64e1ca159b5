"""Stores the large values of an event in the table `event_chunks`, so that no step copies one as a whole.

The values of an event are its text and then the data of each of its media. A large value is split into chunks, and
each chunk is encoded as the content of a JSON string. The event's JSON has a placeholder for the value, and starts
with the key "chunks", which lists the number of chunks of each value.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from .._internal.strings import concatenate_slices
from ..core.events import CallFinished, Completed, Decided, Event, Returned, Sent, Started, Steered
from ..core.messages import Media, has_surrogates
from ..errors import JournalError
from .backends.base import Sql

CHUNK_LENGTH = 240_000  # characters or bytes; a multiple of 3, so that only the last base64 chunk is padded
CHUNKS_PER_QUERY = 8

_ChunkedEvent = Started | Sent | Steered | Returned | CallFinished | Completed | Decided
_FIRST_MESSAGE_SEQ = -(2**30)
_COUNTS_PREFIX = '{"chunks":'
_MEDIA_PLACEHOLDER = b"\0"  # the data of `Media` cannot be empty


class Chunk(NamedTuple):
    value_index: int
    position: int
    data: bytes


class EncodedEvent(msgspec.Struct, frozen=True):
    data: bytes
    read_chunks: Callable[[], Iterator[Chunk]] | None = None  # each call encodes or loads them again


def encode_with_chunks(event: Event, encode_inline: Callable[[Event], bytes]) -> EncodedEvent:
    """Encode `event` with `encode_inline`, except its large values. That function also reports an invalid text."""
    if not isinstance(event, _ChunkedEvent) or not ((media := _get_media(event)) or is_large(event.text, str)):
        return EncodedEvent(encode_inline(event))
    text = event.text if is_large(event.text, str) else ""
    media_data = [item.data if isinstance(item, Media) and is_large(item.data, bytes) else b"" for item in media]
    values: list[str | bytes] = [text, *media_data]
    if not any(values) or has_surrogates(text):
        return EncodedEvent(encode_inline(event))
    placeholders = ["" if text else None, *(_MEDIA_PLACEHOLDER if data else None for data in media_data)]
    inline_data = encode_inline(_replace_values(event, placeholders))
    counts = msgspec.json.encode([len(range(0, len(value), CHUNK_LENGTH)) for value in values])
    return EncodedEvent(_COUNTS_PREFIX.encode() + counts + b"," + inline_data[1:], partial(_encode_chunks, values))


def insert_chunks(sql: Sql, run_key: int, seq: int, chunks: Iterable[Chunk]) -> None:
    for chunk in chunks:
        sql(
            "INSERT INTO event_chunks (run, seq, value_index, position, data) VALUES (?, ?, ?, ?, ?)",
            (run_key, seq, chunk.value_index, chunk.position, chunk.data.decode()),
        )


def encode_leading_chunk(text: str) -> Chunk:
    """Return a chunk that only the views read, before the chunks of an event's text. It is no part of the event."""
    return Chunk(0, -1, msgspec.json.encode(text)[1:-1])


def get_inbox_chunk_seq(inbox_seq: int) -> int:
    """The chunks of a row of `inbox` have a negative `seq`, which no row of `events` has."""
    return -1 - inbox_seq


def get_message_chunk_seq(message_seq: int) -> int:
    """The chunks of a row of `messages` have a `seq` below those of all rows of `inbox`."""
    return _FIRST_MESSAGE_SEQ - message_seq


def has_chunks(data: str) -> bool:
    """Whether the stored JSON `data` has placeholders."""
    return data.startswith(_COUNTS_PREFIX)


class StoredChunks:
    """Reads the chunks of the stored event whose JSON is `data`. Damage raises `JournalError`."""

    def __init__(self, sql: Sql, run_key: int, seq: int, data: str) -> None:
        self._sql = sql
        self._run_key = run_key
        self._seq = seq
        self._counts = self._decode(data[len(_COUNTS_PREFIX) : data.find("]") + 1].encode(), list[int])

    def read_chunks(self) -> Iterator[Chunk]:
        for value_index in range(len(self._counts)):
            yield from self._load_chunks(value_index)

    def read_text(self) -> Iterator[str]:
        """Yield the decoded chunks of the text. There are none if the text is in the event's JSON."""
        return self._decode_chunks(0, str)

    def restore_event(self, event: Event) -> Event:
        """Return `event` with the values in place of its placeholders."""
        if not isinstance(event, _ChunkedEvent) or len(self._counts) != 1 + len(_get_media(event)):
            raise self._create_damage_error()
        media_data = [b"".join(self._decode_chunks(index, bytes)) or None for index in range(1, len(self._counts))]
        return _replace_values(event, [concatenate_slices(self.read_text()) or None, *media_data])

    def _decode_chunks[T](self, value_index: int, value_type: type[T]) -> Iterator[T]:
        return (self._decode(b'"%b"' % chunk.data, value_type) for chunk in self._load_chunks(value_index))

    def _load_chunks(self, value_index: int) -> Iterator[Chunk]:
        query = (
            "SELECT position, data FROM event_chunks"
            " WHERE run = ? AND seq = ? AND value_index = ? AND position >= ? AND position < ? ORDER BY position"
        )
        chunk_count = self._counts[value_index]
        for start in range(0, chunk_count, CHUNKS_PER_QUERY):
            end = min(start + CHUNKS_PER_QUERY, chunk_count)
            rows = list(self._sql(query, (self._run_key, self._seq, value_index, start, end)))
            if len(rows) != end - start:
                raise self._create_damage_error()
            for position, data in rows:
                yield Chunk(value_index, position, data.encode())

    def _decode[T](self, data: bytes, value_type: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=value_type)
        except msgspec.DecodeError as error:
            raise self._create_damage_error() from error

    def _create_damage_error(self) -> JournalError:
        return JournalError(f"An event in the journal is damaged: a chunk of event {self._seq} is missing or invalid.")


class ChunkScanner:
    """Finds byte strings in the concatenation of an event's chunks, with memory proportional to the string."""

    def __init__(self, read_chunks: Callable[[], Iterator[Chunk]]) -> None:
        self._read_chunks = read_chunks
        self._rewind()

    def find_offset(self, needle: bytes) -> int:
        """Return an offset of `needle`, or -1. Finding several in their stored order reads each chunk once."""
        is_at_start = self._buffer_offset == 0
        offset = self._scan_forward(needle)
        if offset < 0 and not is_at_start:
            self._rewind()
            return self._scan_forward(needle)
        return offset

    def _rewind(self) -> None:
        self._chunks = self._read_chunks()
        self._buffer = bytearray()
        self._buffer_offset = 0

    def _scan_forward(self, needle: bytes) -> int:
        while (index := self._buffer.find(needle)) < 0:
            self._discard_bytes(max(0, len(self._buffer) - len(needle) + 1))
            retained_size = len(self._buffer)
            for chunk in self._chunks:
                self._buffer += chunk.data
                if len(self._buffer) >= retained_size + len(needle):
                    break
            if len(self._buffer) == retained_size:
                return -1
        offset = self._buffer_offset + index
        self._discard_bytes(index + len(needle))
        return offset

    def _discard_bytes(self, count: int) -> None:
        del self._buffer[:count]
        self._buffer_offset += count


def is_large(value: object, value_type: type[str | bytes]) -> bool:
    """A value of another type stays in the event's JSON, whose encoding checks types."""
    return isinstance(value, value_type) and len(value) > CHUNK_LENGTH


def _replace_values(event: _ChunkedEvent, values: Sequence[object]) -> Event:
    """Return a copy of `event` with each of `values` that is not None."""
    text, *media_data = values
    if text is not None:
        event = replace(event, text=text)
    pairs = zip(_get_media(event), media_data, strict=True)
    media = tuple(item if data is None else replace(item, data=data) for item, data in pairs)
    return replace(event, media=media) if media else event


def _get_media(event: _ChunkedEvent) -> tuple[Media, ...]:
    return getattr(event, "media", ())


def _encode_chunks(values: Sequence[str | bytes]) -> Iterator[Chunk]:
    for value_index, value in enumerate(values):
        for position, start in enumerate(range(0, len(value), CHUNK_LENGTH)):
            yield Chunk(value_index, position, msgspec.json.encode(value[start : start + CHUNK_LENGTH])[1:-1])
