"""The journal's database on a PostgreSQL server.

Every commit waits for the server's disk, in a thread. A transaction is retried if it loses its connection or a
deadlock. Each write stores a receipt, from which a retry learns that the previous attempt did commit.

Statements are pipelined: a transaction costs one round trip, and one more each time it reads a row.
"""

import itertools
import os
import random
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import psycopg
from psycopg import errors

from ..._internal.postgres_address import Address, describe_connection_error
from ..._internal.threads import run_in_thread
from . import postgres_schema, postgres_session
from .base import Row, Sql, create_journal_error
from .postgres_pipeline import Statement
from .postgres_pool import SessionPool
from .postgres_session import ExpectationError, Session

RETRY_TIMEOUT_SECONDS = 60
INITIAL_RETRY_DELAY_SECONDS = 0.005
MAX_RETRY_DELAY_SECONDS = 0.25
FETCH_ROW_COUNT = 100
# This waits for another attempt that is still open, and returns no row if that attempt or a later write committed.
_UPSERT_RECEIPT = (
    "INSERT INTO receipts VALUES (?, CAST(? AS BIGINT), now()) ON CONFLICT (writer)"
    " DO UPDATE SET number = excluded.number, at = excluded.at WHERE receipts.number < excluded.number RETURNING 1"
)
_CONFLICT_ERRORS = (
    errors.DeadlockDetected,
    errors.LockNotAvailable,
    errors.SerializationFailure,
    errors.ForeignKeyViolation,  # a prune and a run have raced for a shared blob
)


class Postgres:
    """Implements `Database`."""

    dialect = "postgres"
    is_shared = True
    now = "extract(epoch FROM clock_timestamp())::float8"
    for_update = "FOR UPDATE"
    types: ClassVar = postgres_schema.TYPES

    def __init__(self, address: Address) -> None:
        self.location = address.location
        # Separate pools, so that long searches do not block a run.
        self._read_pool = SessionPool(address)
        self._write_pool = SessionPool(address)
        self._idle_writer_ids: list[str] = []  # reused, so that `receipts` has one row per concurrent writer
        self._counter = itertools.count()
        self._is_reachable = False  # while False, a connection error is not retried
        _databases.add(self)
        weakref.finalize(self, self._read_pool.close)
        weakref.finalize(self, self._write_pool.close)

    def reset_after_fork(self) -> None:
        self._read_pool.reset_after_fork()
        self._write_pool.reset_after_fork()
        self._idle_writer_ids = []

    def read[T](self, work: Callable[[Sql], T]) -> T:
        def run_transaction(sql: Session) -> T:
            sql.begin_read()
            result = work(sql)
            sql.commit()
            return result

        return self._run_with_retry(self._read_pool, run_transaction)

    def write[T](self, work: Callable[[Sql], T], durable: bool = True) -> T:
        writer_id = self._acquire_writer_id()
        receipt = (writer_id, next(self._counter))
        attempt_numbers = itertools.count(1)
        outcomes: list[tuple[T, list[Statement]]] = []

        def run_attempt(sql: Session, trusts_expectations: bool) -> T:
            sql.begin_write(trusts_expectations=trusts_expectations)
            if sql.fetch_expected(_UPSERT_RECEIPT, receipt, (1,)):
                outcomes.append((work(sql), sql.deferred_queries))
            else:
                for query in outcomes[-1][1]:  # their rows were lost with the reply to the commit
                    sql.pipeline.add_statement(query)
            sql.commit()
            return outcomes[-1][0]

        def run_transaction(sql: Session) -> T:
            if next(attempt_numbers) == 1:
                try:
                    return run_attempt(sql, trusts_expectations=True)
                except ExpectationError:
                    sql.connection.rollback()
            return run_attempt(sql, trusts_expectations=False)

        try:
            return self._run_with_retry(self._write_pool, run_transaction)
        finally:
            self._idle_writer_ids.append(writer_id)

    def write_now[T](self, work: Callable[[Sql], T]) -> None:
        """Every commit blocks on the network."""

    async def aread[T](self, work: Callable[[Sql], T]) -> T:
        return await run_in_thread(lambda: self.read(work))

    async def awrite[T](self, work: Callable[[Sql], T]) -> T:
        return await run_in_thread(lambda: self.write(work))

    async def sync(self) -> None:
        """Every commit is already durable."""

    def check_files(self) -> None:
        """The server owns the files."""

    def is_current(self) -> bool:
        return True

    def reclaim(self) -> None:
        """Delete old receipts. Autovacuum frees the space of deleted rows."""
        self.write(lambda sql: sql("DELETE FROM receipts WHERE at < now() - interval '1 day'"))

    def has_table(self, sql: Sql, name: str) -> bool:
        return postgres_session.has_table(sql, name)

    def acquire_named_lock(self, sql: Sql, name: str) -> None:
        postgres_session.acquire_named_lock(sql, name)

    def lock_runs(self, sql: Sql, column: str, values: list[str]) -> None:
        sql(f"SELECT count(*) FROM (SELECT FROM runs WHERE {column} = ANY(?) ORDER BY key FOR UPDATE) r", (values,))

    def stream(self, sql: Sql, query: str, parameters: Sequence[object] = ()) -> Iterator[Row]:
        cursor_name = f"rows_{next(self._counter)}"  # the cursor closes with its transaction
        sql(f"DECLARE {cursor_name} NO SCROLL CURSOR FOR {query}", parameters)
        while rows := sql(f"FETCH {FETCH_ROW_COUNT} {cursor_name}"):
            yield from rows

    def _acquire_writer_id(self) -> str:
        try:
            return self._idle_writer_ids.pop()
        except IndexError:
            return os.urandom(12).hex()

    def _run_with_retry[T](self, pool: SessionPool, run_transaction: Callable[[Session], T]) -> T:
        """Call `run_transaction`, and retry after a conflict or a lost connection for `RETRY_TIMEOUT_SECONDS`."""
        deadline = None
        delay = INITIAL_RETRY_DELAY_SECONDS
        while True:
            is_connected = False
            is_disconnected = False
            try:
                with pool.borrow_session() as session:
                    is_connected = True
                    self._is_reachable = True
                    try:
                        return run_transaction(session)
                    finally:
                        is_disconnected = session.connection.closed
            except psycopg.Error as error:
                reason = error.diag.message_primary or describe_connection_error(error)
                if not is_connected:
                    is_disconnected = isinstance(error, psycopg.OperationalError)
                is_retryable = isinstance(error, _CONFLICT_ERRORS) or (is_disconnected and self._is_reachable)
                if not is_retryable:
                    raise create_journal_error(self.location, reason) from None
            deadline = deadline or time.monotonic() + RETRY_TIMEOUT_SECONDS
            if time.monotonic() > deadline:
                self._is_reachable = is_connected  # so that the caller's cleanup does not wait as long again
                raise create_journal_error(self.location, f"after {RETRY_TIMEOUT_SECONDS} seconds of retries, {reason}")
            time.sleep(delay * random.uniform(0.5, 1.5))
            delay = min(2 * delay, MAX_RETRY_DELAY_SECONDS)


_databases: weakref.WeakSet[Postgres] = weakref.WeakSet()


def _reset_databases_after_fork() -> None:
    for database in _databases:
        database.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_databases_after_fork)
