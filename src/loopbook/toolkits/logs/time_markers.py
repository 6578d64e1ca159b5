"""Counts the byte sequences that can belong to a timestamp, to find the records that can have a second one.

Each value that `TimestampParser` reads without `time_format` has at least one marker. Other text can have some too.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .lines import CASE_BIT, IntArray, Lines

LOOKBEHIND_BYTES = 3
WINDOW_BYTES = 24

_EQUAL_DIGITS = str.maketrans("0123456789", "1" * 10)


def count_time_markers(lines: Lines) -> IntArray:
    """Return the count for each line. It does not depend on which digits the seconds and their fraction have."""
    is_digit = lines.bytes - ord("0") < 10
    has_two_digits = is_digit[:-1] & is_digit[1:]
    has_six_digits = has_two_digits[:-4] & has_two_digits[2:-2] & has_two_digits[4:]
    # A digit, a colon and one or two digits. A port number usually has more.
    is_clock = (lines.bytes[1:-3] == ord(":")) & is_digit[:-4] & is_digit[2:-2] & ~has_two_digits[3:]
    number_offsets = np.concatenate((has_six_digits[:1], has_six_digits[1:] > is_digit[:-6])).nonzero()[0]
    offsets = np.concatenate((is_clock.nonzero()[0], number_offsets[_may_be_timestamp(lines, number_offsets)]))
    return np.bincount(lines.convert_offsets(offsets), minlength=len(lines))


def count_value_markers(value: str) -> int:
    """Return the count for a timestamp alone. It is cached by format."""
    return _count_format_markers(value.translate(_EQUAL_DIGITS))


@lru_cache(maxsize=64)
def _count_format_markers(text: str) -> int:
    return count_time_markers(Lines(f"   {text}   ".encode())).item()


def _may_be_timestamp(lines: Lines, offsets: IntArray) -> NDArray[np.bool]:
    """Each of `offsets` starts a run of at least six digits. One at the start of `lines` always counts."""
    columns = lines.copy_windows(np.maximum(offsets - LOOKBEHIND_BYTES, 0), WINDOW_BYTES).T.copy()
    before, text = np.split(columns, [LOOKBEHIND_BYTES])
    is_digit = text - ord("0") < 10
    is_separator = ~is_digit & ((text | CASE_BIT) - ord("a") >= 6)  # not part of a hexadecimal number
    is_fraction = before[2] == ord(".")
    is_value_start = ~is_fraction & ((before[2] | CASE_BIT) - ord("a") >= 26)
    is_long_number = (text[0] - ord("1") < 2) & is_digit[6:10].all(axis=0)  # 1799926200, 20270114113000Z
    is_compact = (is_separator[6] | is_separator[8]) & is_digit[11] & is_digit[12]  # 270114 113000, 20270114T113000
    is_mantissa = is_fraction & (before[1] == ord("1")) & (before[0] - ord("0") >= 10)
    is_mantissa &= (is_digit[:-1] & (text[1:] | CASE_BIT == ord("e"))).any(axis=0)  # 1.7999262e+09
    result: NDArray[np.bool] = is_value_start & (is_long_number | is_compact) | is_mantissa
    return result | (offsets < LOOKBEHIND_BYTES)
