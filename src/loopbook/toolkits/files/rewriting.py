r"""Rewrites a regular expression as several that match the same lines, and that each start with literal text.

The engine skips ahead to the text that an expression starts with. It tries `get|set` or `\w+_id` at every character,
which takes up to fifty times longer.
"""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile

from ..._internal.regex_syntax import Branch, Element, Kind, format_branches, tokenize_expression

MAX_ALTERNATIVES = 8
MAX_INSPECTED_ELEMENTS = 30

_UNBOUNDED_REPEAT = re.compile(r"(?<!\\)[*+]|,\}")
_WILDCARD_REPEAT = re.compile(r"(?<!\\)(?:\.|\\S|\[\^(?!\\S).*\])[*+{]")


def build_alternatives(branches: list[Branch]) -> list[Branch]:
    """`branches` are those of an expression that matches within one line."""
    expanded_branches = [expanded for branch in branches for expanded in _expand_leading_group(branch)]
    if len(expanded_branches) > MAX_ALTERNATIVES:
        return [[Element(Kind.GROUP, f"(?:{format_branches(*branches)})", "", branches)]]
    return [_move_prefix_to_lookbehind(_shorten_leading_repeat(branch)) for branch in expanded_branches]


def has_selective_start(alternative: Branch) -> bool:
    """Return False unless `alternative` starts with literal text. One letter or space is too common to count."""
    elements = [element for element in alternative if element.kind is not Kind.LOOKAROUND]
    text = "".join(element.text[-1] for element in takewhile(lambda element: element.is_plain_literal, elements))
    return len(text) == len(elements) or not re.fullmatch("[a-zA-Z ]?", text)


def _expand_leading_group(branch: Branch) -> list[Branch]:
    """Turn `(get|set)_x` into `get_x` and `set_x`."""
    for index, element in enumerate(branch):
        if element.kind is Kind.GROUP and not element.quantifier and _can_backtrack(element):
            return [[*branch[:index], *nested, *branch[index + 1 :]] for nested in element.branches]
        if element.kind is not Kind.ANCHOR:
            break
    return [branch]


def _shorten_leading_repeat(branch: Branch) -> Branch:
    r"""Turn `\s*\w+=` into `\w=`. A line has a match of either both or neither."""
    for index, element in enumerate(branch):
        if not _can_backtrack(element):
            return branch[index:]
        if minimum := element.repeat_range[0]:
            return [element._replace(quantifier=f"{{{minimum}}}" if minimum > 1 else ""), *branch[index + 1 :]]
    return []


def _move_prefix_to_lookbehind(branch: Branch) -> Branch:
    r"""Turn `\w_id` into `(?<=\w)_id`. The result starts with the longest literal text, or else with a digit."""
    indexes = list(_scan_prefix(branch[:MAX_INSPECTED_ELEMENTS]))
    literals = [run for is_literal, [*run] in groupby(indexes, lambda i: branch[i].is_plain_literal) if is_literal]
    candidates = literals or [[index] for index in indexes if branch[index].text == r"\d"]
    if not candidates or candidates[0][0] == 0:
        return branch
    start = max(candidates, key=len)[0]
    return [Element(Kind.LOOKAROUND, f"(?<={format_branches(branch[:start])})", ""), *branch[start:]]


def _scan_prefix(branch: Branch) -> Iterator[int]:
    """Yield indexes up to an element that matches differently backward, or that would make a lookbehind quadratic.

    In a minified file, `(?<=^import.*)function` would scan back to the start of the line from each `function`.
    """
    is_anchored = False
    for index, element in enumerate(branch):
        source = format_branches([element])
        is_long_repeat = _UNBOUNDED_REPEAT.search(source) and not source.startswith(r"[^\S")
        if not _can_backtrack(element) or _WILDCARD_REPEAT.search(source) or (is_anchored and is_long_repeat):
            return
        yield index
        is_anchored = is_anchored or element.text == "^" or element.is_plain_literal


def _can_backtrack(element: Element) -> bool:
    """Return False if `element` is or contains an atomic group, a possessive quantifier or a lookaround."""
    return not any(
        token.kind is Kind.LOOKAROUND or token.text == "(?>" or token.quantifier[1:].endswith("+")
        for token in tokenize_expression(format_branches([element]))
    )
