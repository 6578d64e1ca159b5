"""Tokenizes and parses expressions that `Pattern` has compiled, and that are therefore valid."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

_PROPERTY = r"\^?[\w &.-]*(?:[:=][\w &./-]+)?"
# Each group is named after a Kind. This is an allowlist: unlisted syntax is OTHER or OTHER_GROUP.
_TOKEN = rf"""(?asx)
    (?: (?P<LITERAL> \\[^a-zA-Z0-9] | [^\\.^$*+?{{\[()|] )
      | (?P<CLASS> \. | \[\^?+\]?+(?:\[:{_PROPERTY}:\]|\\.|[^\]\\])*+\]
          | \\(?:[dDwWsShafnrtv]|[pPN]\{{{_PROPERTY}\}}|[pP][CLMNPSZ]|x..|u.{{4}}|U.{{8}}|0[0-7]{{2}}) )
      | (?P<ANCHOR> [$^] | \\[bB] )
      | (?P<TEXT_ANCHOR> \\[AZz] )
      | (?P<GROUP> \((?:\?[:>]|\?P?<\w+>|(?![?*])) )
      | (?P<LOOKAROUND> \(\?<?[=!] )
      | (?P<OTHER_GROUP> \([?*][a-zA-Z]* )
      | (?P<GROUP_END> \) )
      | (?P<BAR> \| )
      | (?P<OTHER> \\?. )
    ) (?: (?:[*+?]|\{{(?:\d+|\d*,\d*)\}}) [?+]? )?"""


class Kind(Enum):
    LITERAL = auto()  # one character, which is the last of the text
    CLASS = auto()  # any other element that matches exactly one character
    ANCHOR = auto()  # depends only on the current line
    TEXT_ANCHOR = auto()
    GROUP = auto()
    LOOKAROUND = auto()
    OTHER_GROUP = auto()  # flags, a conditional or a verb
    GROUP_END = auto()
    BAR = auto()
    OTHER = auto()  # for example, a backreference


type Branch = Sequence[Element]


class Element(NamedTuple):
    kind: Kind
    text: str  # without the quantifier
    quantifier: str
    branches: Sequence[Branch] = ()  # the alternatives in a parsed group

    @property
    def is_plain_literal(self) -> bool:
        return self.kind is Kind.LITERAL and not self.quantifier

    @property
    def repeat_range(self) -> tuple[int, int | None]:
        """The minimum and maximum number of repetitions. The maximum is None if there is no limit."""
        if not self.quantifier.startswith("{"):
            return {"": (1, 1), "?": (0, 1), "*": (0, None), "+": (1, None)}[self.quantifier[:1]]
        counts = self.quantifier.strip("{}?+").split(",")
        return int(counts[0] or 0), int(counts[-1]) if counts[-1] else None


def tokenize_expression(source: str) -> Iterator[Element]:
    """Yield the start and the end of a group as separate elements. The end has the group's quantifier."""
    for match in re.finditer(_TOKEN, source):
        name = str(match.lastgroup)
        yield Element(Kind[name], match[name], source[match.end(name) : match.end()])


def parse_expression(source: str, unsupported_kinds: Sequence[Kind] = ()) -> list[Branch]:
    """Return the alternatives of `source`, which is case-insensitive.

    Return none if it has unlisted syntax, which can change the meaning of other elements, or `unsupported_kinds`.
    """
    tokens = list(tokenize_expression(source.removeprefix("(?i)")))
    if any(token.kind in (Kind.OTHER, Kind.OTHER_GROUP, *unsupported_kinds) for token in tokens):
        return []
    return _parse_branches(iter(tokens))[0]


def format_branches(*branches: Branch) -> str:
    return "|".join("".join(element.text + element.quantifier for element in branch) for branch in branches)


def _parse_branches(tokens: Iterator[Element]) -> tuple[list[Branch], str]:
    """Consume `tokens` to the end of the current group. Return its alternatives and its quantifier."""
    branches: list[list[Element]] = [[]]
    for token in tokens:
        if token.kind is Kind.GROUP_END:
            return [*branches], token.quantifier
        if token.kind is Kind.BAR:
            branches.append([])
        elif token.kind in (Kind.GROUP, Kind.LOOKAROUND):
            nested, quantifier = _parse_branches(tokens)
            branches[-1].append(Element(token.kind, f"{token.text}{format_branches(*nested)})", quantifier, nested))
        else:
            branches[-1].append(token)
    return [*branches], ""
