"""The connections to one SQLite file: their transactions, their shared file guard, and their state across a fork."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import apsw

from . import file_guard
from .base import Sql
from .file_guard import FileGuard


class FileReplacedError(apsw.Error):
    """The path no longer names the files that were opened."""


@contextmanager
def _convert_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise apsw.CantOpenError(str(error)) from error


def _execute_transaction[T](connection: apsw.Connection, begin: str, work: Callable[[Sql], T]) -> T:
    execute = connection.execute
    execute(begin)
    try:
        result = work(execute)
        execute("COMMIT")
    except BaseException:
        if connection.in_transaction:
            execute("ROLLBACK")
        raise
    return result


class _ConnectionHolder:
    """Opened when first used, by one thread at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.connection: apsw.Connection | None = None

    def close(self) -> None:
        with suppress(apsw.Error):
            if self.connection:
                self.connection.close()
        self.connection = None


class Connections:
    """A writer and a reader, so that a long search does not block a run. `path` is None for an in-memory database."""

    def __init__(self, path: str | None, connect: Callable[[], apsw.Connection]) -> None:
        self.writer = _ConnectionHolder()
        self.reader = _ConnectionHolder() if path else self.writer
        self.checkpoint_lock = threading.Lock()
        self._path = path
        self._connect = weakref.WeakMethod(connect)
        self._open_lock = threading.Lock()
        self._guard: FileGuard | None = None
        self._is_abandoned = False
        if path:
            with _fork_lock:
                _instances.add(self)

    def run_transaction[T](self, is_write: bool, work: Callable[[Sql], T]) -> T:
        begin = "BEGIN IMMEDIATE" if is_write else "BEGIN"
        return self.run_locked(is_write, lambda connection: _execute_transaction(connection, begin, work))

    def commit_with_deferred_check[T](self, work: Callable[[Sql], T]) -> T:
        """Run a write transaction, without `check_files` if a later check would detect the same replacements."""
        guard = self._guard
        if guard is None or not guard.can_defer_check:
            return self.run_transaction(is_write=True, work=work)
        try:
            return self.run_locked(
                is_write=True,
                work=lambda connection: _execute_transaction(connection, "BEGIN IMMEDIATE", work),
                should_check=False,
            )
        except Exception:
            self.check_files()  # a replacement may be the cause
            raise

    def run_locked[T](self, is_write: bool, work: Callable[[apsw.Connection], T], should_check: bool = True) -> T:
        """Call `work` with the writer or the reader. Raises `apsw.BusyError` instead of waiting for a lock."""
        holder = self.writer if is_write else self.reader
        if not holder.lock.acquire(blocking=False):
            raise apsw.BusyError
        try:
            if should_check or not holder.connection:
                self.check_files()
            connection = holder.connection or self._open_connection(holder)
            guard = self._guard
            if guard is None or connection.in_transaction:  # in a nested call, the outer transaction holds the lock
                return work(connection)
            guard.acquire_lock(is_write)
            try:
                return work(connection)
            finally:
                guard.release_lock(is_write)
        finally:
            holder.lock.release()

    def check_files(self) -> None:
        """Raise FileReplacedError after a replacement, having detached the WAL from the new file."""
        guard = self._guard
        if guard is None:
            return
        reason = guard.detect_replacement()
        if reason is None:
            return
        # If another thread has a connection, the files are abandoned by a later check, or on closing.
        with self._lock_both(timeout=1) as is_locked:
            if is_locked and not self._is_abandoned:
                self._abandon_files(guard)
        raise FileReplacedError(reason)

    @contextmanager
    def _lock_both(self, timeout: float) -> Iterator[bool]:
        with ExitStack() as stack:
            for holder in (self.reader, self.writer):
                if not holder.lock.acquire(timeout=timeout):
                    yield False
                    return
                stack.callback(holder.lock.release)
            yield True

    def _abandon_files(self, guard: FileGuard) -> None:
        connection = self.writer.connection or self.reader.connection
        if connection and not guard.is_overwritten:
            with suppress(apsw.Error):  # writes through the old descriptors, so that a renamed file keeps its commits
                connection.set_busy_timeout(1_000)
                connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_FULL)
        # The guard's locks keep these from making a final checkpoint, which would modify the new file.
        self.reader.close()
        self.writer.close()
        with suppress(OSError):
            guard.detach_wal()
        guard.release_all_locks()
        self._is_abandoned = True

    def _open_connection(self, holder: _ConnectionHolder) -> apsw.Connection:
        connect = self._connect()
        assert connect
        with self._open_lock:
            unguarded_path = self._path if file_guard.IS_SUPPORTED and not self._guard else None
            if unguarded_path:
                with _convert_os_errors():
                    file_guard.remove_stale_wal(unguarded_path)
            connection = connect()
            try:
                if unguarded_path and not connection.readonly("main"):
                    connection.pragma("schema_version")  # a read opens the WAL
                    with _convert_os_errors():
                        self._guard = FileGuard(unguarded_path)
                    if self._guard.needs_checkpoint:
                        with suppress(apsw.Error):
                            connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
            except BaseException:
                connection.close()
                raise
        holder.connection = connection
        return connection

    def close(self) -> None:
        """Close permanently. The last connection to the file checkpoints it and deletes the WAL."""
        with self._lock_both(timeout=5) as is_locked:
            if not is_locked:
                return
            if guard := self._guard:
                with suppress(apsw.Error):
                    self.check_files()
                    if self._path and not self.writer.connection:  # closed for a fork; the final checkpoint needs one
                        self.writer.connection = apsw.Connection(self._path, apsw.SQLITE_OPEN_READWRITE)
                        self.writer.connection.pragma("fullfsync", True)
                        self.writer.connection.pragma("schema_version")
                guard.release_all_locks()
            self.reader.close()
            self.writer.close()
            if guard:
                guard.close()
            self._guard = None

    def reset_in_child(self) -> None:
        self.checkpoint_lock = threading.Lock()
        self._is_abandoned = False
        if self._guard:
            self._guard.close()
            self._guard = None


# A connection carried across a fork believes that it holds locks which it does not, and can then
# lose commits. So all are closed first, and reopen when next used. The parent keeps its guards.
_instances: weakref.WeakSet[Connections] = weakref.WeakSet()
_fork_lock = threading.RLock()  # one fork at a time
_closed_for_fork: list[_ConnectionHolder] = []


def _acquire_all(holders: list[_ConnectionHolder]) -> None:
    """Never wait for one lock while holding another: that could deadlock, or block writers behind a long read."""
    while True:
        with ExitStack() as stack:
            for holder in holders:
                if not holder.lock.acquire(blocking=False):
                    break
                stack.callback(holder.lock.release)
            else:
                stack.pop_all()
                return
        with holder.lock:
            pass


def _before_fork() -> None:
    _fork_lock.acquire()
    holders = [holder for instance in _instances for holder in (instance.reader, instance.writer)]
    _acquire_all(holders)
    _closed_for_fork.extend(holders)
    for holder in holders:
        holder.close()


def _after_fork() -> None:
    while _closed_for_fork:
        _closed_for_fork.pop().lock.release()
    _fork_lock.release()


def _after_fork_in_child() -> None:
    for instance in _instances:
        instance.reset_in_child()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
