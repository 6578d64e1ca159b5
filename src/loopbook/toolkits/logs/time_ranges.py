"""The possible timestamps of many lines, as arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .ambiguity import Ambiguity, AmbiguousTimeFieldError
from .file_parser import NO_TIMESTAMP
from .lines import IntArray


class TimeRanges(NamedTuple):
    """Each array has an item per line. Unless a line is ambiguous, its three items are equal."""

    results: IntArray  # of `BatchParser.parse_lines`
    earliest: IntArray
    latest: IntArray
    resolve_key: Callable[[int], Ambiguity]  # may parse the line

    @property
    def is_ambiguous(self) -> NDArray[np.bool]:
        return self.results < NO_TIMESTAMP

    def select_lines(self, mask: NDArray[np.bool]) -> TimeRanges:
        return TimeRanges(self.results[mask], self.earliest[mask], self.latest[mask], self.resolve_key)

    def get_ambiguity(self, position: int) -> Ambiguity | None:
        result = self.results.item(position)
        return self.resolve_key(result) if result < NO_TIMESTAMP else None

    def reject_lines(self, mask: NDArray[np.bool]) -> None:
        """Raise AmbiguousTimeFieldError for the first line in `mask`, which selects only ambiguous lines."""
        if mask.any():
            raise AmbiguousTimeFieldError(self.resolve_key(self.results.item(mask.argmax())).cause)
