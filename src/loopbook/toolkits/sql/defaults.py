"""Masks column defaults in a SQLite definition. A default is the stored value of each row that did not set another."""

import re
from collections.abc import Iterator, Mapping

from ..._internal.redaction import PLACEHOLDER
from .credentials import has_credential_shape, is_credential

MASKED_LITERAL = f"'{PLACEHOLDER}'"
VALUELESS_DEFAULTS = ("NULL", "CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP")

_SQLITE_TOKEN = re.compile(
    r"""(?sx) [xX]?(?:'[^']*')+                     # a string or a blob
      | (?:"[^"]*")+ | `[^`]*`(?:`[^`]*`)* | \[[^\]]*\]  # a quoted name
      | --[^\n]* | /\*.*?\*/
      | \.?[0-9](?:[eE][+-]|[\w.])*                 # a number
      | [\w$\x80-\U0010ffff]+ | \S"""
)


def mask_all_defaults(definition: str) -> str:
    """Mask each default in `definition`, whatever its type, except for `VALUELESS_DEFAULTS`."""
    for start, end in reversed(list(_find_default_spans(definition))):
        if definition[start:end].upper() not in VALUELESS_DEFAULTS:
            definition = definition[:start] + MASKED_LITERAL + definition[end:]
    return definition


def _find_default_spans(definition: str) -> Iterator[tuple[int, int]]:
    """A default is one token with an optional sign, or an expression in parentheses."""
    tokens = (token for token in _SQLITE_TOKEN.finditer(definition) if not token[0].startswith(("--", "/*")))
    previous_word = ""
    for token in tokens:
        word = token[0].upper()
        if word == "DEFAULT" and previous_word != "SET":  # SET DEFAULT is the action of a foreign key
            expression = []
            depth = 0
            for part in tokens:
                expression.append(part)
                depth += (part[0] == "(") - (part[0] == ")")
                if depth == 0 and part[0] not in ("+", "-"):
                    yield expression[0].start(), part.end()
                    break
        previous_word = word


def mask_credential_defaults(definition: str, literals_by_column: Mapping[str, str]) -> str:
    """Mask each default that is a credential in SQLite's `definition`. Other columns can have an equal, ordinary value.

    A value with a credential's shape is masked everywhere, and any other only in the definition of its column.
    """
    secrets_by_column = {}
    for column, literal in literals_by_column.items():
        if has_credential_shape(literal[1:-1]):
            definition = definition.replace(literal, MASKED_LITERAL)
        elif is_credential(column, literal[1:-1]):
            secrets_by_column[column] = literal
    depth = 0
    current_column = None

    def mask_token(match: re.Match[str]) -> str:
        nonlocal depth, current_column
        token = match[0]
        depth += (token == "(") - (token == ")")
        if depth == 1 and token in ("(", ","):
            current_column = None
        elif current_column is None and not token.startswith(("--", "/*")):
            current_column = token[1:-1].replace(token[0] * 2, token[0]) if token[0] in "'\"`[" else token
        elif token == secrets_by_column.get(current_column or ""):
            return MASKED_LITERAL
        return token

    return _SQLITE_TOKEN.sub(mask_token, definition)
