"""One connection to a PostgreSQL journal: its transaction settings, its `Sql`, and its initialization.

A transaction pooler may run each transaction in a different server session, which other applications share. So
settings, cursors and advisory locks are transaction-scoped, and only a direct connection prepares statements.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Self

import psycopg

from ..._internal.postgres_address import Address
from ...errors import UsageError
from .. import schema
from . import postgres_schema
from .base import PipelinedSql, Row, Sql, create_journal_error, fetch_first
from .postgres_pipeline import Pipeline, Statement

MAX_REMEMBERED_ROWS = 1_000
# These detect a server that becomes unreachable without closing the connection.
KEEPALIVE: dict[str, Any] = {"keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 15_000}
DISABLE_IDLE_TIMEOUT = "SELECT set_config('idle_in_transaction_session_timeout', '0', true)"
_COMMON_SETTINGS = (
    "set_config('search_path', 'loopbook', true), set_config('jit', 'off', true),"
    " set_config('lock_timeout', '1.5s', true)"
)
_READ_SETTINGS = f"{DISABLE_IDLE_TIMEOUT}, {_COMMON_SETTINGS}"
# The server ends the transaction of a frozen process, and after lock_timeout a blocked writer releases its own locks.
_WRITE_SETTINGS = (
    f"SELECT set_config('idle_in_transaction_session_timeout', '5s', true), {_COMMON_SETTINGS},"
    " CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
# SQL has no expression that raises an error, so a failed cast does. The server logs the text.
_EXPECTATION = (
    "WITH actual ({columns}) AS ({query}) SELECT CAST(CASE count(*) WHEN 1 THEN '1'"
    " ELSE 'not the expected row, so loopbook repeats the transaction' END AS integer)"
    " FROM actual WHERE ({columns}) = ({placeholders})"
)
ExpectationError = psycopg.errors.InvalidTextRepresentation


class Session(PipelinedSql):
    """The `Sql` of one connection."""

    def __init__(self, connection: psycopg.Connection[Row]) -> None:
        self.connection = connection
        self.pipeline = Pipeline(connection)
        self.deferred_queries: list[Statement] = []  # from `fetch_later`, in this transaction
        self._trusts_expectations = False
        self._remembered_rows: dict[tuple[str, tuple[Any, ...]], Row] = {}

    def __call__(self, statement: str, parameters: Sequence[object] = (), /) -> Sequence[Row]:
        if not parameters and ";" in statement:  # a pipeline takes only single statements
            self.pipeline.flush()
            cursor = self.connection.execute(statement.encode())
            return [] if cursor.rownumber is None else cursor.fetchall()
        return self._add_statement(statement, parameters)

    def begin_read(self) -> None:
        self._begin("ISOLATION LEVEL REPEATABLE READ READ ONLY", _READ_SETTINGS, trusts_expectations=False)

    def begin_write(self, *, trusts_expectations: bool = False) -> None:
        self._begin("ISOLATION LEVEL READ COMMITTED", _WRITE_SETTINGS, trusts_expectations)

    def commit(self) -> None:
        self("COMMIT")
        self.pipeline.flush()
        self.deferred_queries = []

    def fetch_expected(self, query: str, parameters: Sequence[Any], expected_row: Row) -> Row | None:
        if not self._trusts_expectations:
            return fetch_first(self(query, parameters))
        self(_build_expectation(query, len(expected_row)), (*parameters, *expected_row))
        return expected_row

    def fetch_repeatable(self, query: str, parameters: tuple[Any, ...]) -> Row | None:
        previous_row = self._remembered_rows.pop((query, parameters), None)
        if previous_row is None:
            row = fetch_first(self(query, parameters))
        else:
            row = self.fetch_expected(query, parameters, previous_row)
        if len(self._remembered_rows) >= MAX_REMEMBERED_ROWS:
            del self._remembered_rows[next(iter(self._remembered_rows))]
        if row is not None:
            self._remembered_rows[query, parameters] = row
        return row

    def fetch_later(self, query: str, parameters: Sequence[Any]) -> Sequence[Row]:
        statement = self._add_statement(query, parameters)
        self.deferred_queries.append(statement)
        return statement

    def skip_commit_sync(self) -> None:
        self("SELECT set_config('synchronous_commit', 'off', true)")

    def _begin(self, mode: str, settings: str, trusts_expectations: bool) -> None:
        self.pipeline.clear()
        self.deferred_queries = []
        self._trusts_expectations = trusts_expectations
        self(f"BEGIN {mode}")
        self(settings)

    def _add_statement(self, text: str, parameters: Sequence[object]) -> Statement:
        for value in parameters:
            if isinstance(value, str) and "\0" in value:
                raise UsageError("On PostgreSQL a name or id cannot contain the character NUL.")
        return self.pipeline.add_statement(Statement(self.pipeline, _number_placeholders(text), parameters))


class JournalConnection(psycopg.Connection[Row]):
    session: Session

    @classmethod
    def open_journal(cls, address: Address) -> Self:
        """Connect, check the journal's format, and create its tables if the database has none."""
        parameters = KEEPALIVE | address.parameters
        # PgBouncer would leave a startup application_name on the server session, for clients that send none.
        application_name = parameters.pop("application_name")
        try:
            connection = super().connect(autocommit=True, prepare_threshold=None, **parameters)
        except UnicodeError:
            raise create_journal_error(address.location, "its host name or password is not valid") from None
        sql = Session(connection)
        connection.session = sql
        try:
            sql.begin_write()
            _check_format(sql, address.location)
            if _is_direct_connection(sql):
                sql.pipeline.can_prepare = True
                sql("SELECT set_config('application_name', ?, false)", (application_name,))
            sql.commit()
        except BaseException:
            connection.close()
            raise
        return connection


