"""A block of lines that is indexed by vectorized operations, so that a line becomes a string only if it is used."""

from collections.abc import Buffer, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

MAX_WINDOW_BYTES = 256
CASE_BIT = 0x20
WORD_BITS = 64
MAX_SPARSE_LINES = 32  # locating more lines separately costs more than locating all of them

type IntArray = NDArray[np.int64]

_PADDING = b"\n" + bytes(MAX_WINDOW_BYTES)


def is_ascii(data: Buffer) -> bool:
    """About three times as fast as `bytes.isascii` on a block."""
    return bool(np.frombuffer(memoryview(data), np.uint8).max(initial=0) < 0x80)


def view_pairs(data: NDArray[np.uint8]) -> NDArray[np.uint16]:
    """Return the pairs of bytes at even offsets."""
    return data[: len(data) // 2 * 2].view(np.uint16)


class Lines:
    """The lines of the concatenated `parts`, which are valid UTF-8 without a final newline.

    The index is a bitmap of the newlines with a running count per word. It converts between an offset and a line
    index at half the cost of listing every newline.
    """

    def __init__(self, *parts: Buffer) -> None:
        self._padded = b"".join((*parts, _PADDING))
        self.bytes = np.frombuffer(self._padded, np.uint8)[:-MAX_WINDOW_BYTES]  # with a final newline

    @cached_property
    def text(self) -> str:
        return str(self.bytes[:-1].data, "utf-8")

    @cached_property
    def folded_pairs(self) -> NDArray[np.uint16]:
        """Pairs that differ only in case are equal."""
        return view_pairs(self.bytes | CASE_BIT)

    @cached_property
    def starts(self) -> IntArray:
        """The offset of each line."""
        return np.concatenate(([0], self.ends[:-1] + 1))

    @cached_property
    def ends(self) -> IntArray:
        """The offset of each newline."""
        ends = np.empty(len(self), np.int64)
        word_indexes = (self._newline_words != 0).nonzero()[0]
        words = self._newline_words[word_indexes]
        line_indexes = self._line_counts[word_indexes]
        while len(words):  # each iteration removes the lowest bit of each word
            decremented = words - 1
            ends[line_indexes] = word_indexes * WORD_BITS + np.bitwise_count(decremented & ~words)
            words &= decremented
            remaining = (words != 0).nonzero()[0]
            words, word_indexes, line_indexes = words[remaining], word_indexes[remaining], line_indexes[remaining] + 1
        return ends

    def __len__(self) -> int:
        return self._line_counts.item(-1)

    def __getitem__(self, index: int) -> str:
        word_index = int(self._line_counts.searchsorted(index, "right")) - 1
        end = word_index * WORD_BITS - 1
        for _ in range(self._line_counts.item(word_index), index + 1):
            end = self._padded.index(b"\n", end + 1)
        return self._padded[self._padded.rfind(b"\n", 0, end) + 1 : end].decode()

    def __iter__(self) -> Iterator[str]:
        return iter(self._all_lines)

    def select(self, indexes: IntArray) -> Iterator[str]:
        if len(indexes) <= MAX_SPARSE_LINES:
            return map(self.__getitem__, indexes.tolist())
        if 4 * len(indexes) > len(self):  # splitting the text costs about as much as decoding a quarter of its lines
            return map(self._all_lines.__getitem__, indexes.tolist())
        spans = zip(self.starts[indexes].tolist(), self.ends[indexes].tolist(), strict=True)
        return (self._padded[start:end].decode() for start, end in spans)

    def iterate_backward(self) -> Iterator[tuple[int, bytes]]:
        """Yield the offset and the data of each line, from the last one. This needs no index."""
        end = len(self.bytes) - 1
        while end >= 0:
            start = self._padded.rfind(b"\n", 0, end) + 1
            yield start, self._padded[start:end]
            end = start - 1

    def split_at(self, offset: int) -> tuple[Lines, bytes]:
        """Return the lines before the one at `offset`, without a copy, and the remaining data with a final newline."""
        head = Lines()
        head._padded = self._padded
        head.bytes = self.bytes[:offset]
        return head, self.bytes[offset:].tobytes()

    def contains(self, data: bytes) -> bool:
        return self._padded.find(data, 0, len(self.bytes)) >= 0

    def convert_offsets(self, offsets: IntArray) -> IntArray:
        """Return the index of the line that contains each of `offsets`."""
        word_indexes = offsets >> 6
        lower_bits = ((1 << (offsets & (WORD_BITS - 1))) - 1).view(np.uint64)
        indexes: IntArray = self._line_counts[word_indexes]
        return indexes + np.bitwise_count(self._newline_words[word_indexes] & lower_bits)

    def copy_windows(self, offsets: IntArray, width: int) -> NDArray[np.uint8]:
        """Return a row for each of `offsets`, with the `width` bytes from there. Any bytes follow the last line."""
        windows: NDArray[np.void] = np.ndarray(len(self.bytes), f"V{width}", self._padded, strides=(1,))
        rows: NDArray[np.void] = windows[offsets]
        return rows.view(np.uint8).reshape(-1, width)

    @cached_property
    def _newline_words(self) -> NDArray[np.uint64]:
        bitmap = np.packbits(self.bytes == ord("\n"), bitorder="little").tobytes()
        return np.frombuffer(bitmap + bytes(-len(bitmap) % 8), "<u8")

    @cached_property
    def _line_counts(self) -> IntArray:
        """The number of newlines before each word, and then the total."""
        counts = np.zeros(len(self._newline_words) + 1, np.int64)
        counts[1:] = np.bitwise_count(self._newline_words)
        return counts.cumsum(out=counts)

    @cached_property
    def _all_lines(self) -> list[str]:
        return self.text.split("\n")
