"""The journal's database in one SQLite file.

A commit takes microseconds, so it runs on the event loop. Anything slower does not:
waiting for a lock is an asynchronous sleep, and syncs and checkpoints run in threads.
asyncio is imported on first use, because the commands that only read the journal need no event loop.
"""

import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import apsw

from ..._internal.sqlite_files import JOURNAL_APPLICATION_ID
from ...errors import JournalError
from .. import schema
from .base import Row, Sql, create_journal_error, fetch_first
from .file_guard import sync_file
from .sqlite_connections import Connections

MEMORY = ":memory:"
LOCK_TIMEOUT_SECONDS = 60
RECLAIM_TIMEOUT_SECONDS = 5.0
PAGE_BYTES = 2_048  # a commit writes whole pages, and a result wastes up to half of one
CHECKPOINT_PAGES = 4_000
# secure_delete: a pruned run's text must not remain in half-used pages.
# fullfsync: on macOS a checkpoint must flush the drive's cache before the WAL is reused.
SETTINGS = "PRAGMA synchronous=NORMAL; PRAGMA journal_size_limit=16000000; PRAGMA secure_delete=ON; PRAGMA fullfsync=ON"
TYPES = {
    "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",  # never reused, so a pruned run's lease fits no other
    "rowid": "INTEGER PRIMARY KEY",
    "name": "TEXT",
    "real": "REAL",
    "blob": "BLOB",
    "clustered": "WITHOUT ROWID",
    "temporary": "",
}
_REFUSE_FORMAT_1_WRITERS = f"""
CREATE TRIGGER refuse_format_1 BEFORE INSERT ON events WHEN NOT {schema.ALLOWED_EVENT.format(row="NEW.")}
BEGIN SELECT RAISE(ABORT, 'a newer loopbook has migrated it to format 2. Upgrade loopbook, then resume'); END;
"""
ERROR_REASONS = {
    apsw.FullError: "the disk is full. Free some space, then resume",
    apsw.IOError: "the disk refused a read or write, as it does when full. Check it, then resume",
    apsw.ReadOnlyError: "it is read-only. Make it and its directory writable, or use another journal",
    apsw.CantOpenError: "it cannot be opened. Check the path and its permissions",
    apsw.NotADBError: "it is damaged or not a journal. Restore a copy, or use another journal",
    apsw.CorruptError: "it is damaged. Restore a copy, or use another journal",
    apsw.BusyError: f"another process has kept it locked for {LOCK_TIMEOUT_SECONDS} seconds",
}


