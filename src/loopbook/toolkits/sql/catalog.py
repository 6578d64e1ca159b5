"""Lists tables, and looks them up by name."""

import re

from ...errors import ToolError
from .database import Table
from .formatting import MAX_RESULT_CHARS, truncate


def format_tables(tables: list[Table]) -> str:
    """List `tables` with their columns, or only their names if that would exceed `MAX_RESULT_CHARS`."""
    listing = "\n".join(f"{table.name}({table.columns})" for table in tables)
    if len(listing) <= MAX_RESULT_CHARS:
        return listing or "No tables found."
    names = truncate(", ".join(table.name for table in tables), MAX_RESULT_CHARS)
    return f"{len(tables):,} tables. Narrow the list with `containing`, or use describe, to see columns.\n{names}"


def find_table(name: str, tables: list[Table]) -> Table:
    """Return the only table called `name`. Quotes are optional, and case matters only between similar names."""
    unquoted_name = _remove_quotes(name)
    matches = [table for table in tables if unquoted_name in (_remove_quotes(table.name), _qualify_name(table))]
    if len(matches) != 1:
        suffix = f".{unquoted_name}".lower()
        matches = [table for table in tables if f".{_qualify_name(table)}".lower().endswith(suffix)]
    if len(matches) == 1:
        return matches[0]
    choices = truncate(", ".join(table.name for table in matches or tables), 500)
    raise ToolError(f"{name[:100]!r} is not the name of one table. Choose from: {choices}")


def find_referenced_tables(sql: str, tables: list[Table]) -> list[Table]:
    return [table for table in tables if re.search(rf"(?i)(?<!\w){re.escape(table.name)}(?!\w)", sql)]


def _qualify_name(table: Table) -> str:
    return f"{table.schema}.{_remove_quotes(table.name)}"


def _remove_quotes(name: str) -> str:
    return re.sub(r"""["'`\[\]]""", "", name).strip()
