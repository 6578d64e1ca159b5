"""The PostgreSQL backend. Each call uses a new connection and a read-only transaction that is never committed.

Such a transaction still lets COPY write files, and lets functions change settings, signal backends and open other
connections. So a statement must also be valid in a cursor, volatile functions are rejected, and a superuser switches to
a role with fewer privileges.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import psycopg

from ..._internal.postgres_address import describe_connection_error, parse_postgres_url
from ...errors import ToolError
from .database import (
    MAX_ERROR_CHARS,
    ForeignKey,
    QueryLimits,
    QueryResult,
    Table,
    UnknownColumnError,
    UnknownTableError,
    build_timeout_error,
)
from .formatting import truncate
from .postgres_functions import reject_unsafe_names

type Connection = psycopg.Connection[Any]

READER_ROLE = "pg_read_all_data"
MONITOR_ROLE = "pg_monitor"
# These views silently omit other sessions' details, unless the role is a monitor.
MONITORING_VIEW = re.compile(
    r"(?i)\bpg_(settings|stat_(get_|activity|statements|replication|wal_rec|progress|ssl|gssapi))"
)
ERRORS_BY_SQLSTATE: dict[str | None, type[ToolError]] = {"42P01": UnknownTableError, "42703": UnknownColumnError}

SETTINGS_SQL = """
SELECT set_config('statement_timeout', %s, true), set_config('standard_conforming_strings', 'on', true),
    current_setting('is_superuser') = 'on'
"""
TABLES_SQL = """
SELECT nspname, c.oid::regclass::text, coalesce(string_agg(quote_ident(attname), ', ' ORDER BY attnum), ''),
    relkind IN ('v', 'f')
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        AND has_column_privilege(attrelid, attnum, 'SELECT')
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$)'
    AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
GROUP BY 1, 2, 4 ORDER BY 2
"""
FOREIGN_KEYS_SQL = """
SELECT conrelid::regclass::text, confrelid::regclass::text, string_agg(
    format('%s.%I = %s.%I', conrelid::regclass, child.attname, confrelid::regclass, parent.attname), ' AND ' ORDER BY n)
FROM pg_constraint c CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY pair (child_number, parent_number, n)
    JOIN pg_attribute child ON child.attrelid = conrelid AND child.attnum = child_number
    JOIN pg_attribute parent ON parent.attrelid = confrelid AND parent.attnum = parent_number
WHERE contype = 'f' AND conparentid = 0
    AND NOT EXISTS (
        SELECT FROM pg_class WHERE oid IN (conrelid, confrelid) AND NOT has_schema_privilege(relnamespace, 'USAGE'))
GROUP BY c.oid, conrelid, confrelid
HAVING bool_and(has_column_privilege(conrelid, child_number, 'SELECT')
    AND has_column_privilege(confrelid, parent_number, 'SELECT'))
