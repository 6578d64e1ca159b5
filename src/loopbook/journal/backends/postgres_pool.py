"""Adapts psycopg-pool to the journal.

psycopg-pool connects in a background thread, logs a failure and retries for minutes. The journal must report a wrong
password at once and has its own retry loop. So a failed connection attempt closes the pool, the waiting callers raise
its error, and the next caller opens a new pool.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from psycopg_pool import ConnectionPool, PoolClosed

from ..._internal.postgres_address import Address
from .postgres_session import JournalConnection, Session

MAX_CONNECTIONS = 4
POOL_NAME = "loopbook-postgres"
WAIT_TIMEOUT_SECONDS = 3_600  # a caller waits this long only if every connection stays in use


class _PooledConnection(JournalConnection):
    @classmethod
    def connect(cls, conninfo: str, *, address: Address, on_error: Callable[[Exception], None]) -> Self:  # type: ignore[override]
        try:
            return cls.open_journal(address)
        except Exception as error:
            on_error(error)
            raise


class _FailFastPool(ConnectionPool[_PooledConnection]):
    def __init__(self, address: Address) -> None:
        self.connection_error: Exception | None = None
        super().__init__(
            connection_class=_PooledConnection,
            kwargs={"address": address, "on_error": self._fail},
            min_size=0,
            max_size=MAX_CONNECTIONS,
            timeout=WAIT_TIMEOUT_SECONDS,
            name=POOL_NAME,
            num_workers=1,
            open=True,
        )

    def _fail(self, error: Exception) -> None:
        self.connection_error = error
        # `close` joins the worker thread, which is the current one.
        threading.Thread(target=self.close, args=(0,), name=f"{POOL_NAME}-close", daemon=True).start()

    def __del__(self) -> None:
        """`SessionPool` closes its pools. One inherited through a fork may have locked queues, so leave it alone."""


class SessionPool:
    """At most `MAX_CONNECTIONS` sessions, which are opened on demand."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        """Drop the pool without closing it, because its connections belong to the parent process."""
        self._pool: _FailFastPool | None = None
        self._lock = threading.Lock()
        self._process_id = os.getpid()

    @contextmanager
    def borrow_session(self) -> Iterator[Session]:
        """Lend a session. The pool rolls back a transaction that is left open."""
        pool, connection = self._acquire_connection()
        try:
            yield connection.session
        finally:
            if connection.closed:  # the server has probably dropped the idle connections too
                pool.close(timeout=0)
            pool.putconn(connection)

    def close(self) -> None:
        """Close the idle connections without waiting for a connection attempt. The next use opens a new pool."""
        if self._pool and self._process_id == os.getpid():
            self._pool.close(timeout=0)

    def _acquire_connection(self) -> tuple[_FailFastPool, _PooledConnection]:
        while True:
            with self._lock:
                if self._pool is None or self._pool.closed:
                    self._pool = _FailFastPool(self._address)
                pool = self._pool
            try:
                return pool, pool.getconn()
            except PoolClosed:
                if pool.connection_error:
                    raise pool.connection_error from None
            except KeyboardInterrupt:
                pool.close(timeout=0)  # it would hand a connection to the interrupted caller, and never get it back
                raise


def _is_foreign_log_record(record: logging.LogRecord) -> bool:
    """Drop the records about the journal's pools: the journal retries or raises each failure that they report."""
    return not any(
        isinstance(argument, JournalConnection) or (isinstance(argument, str) and argument.startswith(POOL_NAME))
        for argument in record.args or ()
    )


logging.getLogger("psycopg.pool").addFilter(_is_foreign_log_record)
