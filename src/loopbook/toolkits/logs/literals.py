"""Extracts literals from a regular expression, such that every line that matches contains one of them."""

from collections.abc import Sequence
from itertools import groupby

from ..._internal.regex_syntax import Branch, Element, Kind, parse_expression

MAX_LITERALS = 16
MIN_LITERAL_CHARS = 3
MAX_LITERAL_CHARS = 32


def extract_literals(expression: str) -> tuple[set[str], bool]:
    """Return lowercase ASCII literals, and whether a line that contains one always matches `expression`.

    `expression` must be valid, and is matched without regard to case. The set is empty if no literal is required.
    """
    branches = parse_expression(expression)
    literals = _find_required_literals(branches)
    if not 0 < len(literals) <= MAX_LITERALS or min(map(len, literals)) < MIN_LITERAL_CHARS:
        return set(), False
    is_exact = all(len(branch) <= MAX_LITERAL_CHARS and all(map(_is_ascii_literal, branch)) for branch in branches)
    return {literal[:MAX_LITERAL_CHARS] for literal in literals}, is_exact


def _find_required_literals(branches: Sequence[Branch]) -> set[str]:
    """The result includes the empty string if one of `branches` requires no literal."""
    literals: set[str] = set()
    for branch in branches:
        runs = [run for is_literal, [*run] in groupby(branch, _is_ascii_literal) if is_literal]
        candidates = [{"".join(element.text[-1] for element in run).lower()} for run in runs]
        for element in branch:
            if (element.kind is Kind.GROUP or element.text.startswith("(?=")) and not element.quantifier:
                candidates.append(_find_required_literals(element.branches))
        literals |= max(candidates, key=lambda candidate: min(map(len, candidate)), default={""})
    return literals


def _is_ascii_literal(element: Element) -> bool:
    return element.is_plain_literal and " " <= element.text[-1] <= "~"
