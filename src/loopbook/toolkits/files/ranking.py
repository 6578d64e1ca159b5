"""Ranks lines by their relevance to a query, for the embedded model."""

import heapq
import math
import os
import re
from collections import Counter
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from ..._internal.case_folding import fold_case
from ..._internal.patterns import Pattern
from ..._internal.stemming import MAX_WORD_CHARS, extract_stems, split_words
from .hits import LineMatch, find_line_matches
from .passages import find_defined_name

# A term counts toward a line's score by where it occurs. The offsets are in lines, and in ascending order of factor.
FILE_NAME_FACTOR = 0.5
FACTORS_BY_OFFSET = dict.fromkeys([*range(-8, -1), 2], 0.5) | {-1: 0.75, 1: 0.75, 0: 1.0}
PARTIAL_NAME_FACTOR = 1.3  # in the name that the line defines
WHOLE_NAME_FACTOR = 1.8

SAME_FILE_FACTOR = 0.85
MIN_LINE_DISTANCE = 3
MIN_RELATIVE_SCORE = 0.45
MAX_EQUAL_CANDIDATES = 3
MAX_RANKED_CANDIDATES = 200
MAX_SCORED_CHARS = 500
MAX_LINES_PER_FILE = 2_000
MAX_IDENTIFIERS = 4
EXACT_TERM = ""  # stands for a match of the whole query, and is never a stem

FILE_FACTORS = {
    # Manifests
    r"^(package\.json|pyproject\.toml|setup\.(py|cfg)|go\.mod|cargo\.toml|pom\.xml|composer\.json)$": 1.3,
    # Tests, examples, lock files and tool configuration
    r"(^|/)(tests?|specs?|__tests__|examples?|\.[^/]+)(/|$)|(^|/)test_|[._](test|spec)\.|[.-]lock\b|\.sum$": 0.5,
    # Changelogs, which also describe what is no longer true
    r"(^|/)(change(log|s)|history|news|releases?)(\.\w+)?$": 0.7,
}
# Stems that phrase a question about a project, and do not describe its subject
_FILLER_STEM = re.compile(
    "about|at|be|can|did|from|give|has|have|if|its|me|my|not|pleas|tell|there|was|why|you"
    "|defin|librar|need|project|repositor|use|used|uses"
)
_LINK = re.compile(r"https?://\S+|\[[^][]*\]\(#[^)]*\)")  # a URL, or an entry in a table of contents


class Evidence(NamedTuple):
    """All that determines a line's score, apart from the frequency of the terms."""

    file_name: str
    factors_by_term: tuple[tuple[str, float], ...]


class Candidate(NamedTuple):
    file_name: str
    file_text: str
    match: LineMatch


