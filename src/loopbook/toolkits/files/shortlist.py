"""Selects the files whose lines are ranked, so that ranking takes a bounded time in a project of any size."""

import math
from collections import Counter
from typing import NamedTuple

from ..._internal.case_folding import fold_case
from .ranking import EXACT_TERM, MAX_LINES_PER_FILE, compute_term_weight, get_file_factor

MAX_COST = 10_000  # in ranked lines
CHARS_PER_COST = 500  # scanning this many characters takes as long as ranking one line
FILE_NAME_BONUS = 1.0


class FileSummary(NamedTuple):
    name: str
    term_counts: dict[str, int]
    cost: int


class Shortlist:
    """Counts the occurrences of `stems` as substrings, which is far cheaper than finding their lines."""

    def __init__(self, stems: list[str]) -> None:
        self._folded_stems = {stem: fold_case(stem) for stem in stems}
        self._is_ascii = all(map(str.isascii, stems))  # not the folded stems: `ß` folds to `ss`
        self._files: list[FileSummary] = []
        self.line_count = 0
        self.term_counts: Counter[str] = Counter()

    def add_file(self, name: str, text: str, exact_line_count: int) -> None:
        line_count = text.count("\n") + 1
        self.line_count += line_count
        folded_text = fold_case(text, ascii_only=self._is_ascii)
        counts = {stem: count for stem, folded in self._folded_stems.items() if (count := folded_text.count(folded))}
        if exact_line_count:
            counts[EXACT_TERM] = exact_line_count
        if counts:
            cost = min(sum(counts.values()), line_count, MAX_LINES_PER_FILE) + len(text) // CHARS_PER_COST
            self._files.append(FileSummary(name, counts, cost))
            for term, count in counts.items():
                self.term_counts[term] += count

    @property
    def is_complete(self) -> bool:
        """Whether `select_files` returns every file that contains a term."""
        return sum(file.cost for file in self._files) <= MAX_COST

    def select_files(self) -> list[FileSummary]:
        """Return the most promising files that fit in MAX_COST, and at least one, in the order they were added."""
        weights = {term: compute_term_weight(count, self.line_count) for term, count in self.term_counts.items()}
        names = set()
        total_cost = 0
        for file in sorted(self._files, key=lambda file: -_compute_score(file, weights)):
            names.add(file.name)
            total_cost += min(file.cost, MAX_COST // 2)
            if total_cost > MAX_COST:
                break
        return [file for file in self._files if file.name in names]


def _compute_score(file: FileSummary, weights: dict[str, float]) -> float:
    name = file.name.lower()
    score = 0.0
    for term, count in file.term_counts.items():
        bonus = FILE_NAME_BONUS if term != EXACT_TERM and term in name else 0
        score += weights[term] * (1 + bonus + 0.1 * math.log(count))
    return score * get_file_factor(file.name)
