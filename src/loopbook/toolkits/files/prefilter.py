r"""Removes blocks of lines that cannot match an expression, with an engine that does not backtrack.

A backtracking engine has no text to skip ahead to in `\w+\s+\w+\s+\d{4}`, and takes up to a hundred times longer.
pydantic-core checks patterns with Rust's `regex` crate, so that engine needs no further dependency. It has less syntax
and other Unicode rules, so it gets a less strict expression, and only removes ASCII text.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

import regex
from pydantic_core import SchemaError, SchemaValidator, core_schema

from ..._internal.regex_syntax import Branch, Element, Kind

MAX_STEPS = 10**8  # per text, in the worst case. The engine has no timeout, and this takes about a second.
MAX_WILDCARD_COUNT = 6
# A block takes a step in Python, and a candidate block is searched again.
BLOCK_PATTERN = re.compile(r"(?s:.{0,300})[^\n]*+\n")

_ASCII_CHARACTERS = "".join(map(chr, range(128))).replace("\n", "")


class Prefilter:
    def __init__(self, branches: Sequence[Branch], flags: int) -> None:
        """`branches` are those of an expression that matches within one line, and is compiled with `flags`."""
        self._flags = flags
        self._max_chars = 0
        source = self._translate_branches(branches, is_leading=True)
        with suppress(SchemaError):  # the engine limits the size and the depth of an expression
            schema = core_schema.str_schema(pattern=f"(?m){source}", regex_engine="rust-regex")
            self._has_match = SchemaValidator(schema, core_schema.CoreConfig(cache_strings=False)).isinstance_python
            self._max_chars = MAX_STEPS // _count_states(branches)

    def filter_lines(self, text: str) -> str:
        """Return some lines of `text`, which ends with a newline, including all that match."""
        if len(text) > self._max_chars:
            return text
        if not self._is_candidate(text):
            return ""
        return "".join(filter(self._is_candidate, BLOCK_PATTERN.findall(text)))

    def _is_candidate(self, text: str) -> bool:
        return not text.isascii() or self._has_match(text)

    def _translate_branches(self, branches: Sequence[Branch], is_leading: bool = False) -> str:
        sources = []
        for branch in branches:
            leading_index = 1 if branch and branch[0].text == "^" else 0
            parts = [self._translate_element(item, is_leading and i == leading_index) for i, item in enumerate(branch)]
            sources.append("".join(parts))
        return "|".join(sources)

    def _translate_element(self, element: Element, is_leading: bool) -> str:
        """Omit lookarounds, and let atomic groups and possessive quantifiers backtrack."""
        minimum, maximum = element.repeat_range
        is_wildcard = True
        if element.kind is Kind.LOOKAROUND:
            return ""
        if element.kind is Kind.GROUP:
            source = f"(?:{self._translate_branches(element.branches)})"
        elif element.kind is Kind.ANCHOR:
            source = f"(?:{element.text})"
        else:
            characters = regex.findall(element.text, _ASCII_CHARACTERS, self._flags)
            codes = "".join(rf"\x{ord(character):02x}" for character in characters)
            source = rf"[{codes}\x80]"  # a class cannot be empty
            is_wildcard = " " in characters
        # The automaton for `a.{30}` needs a state for each arrangement of `a` in 30 characters.
        if is_wildcard and not is_leading and (maximum or minimum) > MAX_WILDCARD_COUNT:
            minimum = min(minimum, MAX_WILDCARD_COUNT)
            maximum = None
        return f"{source}{{{minimum},{'' if maximum is None else maximum}}}"


def _count_states(branches: Sequence[Branch]) -> int:
    """Estimate the states of the automaton, in which each counted repeat is unrolled."""
    state_count = 1
    for branch in branches:
        for element in branch:
            minimum, maximum = element.repeat_range
            state_count += (maximum or minimum + 1) * _count_states(element.branches)
    return state_count