class LineRanker:
    """Collects the lines that contain a term: a stem of `query`, or a match of `exact_pattern`."""

    def __init__(self, query: str, exact_pattern: Pattern[str], timeout: float) -> None:
        stems = extract_keywords(query)
        # A stem must start a word, or a part of a snake_case or camelCase name.
        self._stem_patterns = {stem: re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{stem})") for stem in stems}
        self._prefilters = {stem: Pattern(stem, timeout, is_literal=True) for stem in stems}
        self._folded_stems = {stem: fold_case(stem) for stem in stems}
        self._exact_pattern = exact_pattern
        self._is_single_stem = stems == [query.lower()]
        self._line_counts_by_term: Counter[str] = Counter()
        self._candidates: dict[Evidence, list[Candidate]] = {}

    def add_file(self, name: str, text: str, term_counts: dict[str, int]) -> None:
        """`term_counts` has the number of occurrences of each term that is in `text`."""
        matches = self._find_stem_lines(text, term_counts)
        terms_by_line = {number: self._find_stems(_get_line(text, match)) for number, match in matches.items()}
        exact_line_count = min(term_counts.get(EXACT_TERM, 0), MAX_LINES_PER_FILE)
        for match in islice(find_line_matches(text, self._exact_pattern), exact_line_count):
            matches[match.line_number] = match
            terms_by_line[match.line_number] = terms_by_line.get(match.line_number, frozenset()) | {EXACT_TERM}
        name_stems = self._find_stems(os.path.splitext(name)[0])
        for number, terms in terms_by_line.items():
            if not terms:
                continue
            self._line_counts_by_term.update(terms)
            factors = dict.fromkeys(name_stems, FILE_NAME_FACTOR)
            for offset, factor in FACTORS_BY_OFFSET.items():
                for term in terms_by_line.get(number + offset, ()):
                    factors[term] = factor
            factors |= self._compute_definition_factors(_get_line(text, matches[number]))
            candidates = self._candidates.setdefault(Evidence(name, tuple(sorted(factors.items()))), [])
            if len(candidates) < MAX_EQUAL_CANDIDATES:
                candidates.append(Candidate(name, text, matches[number]))

    def rank_lines(self, line_count: int, term_counts: Counter[str] | None = None) -> list[Candidate]:
        """Return the best lines, in order. The score of a line decreases for each better line in its file.

        `line_count` is that of the whole project. So is `term_counts`, which is needed if files were left out.
        """
        counts = term_counts or self._line_counts_by_term
        weights = {term: compute_term_weight(counts[term], line_count) for term in (*self._stem_patterns, EXACT_TERM)}
        if self._is_single_stem:  # the stem has been counted
            weights[EXACT_TERM] = 0
        scores = {evidence: _compute_score(evidence, weights) for evidence in self._candidates}
        selected: list[tuple[float, Candidate]] = []
        line_numbers_by_file: dict[str, list[int]] = {}
        for evidence in heapq.nlargest(MAX_RANKED_CANDIDATES, scores, key=scores.__getitem__):
            line_numbers = line_numbers_by_file.setdefault(evidence.file_name, [])
            for candidate in self._candidates[evidence]:
                line_number = candidate.match.line_number
                if all(abs(line_number - other) >= MIN_LINE_DISTANCE for other in line_numbers):
                    selected.append((scores[evidence] * SAME_FILE_FACTOR ** len(line_numbers), candidate))
                    line_numbers.append(line_number)
        selected.sort(key=lambda pair: -pair[0])
        return [candidate for score, candidate in selected if score >= MIN_RELATIVE_SCORE * selected[0][0]]

    def _compute_definition_factors(self, line: str) -> dict[str, float]:
        defined_name = find_defined_name(line)
        stems = self._find_stems(defined_name)
        is_whole_name = len(stems) >= len(split_words(defined_name))
        return dict.fromkeys(stems, WHOLE_NAME_FACTOR if is_whole_name else PARTIAL_NAME_FACTOR)

    def _find_stem_lines(self, text: str, term_counts: dict[str, int]) -> dict[int, LineMatch]:
        """Return the first match in up to MAX_LINES_PER_FILE lines, in order. Rarer stems take precedence."""
        matches: dict[int, LineMatch] = {}
        for stem in sorted(term_counts.keys() - {EXACT_TERM}, key=lambda stem: (term_counts[stem], stem)):
            for match in find_line_matches(text, self._prefilters[stem]):
                if len(matches) >= MAX_LINES_PER_FILE:
                    break
                matches[match.line_number] = min(match, matches.get(match.line_number, match))
        return dict(sorted(matches.items()))

    def _find_stems(self, text: str) -> frozenset[str]:
        folded_text = fold_case(text)
        substrings = [stem for stem, folded in self._folded_stems.items() if folded in folded_text]
        return frozenset([stem for stem in substrings if self._stem_patterns[stem].search(text)])


def compute_term_weight(term_count: int, line_count: int) -> float:
    """A term that is in fewer lines weighs more."""
    return math.log(1 + line_count / (1 + term_count))


def _compute_score(evidence: Evidence, weights: dict[str, float]) -> float:
    score = sum(factor * weights[term] for term, factor in evidence.factors_by_term)
    return score * get_file_factor(evidence.file_name)


def extract_keywords(text: str) -> list[str]:
    """Return the stems of `text`, and its compound identifiers."""
    stems = [stem for stem in extract_stems(text) if not _FILLER_STEM.fullmatch(stem)]
    identifiers = [word.lower() for word in re.findall(r"\w+", text) if _is_compound_identifier(word)]
    return stems + identifiers[:MAX_IDENTIFIERS]


def _is_compound_identifier(word: str) -> bool:
    return word.isascii() and len(word) <= MAX_WORD_CHARS and len(split_words(word)) > 1


def _get_line(text: str, match: LineMatch) -> str:
    start = max(match.line_start, match.match_start - MAX_SCORED_CHARS // 2)
    return _LINK.sub("", text[start : min(match.line_end, start + MAX_SCORED_CHARS)])


@lru_cache(maxsize=1)  # the lines of a file are scored consecutively
def get_file_factor(file_name: str) -> float:
    return next((factor for pattern, factor in FILE_FACTORS.items() if re.search(pattern, file_name.lower())), 1.0)
