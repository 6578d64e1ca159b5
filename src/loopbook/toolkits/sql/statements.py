"""Checks that a statement is a single query. The database's parser and the read-only connection check it again."""

import re
from typing import NamedTuple

from ...errors import ToolError

MAX_SQL_CHARS = 50_000

_CODE_FENCE = re.compile(r"```(?:sql\w*|postgres\w*)?(.*)```", re.DOTALL | re.IGNORECASE)
_COMMENT = r"(?P<comment>--[^\n]* | /\*.*?(?:\*/|\Z))"
_STANDARD_TOKENS = r"""'[^']*'? | "[^"]*"? | \w[\w$]* | \S"""
_DIALECT_QUOTES = {
    "SQLite": r"`[^`]*`? | \[[^\]]*\]?",
    "PostgreSQL": r"[eE]'(?:[^'\\]|\\.|'')*'? | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z)",
}
_TOKEN_PATTERNS = {
    dialect: re.compile(f"{_COMMENT} | {quotes} | {_STANDARD_TOKENS}", re.DOTALL | re.VERBOSE)
    for dialect, quotes in _DIALECT_QUOTES.items()
}
# These two match a normalized statement: uppercase tokens, each followed by a space, with `?` for quoted text.
_EXPLAIN = re.compile(r"EXPLAIN (?:QUERY PLAN |\( (?!SELECT )[\w ,]+ \) |ANALY[SZ]E )?(?:VERBOSE )?")
_WRITE = re.compile(r"\b(?:INTO|DELETE FROM|UPDATE (?:\S+ ){1,6}SET|FOR (?:NO KEY )?UPDATE|FOR (?:KEY )?SHARE) ")


class Statement(NamedTuple):
    query: str
    explain_prefix: str  # the EXPLAIN clause that preceded the query, if any


def parse_statement(sql: str, dialect: str) -> Statement:
    """Strip a code fence, outer comments and final semicolons. Raises `ToolError` unless one query remains."""
    if len(sql) > MAX_SQL_CHARS or "\0" in sql:
        raise ToolError(f"A statement must be at most {MAX_SQL_CHARS:,} characters, none of them NUL.")
    if fence := _CODE_FENCE.fullmatch(sql.strip()):
        sql = fence[1]
    tokens = [token for token in _TOKEN_PATTERNS[dialect].finditer(sql) if not token["comment"]]
    while tokens and tokens[-1][0] == ";":
        tokens.pop()
    words = [_normalize_token(token[0]) for token in tokens]
    if ";" in words:
        raise ToolError("Send one statement at a time.")

    normalized = " ".join(words) + " "
    explain_match = _EXPLAIN.match(normalized)
    explain_prefix = explain_match[0] if explain_match else ""
    body = normalized.removeprefix(explain_prefix).lstrip("( ")
    if not body.startswith(("SELECT ", "WITH ", "VALUES ", "TABLE ")) or _WRITE.search(body):
        raise ToolError("Refused: the database is read-only. Send one SELECT, or use list_tables or describe.")
    first_query_token = tokens[len(explain_prefix.split())]
    return Statement(sql[first_query_token.start() : tokens[-1].end()], explain_prefix)


def _normalize_token(token: str) -> str:
    return token.upper() if len(token) == 1 or token.isidentifier() else "?"
