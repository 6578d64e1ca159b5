"""Operations on arrays that have the first bytes of a line, or of a field, in each row."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .file_parser import NO_TIMESTAMP
from .lines import MAX_WINDOW_BYTES, IntArray, Lines

MAX_DISTINCT_FRACTION = 0.25  # of the lines. A distinct prefix costs more than the parsing of one line.
WORD_BYTES = 8

_HASH_MULTIPLIERS = np.full(MAX_WINDOW_BYTES // WORD_BYTES, 0x9E3779B97F4A7C15, np.uint64).cumprod()

type Prefixes = NDArray[np.uint8]
type Span = tuple[int, int]


def copy_prefixes(lines: Lines, offsets: IntArray, prefix_chars: int, spans: tuple[Span, ...]) -> Prefixes:
    """Return the `prefix_chars` bytes at each of `offsets`, padded to whole words, with equal digits in `spans`.

    Any other character in `spans` remains distinct, because the subtraction wraps it to a value above 9.
    """
    width = prefix_chars + -prefix_chars % WORD_BYTES
    prefixes = lines.copy_windows(offsets, width)
    subtrahends, minimums = _build_masks(spans, prefix_chars, width, 2 ** len(prefixes).bit_length())
    prefixes -= subtrahends[: len(prefixes)]
    return np.maximum(prefixes, minimums[: len(prefixes)], out=prefixes)


def read_two_digits(lines: Lines, offsets: IntArray) -> NDArray[np.uint8]:
    """Return the two-digit number at each of `offsets`, or any value where there is none."""
    tens, units = (lines.bytes.take(offsets + column, mode="clip") - ord("0") for column in (0, 1))
    return 10 * tens + units


def map_prefixes(
    prefixes: Prefixes,
    cache: dict[bytes, int],
    compute_value: Callable[[int], int],
    select_rows: Callable[[IntArray], NDArray[np.bool]] = lambda positions: np.ones(len(positions), bool),
    max_distinct_fraction: float = MAX_DISTINCT_FRACTION,
) -> IntArray:
    """Return a value for each row. `compute_value` gets the position of one row for each prefix not in `cache`.

    It is NO_TIMESTAMP for the rows that `select_rows` omits, and for all rows if too many prefixes are new.
    """
    run_starts, run_lengths = _find_runs(prefixes)
    selected_runs = select_rows(run_starts).nonzero()[0]
    rows = prefixes.take(run_starts[selected_runs], axis=0)

    # Unsorted lines have a run each. Sorting by a hash merges them, and a collision only leaves more runs.
    words = rows.view(np.uint64)
    order = (words @ _HASH_MULTIPLIERS[: words.shape[1]]).argsort()
    group_starts, group_lengths = _find_runs(rows.take(order, axis=0))
    group_positions = run_starts[selected_runs[order[group_starts]]]
    keys = prefixes[group_positions].view(f"S{prefixes.shape[1]}").ravel().tolist()

    positions = {
        key: position for key, position in zip(keys, group_positions.tolist(), strict=True) if key not in cache
    }
    if len(positions) > 1 + max_distinct_fraction * run_lengths[selected_runs].sum():
        return np.full(len(prefixes), NO_TIMESTAMP)
    for key, position in positions.items():
        cache[key] = compute_value(position)

    run_values = np.full(len(run_starts), NO_TIMESTAMP)
    group_values = np.fromiter(map(cache.__getitem__, keys), np.int64, len(keys))
    run_values[selected_runs[order]] = group_values.repeat(group_lengths)
    return run_values.repeat(run_lengths)


def _find_runs(prefixes: Prefixes) -> tuple[IntArray, IntArray]:
    """Return the start and the length of each run of equal rows."""
    words = prefixes.view(np.uint64)
    is_boundary = np.zeros(len(words) + 1, bool)
    is_boundary[0] = is_boundary[-1] = True
    is_boundary[1:][(words[1:] != words[:-1]).ravel().nonzero()[0] // words.shape[1]] = True
    boundaries = is_boundary.nonzero()[0]
    return boundaries[:-1], boundaries[1:] - boundaries[:-1]


@lru_cache(maxsize=6)
def _build_masks(spans: tuple[Span, ...], prefix_chars: int, width: int, row_count: int) -> tuple[Prefixes, ...]:
    """Return the operands of `copy_prefixes`. They have all their rows, because broadcasting one row is slower."""
    subtrahends, minimums = np.zeros((2, row_count, width), np.uint8)
    for start, end in spans:
        subtrahends[:, start:end] = ord("0")
        minimums[:, start:end] = 9
    minimums[:, prefix_chars:] = 0xFF
    return subtrahends, minimums