class Sqlite:
    """Implements `Database`."""

    dialect = "sqlite"
    is_shared = False
    now = "unixepoch('subsec')"
    for_update = ""
    types: ClassVar = TYPES

    def __init__(self, location: str) -> None:
        self.location = location
        self._is_on_disk = location != MEMORY
        self._connections = Connections(location if self._is_on_disk else None, self._connect)
        self._inode: int | None = None
        weakref.finalize(self, self._connections.close)

    def read[T](self, work: Callable[[Sql], T]) -> T:
        with self._connections.reader.lock:
            return self._run_with_retry(lambda: self._connections.run_transaction(is_write=False, work=work))

    def write[T](self, work: Callable[[Sql], T], durable: bool = True) -> T:
        result = self._run_with_retry(lambda: self._connections.run_transaction(is_write=True, work=work))
        if durable:
            self._sync()
        return result

    def write_now[T](self, work: Callable[[Sql], T]) -> tuple[T] | None:
        try:
            return (self._connections.commit_with_deferred_check(work),)
        except apsw.BusyError:
            return None
        except apsw.Error as error:
            raise self._convert_error(error) from error

    async def aread[T](self, work: Callable[[Sql], T]) -> T:
        from ..._internal.threads import run_in_thread

        return await run_in_thread(lambda: self.read(work))

    async def awrite[T](self, work: Callable[[Sql], T]) -> T:
        import asyncio

        for delay in _generate_retry_delays():
            self.check_files()
            if committed := self.write_now(work):
                return committed[0]
            await asyncio.sleep(delay)
        raise self._convert_error(apsw.BusyError())

    async def sync(self) -> None:
        from ..._internal.threads import run_in_thread

        if self._is_on_disk:
            await run_in_thread(self._sync)

    def check_files(self) -> None:
        try:
            self._connections.check_files()
        except apsw.Error as error:
            raise self._convert_error(error) from error

    def is_current(self) -> bool:
        try:
            self._connections.check_files()
            return self._inode in (None, os.stat(self.location).st_ino)
        except apsw.Error:
            return False
        except OSError:
            return self._inode is None

    def reclaim(self) -> None:
        self.write(lambda sql: list(sql("PRAGMA incremental_vacuum")))
        deadline = time.monotonic() + RECLAIM_TIMEOUT_SECONDS
        while self._is_on_disk:
            try:
                return self._checkpoint(apsw.SQLITE_CHECKPOINT_TRUNCATE)
            except apsw.Error as error:
                is_busy = isinstance(error, apsw.BusyError)
                if not is_busy or time.monotonic() > deadline:
                    cause = "another connection has a transaction open" if is_busy else str(error)
                    raise JournalError(
                        f"The runs are deleted, but their text is still in the files of {self.location}: {cause}. "
                        "Run `prune` or `delete` again to erase it."
                    ) from error
            time.sleep(0.02)  # lets writers commit between attempts

    def has_table(self, sql: Sql, name: str) -> bool:
        return bool(fetch_first(sql("SELECT 1 FROM sqlite_schema WHERE name = ?", (name,))))

    def acquire_named_lock(self, sql: Sql, name: str) -> None:
        """SQLite has one writer at a time."""

    def lock_runs(self, sql: Sql, column: str, values: list[str]) -> None:
        """A writer locks the whole file."""

    def stream(self, sql: Sql, query: str, parameters: Sequence[object] = ()) -> Iterable[Row]:
        return sql(query, parameters)

    def _run_with_retry[T](self, attempt: Callable[[], T]) -> T:
        for delay in _generate_retry_delays():
            try:
                return attempt()
            except apsw.BusyError:
                time.sleep(delay)
            except apsw.Error as error:
                raise self._convert_error(error) from error
        raise self._convert_error(apsw.BusyError())

    def _convert_error(self, error: apsw.Error) -> JournalError:
        return create_journal_error(self.location, ERROR_REASONS.get(type(error), str(error)))

    def _sync(self) -> None:
        # What synchronous=FULL adds to NORMAL is this one fsync. Done here, it holds no lock and serves
        # every commit before it. SQLite takes no POSIX lock on the log, so closing it drops none.
        if not self._is_on_disk:
            return
        try:
            # Not os.open: on Windows that is text mode, which cuts off a last byte of Ctrl-Z.
            with open(f"{self.location}-wal", "r+b", buffering=0) as log:
                sync_file(log.fileno())
        except FileNotFoundError as error:
            if not os.path.exists(self.location):  # else it was checkpointed, which syncs
                raise create_journal_error(self.location, "it was deleted while in use") from error
        except OSError as error:
            raise create_journal_error(self.location, f"syncing it to disk failed ({error.strerror})") from error
        self.check_files()  # the file that was synced must be the one that was written

    def _checkpoint(self, mode: int = apsw.SQLITE_CHECKPOINT_RESTART) -> None:
        def checkpoint(connection: apsw.Connection) -> None:
            connection.set_busy_timeout(20)
            try:
                connection.wal_checkpoint(mode=mode)
                # The first commit to a fresh log syncs its header: let that be this one.
                with suppress(apsw.BusyError):
                    connection.pragma("application_id", JOURNAL_APPLICATION_ID)
            finally:
                connection.set_busy_timeout(0)
            self._connections.check_files()  # records the database file's new fingerprint

        with self._connections.writer.lock:
            self._connections.run_locked(is_write=True, work=checkpoint)

    def _start_checkpoint_thread(self) -> None:
        def checkpoint() -> None:
            # A failure loses nothing: the log keeps the pages, and the next commit asks again.
            with suppress(apsw.Error, OSError, JournalError):
                self._checkpoint()
            time.sleep(0.02)  # a reader may have prevented it; let writers through before trying again
            self._connections.checkpoint_lock.release()

        if self._connections.checkpoint_lock.acquire(blocking=False):
            threading.Thread(target=checkpoint, name="loopbook-checkpoint", daemon=True).start()

    def _connect(self) -> apsw.Connection:
        if self._is_on_disk:
            self._create_private_file()
        connection = apsw.Connection(self.location)
        try:
            self._check_format(connection)
            connection.execute(SETTINGS).fetchall()
            if connection.pragma("user_version") < schema.VERSION:
                _migrate(connection)
        except BaseException:
            connection.close()
            raise
        start_checkpoint_ref = weakref.WeakMethod(self._start_checkpoint_thread)

        def on_commit(_connection: apsw.Connection, _name: str, page_count: int) -> int:
            if page_count > CHECKPOINT_PAGES:
                start_checkpoint = start_checkpoint_ref()
                if start_checkpoint:
                    start_checkpoint()
            return apsw.SQLITE_OK

        connection.set_wal_hook(on_commit)  # replaces the automatic checkpoint, which syncs inside a commit
        return connection

    def _create_private_file(self) -> None:
        try:
            Path(self.location).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite gives its side files the same mode.
            with suppress(FileExistsError):
                os.close(os.open(self.location, os.O_CREAT | os.O_EXCL, 0o600))
            file_status = os.stat(self.location)
            self._inode = file_status.st_ino
            if file_status.st_size == 0 and os.path.isfile(self.location):
                os.chmod(self.location, 0o600)
        except OSError as error:
            raise create_journal_error(self.location, f"it cannot be created ({error.strerror})") from error

    def _check_format(self, connection: apsw.Connection) -> None:
        def read_header() -> tuple[int, ...]:
            """Return the application_id id, the format version and the number of schema objects."""
            query = "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
            return tuple(connection.execute(query).get)

        if read_header() == (0, 0, 0):
            # Nothing can be lost yet, so creating the file need not wait for the disk at each stage.
            connection.execute(
                f"PRAGMA synchronous=OFF; PRAGMA page_size={PAGE_BYTES}; PRAGMA auto_vacuum=INCREMENTAL;"
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; BEGIN IMMEDIATE"
            ).fetchall()
            if read_header() == (0, 0, 0):
                connection.execute(schema.TABLES.format(**TYPES))
                connection.execute(
                    f"PRAGMA application_id={JOURNAL_APPLICATION_ID}; PRAGMA user_version={schema.VERSION}"
                )
            connection.execute("COMMIT")
        application_id, version, _ = read_header()
        if application_id != JOURNAL_APPLICATION_ID:
            raise create_journal_error(self.location, "it is another program's database. Use another journal")
        if version > schema.VERSION:
            raise create_journal_error(self.location, schema.describe_newer_format(version))
        if self._is_on_disk and not connection.readonly("main") and connection.pragma("journal_mode") != "wal":
            connection.pragma("journal_mode", "wal")  # a copy made by VACUUM INTO has none