ORDER BY 1, c.oid
"""
DEFINITION_SQL = """
SELECT line FROM (
    SELECT 0, concat_ws(' -- ', %(table)s::regclass, obj_description(%(table)s::regclass, 'pg_class'))
    UNION ALL SELECT attnum, concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
        (SELECT '(' || string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) || ')'
            FROM pg_enum WHERE enumtypid = atttypid),
        CASE WHEN attnotnull THEN 'NOT NULL' END, '-- ' || col_description(attrelid, attnum))
    FROM pg_attribute WHERE attrelid = %(table)s::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT 2000, pg_get_constraintdef(oid) FROM pg_constraint
    WHERE conrelid = %(table)s::regclass AND contype <> 'n'
    UNION ALL SELECT 2001, pg_get_indexdef(indexrelid) FROM pg_index
    WHERE indrelid = %(table)s::regclass AND NOT indisprimary
    UNION ALL SELECT 2002, 'AS' || pg_get_viewdef(%(table)s::regclass)
) parts (ordinal, line) WHERE line IS NOT NULL ORDER BY ordinal, line
"""


class PostgresDatabase:
    dialect = "PostgreSQL"

    def __init__(self, address: str, limits: QueryLimits, allowed_functions: Sequence[str] = ()) -> None:
        self._address = parse_postgres_url(f"postgresql://{address}", "url")
        self._limits = limits
        self._allowed_functions = allowed_functions
        with self._open_transaction():  # reports an invalid address or password now
            pass

    def list_tables(self) -> list[Table]:
        with self._open_transaction() as connection:
            return [Table(*row) for row in connection.execute(TABLES_SQL)]

    def list_foreign_keys(self) -> list[ForeignKey]:
        with self._open_transaction() as connection:
            return [ForeignKey(*row) for row in connection.execute(FOREIGN_KEYS_SQL)]

    def get_definition(self, table: Table, includes_values: bool) -> str:
        """The definition never has column defaults."""
        with self._open_transaction() as connection:
            return "\n".join(line for (line,) in connection.execute(DEFINITION_SQL, {"table": table.name}))

    def execute_query(self, sql: str, explain_prefix: str = "", size_limits: QueryLimits | None = None) -> QueryResult:
        limits = size_limits or self._limits
        role = MONITOR_ROLE if MONITORING_VIEW.search(sql) else READER_ROLE
        with self._open_transaction(role) as connection:
            reject_unsafe_names(connection, sql, self._allowed_functions)
            columns = _get_columns(connection, sql)
            # With binary results, the protocol carries only one statement.
            if explain_prefix:
                plan = connection.execute(explain_prefix + sql, binary=True).fetchmany(limits.max_rows + 1)
                return QueryResult(["plan"], [[str(line)] for (line,) in plan])
            rows = connection.execute(self._apply_limits(sql, len(columns), limits), binary=True).fetchall()
            return QueryResult(columns, rows)

    @staticmethod
    def _apply_limits(sql: str, column_count: int, limits: QueryLimits) -> str:
        """Wrap `sql` so that the server truncates the result, and a huge value never reaches this process."""
        names = [f"c{index}" for index in range(column_count)]
        cells = ", ".join(f"left({name}::text, {limits.max_cell_chars + 1})" for name in names)
        return f"SELECT {cells} FROM ({sql}\n) q ({', '.join(names)}) LIMIT {limits.max_rows + 1}"

    @contextmanager
    def _open_transaction(self, role_for_superuser: str = READER_ROLE) -> Iterator[Connection]:
        # No ROLLBACK: a pooler discards a server session that is closed in a transaction, with any session-level lock.
        with closing(self._connect()) as connection:
            connection.read_only = True
            try:
                timeout_ms = math.ceil(self._limits.timeout * 1000)
                [(_, _, is_superuser)] = connection.execute(SETTINGS_SQL, [str(timeout_ms)])
                if is_superuser:
                    # With row_security off, a policy that would hide rows from the new role causes an error.
                    connection.execute(f"SET LOCAL ROLE {role_for_superuser}; SET LOCAL row_security = off")
                yield connection
            except psycopg.errors.QueryCanceled:
                raise build_timeout_error(self._limits.timeout) from None
            except psycopg.Error as error:
                message = error.diag.message_primary or str(error)
                if error.diag.message_hint:
                    message += f" {error.diag.message_hint}"
                raise ERRORS_BY_SQLSTATE.get(error.sqlstate, ToolError)(truncate(message, MAX_ERROR_CHARS)) from None

    def _connect(self) -> Connection:
        try:
            return psycopg.connect(**self._address.parameters)
        except (psycopg.Error, UnicodeError) as error:
            reason = describe_connection_error(error)
        raise ToolError(f"Cannot connect to PostgreSQL: {reason}.")


def _get_columns(connection: Connection, sql: str) -> list[str]:
    """Declare a cursor for `sql`. That executes nothing, and the server accepts only a single read-only query."""
    with connection.cursor("probe") as cursor:
        columns = [column.name for column in cursor.execute(sql).description or ()]
    if not columns:
        raise ToolError("Select at least one column.")
    return columns