def has_table(sql: Sql, name: str) -> bool:
    return bool(fetch_first(sql("SELECT 1 FROM pg_tables WHERE schemaname = 'loopbook' AND tablename = ?", (name,))))


def acquire_named_lock(sql: Sql, name: str) -> None:
    sql("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", (f"loopbook {name}",))


def copy_rows(sql: Sql, table: str, rows: Iterable[Row]) -> int:
    """Insert whole `rows` with COPY, and return their number."""
    assert isinstance(sql, Session)
    sql.pipeline.flush()
    cursor = sql.connection.cursor()
    with cursor.copy(f"COPY {table} FROM STDIN".encode()) as copy:
        for row in rows:
            copy.write_row(row)
    return cursor.rowcount


@lru_cache(32)
def _build_expectation(query: str, column_count: int) -> str:
    columns = ", ".join(f"column_{index}" for index in range(column_count))
    return _EXPECTATION.format(columns=columns, query=query, placeholders=", ".join("?" * column_count))


@lru_cache(256)
def _number_placeholders(statement: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement).encode()


def _check_format(sql: Session, location: str) -> None:
    encoding = sql.connection.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        raise create_journal_error(location, f"its encoding is {encoding}. Use a database created with ENCODING 'UTF8'")
    if not has_table(sql, "journal_format"):
        acquire_named_lock(sql, "tables")
        if not has_table(sql, "journal_format"):
            _create_tables(sql, location)
    if _load_version(sql) < schema.VERSION:
        acquire_named_lock(sql, "tables")
        if _load_version(sql) < schema.VERSION:
            _migrate(sql, location)
    version = _load_version(sql)
    if version > schema.VERSION:
        raise create_journal_error(location, schema.describe_newer_format(version))


def _load_version(sql: Session) -> int:
    [(version,)] = sql("SELECT version FROM journal_format")
    return int(version)


def _migrate(sql: Session, location: str) -> None:
    from .. import migration

    sql(DISABLE_IDLE_TIMEOUT)
    try:
        sql(postgres_schema.MIGRATION)
    except (psycopg.errors.InsufficientPrivilege, psycopg.errors.ReadOnlySqlTransaction) as error:
        reason = (
            f"it has format 1, and this connection cannot migrate it ({error.diag.message_primary}). "
            "Open it once on the primary server, as the role that owns its tables"
        )
        raise create_journal_error(location, reason) from None
    migration.backfill_pending_items(sql)
    migration.backfill_call_results(sql)
    migration.backfill_totals(sql)
    migration.backfill_fork_sources(sql)


def _create_tables(sql: Session, location: str) -> None:
    if sql("SELECT 1 FROM pg_tables WHERE schemaname = 'loopbook'"):
        raise create_journal_error(location, "its schema loopbook holds another program's tables. Use another database")
    # IF NOT EXISTS would need the privilege to create a schema, even if it exists.
    if not sql("SELECT 1 FROM pg_namespace WHERE nspname = 'loopbook'"):
        sql("CREATE SCHEMA loopbook")
    sql(postgres_schema.TABLES)


def _is_direct_connection(sql: Session) -> bool:
    """A transaction pooler has no fixed backend for a client, so it reports a synthetic process id at startup."""
    return sql("SELECT pg_backend_pid()") == [(sql.connection.info.backend_pid,)]
