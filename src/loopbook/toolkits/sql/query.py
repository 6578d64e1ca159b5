"""Runs a model's query, and adds hints that help the model correct a failed or empty one."""

import re
from contextlib import suppress

from ...errors import ToolError
from .catalog import format_tables
from .database import Database, QueryLimits, QueryResult, Table, UnknownColumnError, UnknownTableError
from .formatting import MAX_RESULT_CHARS, format_result, truncate
from .joins import build_joins, find_needed_tables
from .literals import UnmatchedLiteral, correct_case, find_unmatched_literals
from .statements import parse_statement

MAX_JOINED_TABLES = 5
UNKNOWN_NAME_HINT = (
    "If one of these holds what was asked for, call query again with it. If none does, say that it is not stored."
)
DIALECT_HINT = "SQLite has no {}. Use LIKE, date('now', '-7 days'), and strftime('%Y-%m', column) for a month."

_UNSUPPORTED_BY_SQLITE = re.compile(r"(?i)\b(?:(?:extract|date_\w+|to_char|year|month|now)(?= ?\()|ilike\b|interval\b)")


def run_query(database: Database, sql: str, limits: QueryLimits, is_embedded: bool, includes_values: bool) -> str:
    """Return the formatted result of `sql` as written, followed by any hints. Raises `ToolError` if it fails.

    Hints have stored values only with `includes_values`. With `is_embedded`, the error for an unknown name says what to
    do next. With both, the hint for a literal in the wrong case has the result for the stored spelling.
    """
    statement = parse_statement(sql, database.dialect)
    try:
        result = database.execute_query(statement.query, statement.explain_prefix)
    except ToolError as error:
        hints = _build_error_hints(database, sql, error)
        if is_embedded and isinstance(error, UnknownColumnError | UnknownTableError):
            hints.append(UNKNOWN_NAME_HINT)
        if not hints:
            raise
        raise ToolError("\n".join([str(error), *hints])) from None

    is_checked = _is_empty(result) and not statement.explain_prefix
    literals = list(find_unmatched_literals(statement.query, database, includes_values)) if is_checked else []
    hints = [literal.format_hint() for literal in literals]
    if is_embedded and literals and all(literal.case_correction for literal in literals):
        with suppress(ToolError):
            hints = [_run_corrected_query(database, statement.query, literals, limits)]
    return "\n".join([format_result(result, limits), *hints])


def _run_corrected_query(database: Database, sql: str, literals: list[UnmatchedLiteral], limits: QueryLimits) -> str:
    result = database.execute_query(parse_statement(correct_case(sql, literals), database.dialect).query)
    changes = " and ".join(f"{item.literal} is stored as {item.case_correction}" for item in literals)
    return f"But {changes}. With that spelling, the result is:\n{format_result(result, limits)}"


def _is_empty(result: QueryResult) -> bool:
    """Whether the query matched no row. An aggregate over no rows is NULL or 0."""
    return all(value in (None, "0") for row in result.rows[:2] for value in row)


def _build_error_hints(database: Database, sql: str, error: ToolError) -> list[str]:
    hints = []
    unsupported = _UNSUPPORTED_BY_SQLITE.search(sql)
    if unsupported and database.dialect == "SQLite":
        hints.append(DIALECT_HINT.format(unsupported[0].upper()))
    if isinstance(error, UnknownColumnError):
        hints.append(_build_column_hint(database, sql))
    if isinstance(error, UnknownTableError):
        hints.append(_format_listing(database.list_tables()))
    return hints


def _build_column_hint(database: Database, sql: str) -> str:
    tables = database.list_tables()
    names = [table.name for table in find_needed_tables(sql, tables) or tables]
    joins = build_joins(names, database.list_foreign_keys()) if 1 < len(names) <= MAX_JOINED_TABLES else {}
    lines = [_format_listing([table for table in tables if table.name in (*names, *joins)])]
    if joins:
        clauses = " ".join(f"JOIN {name} ON {condition}" for name, condition in joins.items())
        lines.append(f"The foreign keys join them like this: FROM {names[0]} {clauses}")
    return "\n".join(lines)


def _format_listing(tables: list[Table]) -> str:
    return truncate(format_tables(tables), MAX_RESULT_CHARS // 4)
