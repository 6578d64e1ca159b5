"""The interface that the journal needs from a database. SQL is written once, with `?` for parameters."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from ...errors import JournalError

Row = tuple[Any, ...]


class Sql(Protocol):
    """Executes one statement in the current transaction."""

    def __call__(self, statement: str, parameters: Sequence[Any] = (), /) -> Iterable[Row]: ...


class PipelinedSql:
    """An `Sql` that queues its statements until a row is read or the transaction commits, to save round trips.

    Each method is described at the function with its name, which takes any `Sql`.
    """

    def fetch_expected(self, query: str, parameters: Sequence[Any], expected_row: Row) -> Row | None:
        raise NotImplementedError

    def fetch_repeatable(self, query: str, parameters: tuple[Any, ...]) -> Row | None:
        raise NotImplementedError

    def fetch_later(self, query: str, parameters: Sequence[Any]) -> Sequence[Row]:
        raise NotImplementedError

    def skip_commit_sync(self) -> None:
        raise NotImplementedError


class Database(Protocol):
    """Each method that takes `work` runs it in one transaction, and converts database errors to `JournalError`.

    On a server a transaction may be retried, so `work` must tolerate running twice. Writers are concurrent there:
    each locks the row of a run before it reads what it will act on.
    """

    location: str  # has no password, so it is safe to show
    dialect: str
    is_shared: bool  # other machines and other users write to it
    now: str  # an expression for the database's clock, in seconds since the Unix epoch
    for_update: str  # the clause that makes a SELECT lock its rows
    types: ClassVar[dict[str, str]]  # column types for the placeholders in table definitions

    def read[T](self, work: Callable[[Sql], T]) -> T: ...

    def write[T](self, work: Callable[[Sql], T], durable: bool = True) -> T: ...

    def write_now[T](self, work: Callable[[Sql], T]) -> tuple[T] | None:
        """Commit without blocking, or do nothing and return None. Only this method may skip `check_files`."""

    async def aread[T](self, work: Callable[[Sql], T]) -> T: ...

    async def awrite[T](self, work: Callable[[Sql], T]) -> T:
        """Commit without waiting for the disk."""

    async def sync(self) -> None:
        """Return once every earlier commit would survive a power failure."""

    def check_files(self) -> None:
        """Raise `JournalError` if the database's files were deleted, replaced or overwritten since they were opened."""

    def is_current(self) -> bool:
        """Return False once `location` names another database, as when the file was deleted or replaced."""

    def reclaim(self) -> None:
        """Free the space of deleted rows. On a file, raise `JournalError` if their text could not be erased."""

    # These run inside a transaction.

    def has_table(self, sql: Sql, name: str) -> bool: ...

    def acquire_named_lock(self, sql: Sql, name: str) -> None:
        """Exclude other writers that pass the same `name`, until the transaction ends."""

    def lock_runs(self, sql: Sql, column: str, values: list[str]) -> None:
        """Lock the runs whose `column` is in `values`, in key order, so that two such transactions cannot deadlock."""

    def stream(self, sql: Sql, query: str, parameters: Sequence[object] = ()) -> Iterable[Row]:
        """Return rows that are fetched lazily."""


def build_skip_locked_clause(db: Database) -> str:
    """Return the clause with which a query locks its rows, and omits those that another transaction has locked."""
    return f"{db.for_update} SKIP LOCKED" if db.for_update else ""


def fetch_first(rows: Iterable[Row]) -> Row | None:
    # Read to the end, because an unfinished statement would keep its transaction from committing.
    all_rows = list(rows)
    return all_rows[0] if all_rows else None


def fetch_expected(sql: Sql, query: str, parameters: Sequence[Any], expected_row: Row) -> Row | None:
    """Return the only row of `query`, which is probably `expected_row`. That row has no NULL.

    A write transaction on a server returns `expected_row` without a round trip, and the server compares it in the
    transaction. If it differs, nothing is committed, and the transaction is repeated with the actual row.
    """
    if isinstance(sql, PipelinedSql):
        return sql.fetch_expected(query, parameters, expected_row)
    return fetch_first(sql(query, parameters))


def fetch_repeatable(sql: Sql, query: str, parameters: tuple[Any, ...]) -> Row | None:
    """Like `fetch_expected`, where the expected row is the one that the same query last returned."""
    if isinstance(sql, PipelinedSql):
        return sql.fetch_repeatable(query, parameters)
    return fetch_first(sql(query, parameters))


def fetch_later(sql: Sql, query: str, parameters: Sequence[Any] = ()) -> Sequence[Row]:
    """Return the rows of a SELECT. If they are read only after the commit, they cost no round trip of their own.

    If the reply to the commit is lost, they come from a later transaction.
    """
    if isinstance(sql, PipelinedSql):
        return sql.fetch_later(query, parameters)
    return list(sql(query, parameters))


def skip_commit_sync(sql: Sql) -> None:
    """Do not wait for a server's disk at the commit. A crash may undo it, unless a later commit was synced."""
    if isinstance(sql, PipelinedSql):
        sql.skip_commit_sync()


def split_filters(filters: Mapping[str, object]) -> tuple[list[str], list[Any]]:
    """Return the conditions whose parameter is not None, and those parameters. Each key of `filters` has one `?`."""
    active_filters = {condition: value for condition, value in filters.items() if value is not None}
    return list(active_filters), list(active_filters.values())


def create_journal_error(location: str, reason: str) -> JournalError:
    return JournalError(f"Cannot use the journal {location}: {reason}.")