def _migrate(connection: apsw.Connection) -> None:
    """After an error the caller closes `connection`, which rolls the migration back."""
    from .. import migration

    sql = connection.execute
    if connection.readonly("main"):
        sql((schema.FORMAT_2_TABLES + schema.SQLITE_FORMAT_2_VIEWS).format(**TYPES | {"temporary": "TEMP"}))
        migration.backfill_pending_items(sql, should_index_calls=False)
        migration.backfill_call_results(sql)
        return
    sql("BEGIN IMMEDIATE")
    if connection.pragma("user_version") < schema.VERSION:  # another process may have been first
        sql((schema.FORMAT_2_TABLES + schema.FORMAT_2_COLUMNS).format(**TYPES) + _REFUSE_FORMAT_1_WRITERS)
        sql(f"DROP VIEW prompts; DROP VIEW calls; {schema.SQLITE_FORMAT_2_VIEWS.format(**TYPES)}")
        migration.backfill_pending_items(sql)
        migration.backfill_call_results(sql)
        migration.backfill_totals(sql)
        migration.backfill_fork_sources(sql)
        connection.pragma("user_version", schema.VERSION)
    sql("COMMIT")


def _generate_retry_delays() -> Iterator[float]:
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    delay = 0.0005
    while time.monotonic() < deadline:
        yield delay * random.uniform(0.5, 1.5)
        delay = min(2 * delay, 0.008)
