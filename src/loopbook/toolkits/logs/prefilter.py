"""Finds the lines that contain any of some ASCII literals, by vectorized comparisons."""

from collections import Counter
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from .lines import CASE_BIT, IntArray, Lines, is_ascii, view_pairs

MIN_SEARCHED_BYTES = 3
SAMPLE_BYTES = 2**13
COMPARISON_COST = 16  # of one pair with a whole block. The unit is the check of a pair that the sample has once.
MAX_SPARSE_CANDIDATES = 24
MAX_CANDIDATES = 2**17  # per literal and block. It bounds memory on repetitive text.

# A case-insensitive regular expression matches these to i, k or s.
_NON_ASCII_CASE_VARIANTS = {"\u0130": "i", "\u0131": "i", "\u017f": "s", "\u212a": "k"}


class Prefilter:
    def __init__(self, literals: Collection[str], ignore_case: bool = True) -> None:
        """Each of `literals` has at least MIN_SEARCHED_BYTES, and is lowercase if `ignore_case` is set."""
        self._literals = literals
        self._ignore_case = ignore_case
        self._case_variants = [
            variant.encode()
            for variant, letter in _NON_ASCII_CASE_VARIANTS.items()
            if ignore_case and letter in "".join(literals)
        ]
        self._searchers: list[_LiteralSearcher] = []

    def find_line_indexes(self, lines: Lines) -> IntArray | None:
        """Return distinct, ascending indexes, or None if the prefilter cannot exclude any of `lines`."""
        indexes = self.locate_occurrences(lines)
        if indexes is None or len(indexes) < 2:
            return indexes
        return indexes[np.concatenate(([True], indexes[1:] != indexes[:-1]))]

    def locate_occurrences(self, lines: Lines) -> IntArray | None:
        """Like `find_line_indexes`, but an index is repeated for each occurrence in its line."""
        if not self._literals or self._has_case_variant(lines):
            return None
        pairs = lines.folded_pairs if self._ignore_case else view_pairs(lines.bytes)
        if not self._searchers:
            pair_costs = self._estimate_pair_costs(lines.bytes[:SAMPLE_BYTES].tobytes())
            self._searchers = [_LiteralSearcher(literal, self._ignore_case, pair_costs) for literal in self._literals]
        searched_pairs = {pair for searcher in self._searchers for pair in searcher.pairs_by_index.values()}
        pair_offsets = {pair: 2 * _find_true_indexes(pairs == pair) for pair in searched_pairs}
        offsets = []
        for searcher in self._searchers:
            candidates = np.concatenate([pair_offsets[pair] - index for index, pair in searcher.pairs_by_index.items()])
            if len(candidates) > MAX_CANDIDATES:
                return None
            offsets.append(searcher.select_matches(lines, candidates))
        all_offsets = np.concatenate(offsets)
        all_offsets.sort(kind="stable")  # merges the sorted runs
        return lines.convert_offsets(all_offsets) if len(all_offsets) else all_offsets

    def _estimate_pair_costs(self, sample: bytes) -> dict[int, float]:
        """A pair costs less if it is rare in `sample`, and if several literals share its comparison."""
        sample_counts = Counter(_list_pairs(sample, self._ignore_case))
        literal_counts = Counter(
            pair for literal in self._literals for pair in _list_pairs(literal.encode(), self._ignore_case)
        )
        return {pair: sample_counts[pair] + COMPARISON_COST / count for pair, count in literal_counts.items()}

    def _has_case_variant(self, lines: Lines) -> bool:
        if not self._case_variants or is_ascii(lines.bytes.data):
            return False
        # The search for the first byte alone is much faster, and usually fails.
        return any(lines.contains(variant[:1]) and lines.contains(variant) for variant in self._case_variants)


class _LiteralSearcher:
    """Compares the text with a rare pair of the literal's bytes, and with the whole literal only where that is equal.

    The text's pairs start at even offsets, so the literal needs one pair at an even index and one at an odd index.
    """

    def __init__(self, literal: str, ignore_case: bool, pair_costs: dict[int, float]) -> None:
        self._bytes = np.frombuffer(literal.encode(), np.uint8)
        self._case_mask = np.array(
            [CASE_BIT if ignore_case and chr(byte).isalpha() else 0 for byte in self._bytes], "B"
        )
        pairs = _list_pairs(literal.encode(), ignore_case)
        indexes = (min(range(parity, len(pairs), 2), key=lambda index: pair_costs[pairs[index]]) for parity in (0, 1))
        self.pairs_by_index = {index: pairs[index] for index in indexes}

    def select_matches(self, lines: Lines, offsets: IntArray) -> IntArray:
        if not len(offsets):
            return offsets
        offsets = offsets[offsets >= 0]
        windows = lines.copy_windows(offsets, len(self._bytes)) | self._case_mask
        matches: IntArray = offsets[windows.view(f"S{len(self._bytes)}").ravel() == self._bytes.tobytes()]
        return matches


def _list_pairs(data: bytes, ignore_case: bool) -> list[int]:
    """Return the pair of bytes at each index. In lines of equal length, a pair can occur only at odd ones."""
    array = np.frombuffer(data, np.uint8) | (CASE_BIT if ignore_case else 0)
    pairs: list[int] = view_pairs(np.column_stack((array[:-1], array[1:])).ravel()).tolist()
    return pairs


def _find_true_indexes(mask: NDArray[np.bool]) -> IntArray:
    """A result with more than MAX_CANDIDATES indexes is truncated.

    For a few values, `argmax` is several times as fast as `nonzero`, which makes two slower passes.
    """
    indexes: list[int] = []
    start = 0
    while start < len(mask) and mask.item(index := start + int(mask[start:].argmax())):
        if len(indexes) == MAX_SPARSE_CANDIDATES:
            return np.concatenate((indexes, index + mask[index:].nonzero()[0][:MAX_CANDIDATES]))
        indexes.append(index)
        start = index + 1
    return np.array(indexes, np.int64)
