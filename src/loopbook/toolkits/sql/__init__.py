"""Read-only tools for a SQLite or PostgreSQL database."""

import math
import os
from collections.abc import Callable
from contextlib import suppress

from ...errors import ToolError, UsageError
from ...tools.context import ToolContext, is_embedded_model
from ...tools.definition import tool
from .catalog import find_table, format_tables
from .connection import connect
from .database import Database, QueryLimits, Table
from .examples import list_date_formats, list_examples
from .formatting import MAX_RESULT_CHARS, truncate
from .literals import MAX_CHECKED_COLUMNS
from .query import run_query

__all__ = ["tools"]

VALUES_OMITTED = "Stored values are not shown. To see those of a column, query them with SELECT DISTINCT."


def tools(
    url: str | os.PathLike[str],
    *,
    rows: int = 50,
    seconds: float = 20,
    cell: int = 300,
    allow_functions: str = "",
    share_values: bool = False,
) -> list[Callable[..., str]]:
    """Create read-only tools for one database.

    Args:
        url: The path of a SQLite file, `sqlite:///PATH` or `postgresql://USER@HOST/DATABASE`.
        rows: The maximum number of rows in a result.
        seconds: The timeout of each statement.
        cell: The maximum number of characters in a value.
        allow_functions: Comma-separated names of volatile PostgreSQL functions that queries may call.
        share_values: Whether `describe` and the hints of `query` show stored values that no query selected. Every model
            of the run then receives them.

    Returns:
        The tools `list_tables`, `describe` and `query`, in that order.

    Raises:
        UsageError: If a limit is not positive, the database cannot be read, or PostgreSQL is requested without the
            `sql` extra.
    """
    return build_tools(url, rows, seconds, cell, allow_functions, lambda _: share_values)


def build_tools(
    url: str | os.PathLike[str],
    rows: int,
    seconds: float,
    cell: int,
    allow_functions: str,
    can_share_values: Callable[[ToolContext], bool],
) -> list[Callable[..., str]]:
    """Like `tools`, but `can_share_values` decides `share_values` for each call."""
    if not (rows > 0 and cell > 0 and 0 < seconds < math.inf):
        raise UsageError(f"rows, seconds and cell must be positive and finite, but are {rows}, {seconds} and {cell}.")
    limits = QueryLimits(max_rows=rows, timeout=seconds, max_cell_chars=cell)
    try:
        database = connect(url, limits, allow_functions)
    except ToolError as error:
        raise UsageError(str(error)) from None
    # Each statement has its own timeout, which expires first. One call can run this many statements.
    max_statements = 3 + 3 * MAX_CHECKED_COLUMNS
    read_tool = tool(effect="read", timeout=max_statements * seconds + 30)

    @read_tool
    def list_tables(containing: str = "") -> str:
        """List the tables and views with their columns, or only those whose name contains some text."""
        tables = [table for table in database.list_tables() if containing.lower() in table.name.lower()]
        return f"{database.dialect} database.\n{format_tables(tables)}"

    @read_tool
    def describe(table: str, context: ToolContext = ToolContext()) -> str:  # noqa: B008 (frozen)
        """Show a table's column types, keys and indexes, and examples of its values."""
        return _describe_table(database, find_table(table, database.list_tables()), can_share_values(context))

    @read_tool
    def query(sql: str, context: ToolContext = ToolContext()) -> str:  # noqa: B008 (frozen)
        """Run one SELECT statement and return its rows."""
        return run_query(
            database, sql, limits, is_embedded=is_embedded_model(context), includes_values=can_share_values(context)
        )

    query.__doc__ = f"Run one {database.dialect} SELECT statement and return up to {rows} rows."
    return [list_tables, describe, query]


def _describe_table(database: Database, table: Table, includes_values: bool) -> str:
    definition = database.get_definition(table, includes_values)
    details = _format_examples(database, table) if includes_values else _format_date_formats(database, table)
    max_chars = MAX_RESULT_CHARS // 2
    return f"{truncate(definition, max_chars)}\n{truncate(details, max_chars)}".rstrip()


def _format_examples(database: Database, table: Table) -> str:
    try:
        lines = list_examples(database, table)
    except ToolError as error:
        return str(error)
    return "\n".join(["Examples of stored values:", *lines]) if lines else ""


def _format_date_formats(database: Database, table: Table) -> str:
    lines = [VALUES_OMITTED]
    with suppress(ToolError):  # the error of a view's expression can quote a stored value
        lines += list_date_formats(database, table)
    return "\n".join(lines)
