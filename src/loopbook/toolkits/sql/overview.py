"""Describes a database for a system prompt, so that a model need not guess columns, joins and the form of values."""

import time
from collections.abc import Iterator
from contextlib import suppress

from ...errors import ToolError
from .database import Database, Table
from .examples import list_examples

MAX_OVERVIEW_CHARS = 6_000
SAMPLING_TIMEOUT_SECONDS = 10
NO_OVERVIEW = "First call list_tables."


def format_overview(database: Database, includes_values: bool = False) -> str:
    """Return the most detailed description that fits in `MAX_OVERVIEW_CHARS`."""
    with suppress(ToolError):  # if the catalog remains unreadable, list_tables reports the cause
        for listing in _generate_listings(database, includes_values):
            if len(listing) <= MAX_OVERVIEW_CHARS:
                return f"{database.dialect} database.\n{listing or 'No tables found.'}"
    return NO_OVERVIEW


def _generate_listings(database: Database, includes_values: bool) -> Iterator[str]:
    """Yield descriptions in order of decreasing detail."""
    relations = database.list_tables()
    tables = [relation for relation in relations if not relation.is_view]
    joins = _format_section("Foreign keys:", [key.condition for key in database.list_foreign_keys()])
    table_listing = _format_listing(relations, tables)
    if len(table_listing + joins) <= MAX_OVERVIEW_CHARS:
        value_lines = list(_sample_values(database, tables)) if includes_values else []
        values = _format_section("Examples of stored values:", value_lines)
        yield _format_listing(relations, relations) + joins + values
        yield table_listing + joins + values
        yield table_listing + joins
    yield table_listing
    yield _format_listing(relations, [])


def _format_listing(relations: list[Table], detailed_relations: list[Table]) -> str:
    """List `detailed_relations` with their columns, and the other `relations` by name."""
    lines = [f"{table.name}({table.columns})" for table in detailed_relations]
    if other_names := sorted(table.name for table in set(relations) - set(detailed_relations)):
        lines.append(f"Call describe for the columns of: {', '.join(other_names)}")
    return "\n".join(map(_escape_line, lines))


def _format_section(heading: str, lines: list[str]) -> str:
    return "\n".join(["", "", heading, *map(_escape_line, lines)]) if lines else ""


def _escape_line(line: str) -> str:
    """A quoted identifier can contain a newline, which must not start a line of the prompt."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def _sample_values(database: Database, tables: list[Table]) -> Iterator[str]:
    deadline = time.monotonic() + SAMPLING_TIMEOUT_SECONDS
    for table in tables:
        if time.monotonic() > deadline:
            return
        with suppress(ToolError):
            yield from list_examples(database, table)
