"""Protects an open SQLite file from the loss of its locks and from its replacement.

SQLite uses POSIX locks, which a process loses when it closes any descriptor of the file: a `sqlite3` connection or a
backup does that. Open-file-description (OFD) locks survive it, so they back each lock that the journal depends on.
The offsets are those of SQLite's database and WAL-index formats.
"""

import errno
import os
import struct
import sys
import threading
import time
from contextlib import ExitStack, suppress
from functools import cache
from typing import NamedTuple

import apsw

try:
    import fcntl
except ImportError:  # Windows: locks belong to a handle, and an open file cannot be replaced
    HAS_FCNTL = False
else:
    HAS_FCNTL = True

IS_SUPPORTED = HAS_FCNTL and hasattr(fcntl, "F_OFD_SETLK")
FINGERPRINT_BYTES = 65_536


class ByteRange(NamedTuple):
    start: int
    length: int = 1


# In the database file.
SHARED_RANGE = ByteRange(0x4000_0002, 510)  # keeps a closing connection from deleting the WAL
WRITER_BYTE = ByteRange(0x4000_0200)  # unused by SQLite; serializes loopbook's writers
# In the -shm file.
BACKFILL_BYTE = ByteRange(123)  # a checkpoint needs it exclusively to modify the database file
IN_USE_BYTE = ByteRange(128)  # keeps an opening connection from truncating the -shm file
# In both files; unused by SQLite. Every guard holds it.
GUARD_BYTE = ByteRange(0x4000_0201)


@cache
def _pack_lock(lock_type: int, byte_range: ByteRange) -> bytes:
    if sys.platform == "darwin":
        return struct.pack("qqihh", *byte_range, 0, lock_type, os.SEEK_SET)
    return struct.pack("hhqqi4x", lock_type, os.SEEK_SET, *byte_range, 0)


def _set_lock(descriptor: int, lock_type: int, byte_range: ByteRange) -> None:
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _pack_lock(lock_type, byte_range))
    except (BlockingIOError, PermissionError) as error:
        raise apsw.BusyError from error


def _is_guarded(descriptor: int) -> bool:
    # With no conflicting lock, F_OFD_GETLK changes only the type, to F_UNLCK.
    result = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _pack_lock(fcntl.F_WRLCK, GUARD_BYTE))
    return result != _pack_lock(fcntl.F_UNLCK, GUARD_BYTE)


def sync_file(descriptor: int) -> None:
    """Flush a file to permanent storage. On macOS `fsync` leaves the data in the drive's cache."""
    if HAS_FCNTL and (full_sync := getattr(fcntl, "F_FULLFSYNC", None)):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # the file system has no full sync
                raise
    getattr(os, "fdatasync", os.fsync)(descriptor)


def remove_stale_wal(path: str) -> None:
    """Unlink a WAL that a process still uses for a file that was at `path`. SQLite would apply it to the new file."""
    with suppress(FileNotFoundError, PermissionError), open(f"{path}-shm", "rb") as shm:
        if not _is_guarded(shm.fileno()):
            return
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as database:
            if _is_guarded(database.fileno()):
                return
            _set_lock(database.fileno(), fcntl.F_WRLCK, WRITER_BYTE)  # one process at a time removes the files
            # A guard locks the database first and unlocks it last, so this order excludes one that starts or ends.
            is_stale = _is_guarded(shm.fileno()) and not _is_guarded(database.fileno()) and _is_guarded(shm.fileno())
            if is_stale and os.path.samestat(os.fstat(shm.fileno()), os.stat(shm.name)):
                with suppress(FileNotFoundError):
                    os.unlink(f"{path}-wal")
                os.unlink(shm.name)


class FileGuard:
    """The files of a database that a connection has opened in WAL mode. A lock conflict raises `apsw.BusyError`."""

    def __init__(self, path: str) -> None:
        self.is_overwritten = False
        # Whether a commit may precede the next `detect_replacement`. It must not change the checkpoint state, which
        # would mask an overwrite; the first commit to an empty or fully checkpointed WAL does.
        self.can_defer_check = False
        self._path = path
        self._mutex = threading.Lock()
        self._failure: str | None = None
        self._has_only_new_frames = False
        with ExitStack() as stack:
            self._database = stack.enter_context(open(path, "r+b", buffering=0)).fileno()
            self._shm = stack.enter_context(open(f"{path}-shm", "rb", buffering=0)).fileno()
            self._wal = stack.enter_context(open(f"{path}-wal", "rb", buffering=0)).fileno()
            for byte_range in (SHARED_RANGE, GUARD_BYTE):
                _set_lock(self._database, fcntl.F_RDLCK, byte_range)
            for byte_range in (IN_USE_BYTE, GUARD_BYTE):
                _set_lock(self._shm, fcntl.F_RDLCK, byte_range)
            self._identities = {"": os.fstat(self._database), "-wal": os.fstat(self._wal), "-shm": os.fstat(self._shm)}
            self._checkpoint_state = self._read_checkpoint_state()
            self._version = _get_version(self._identities[""])
            self._fingerprint = self._read_fingerprint()
            self._files = stack.pop_all()

    def acquire_lock(self, is_write: bool) -> None:
        """Lock for one transaction. While no checkpoint can backfill, no page of a reader's snapshot is overwritten."""
        if is_write:
            _set_lock(self._database, fcntl.F_WRLCK, WRITER_BYTE)
        else:
            _set_lock(self._shm, fcntl.F_RDLCK, BACKFILL_BYTE)

    def release_lock(self, is_write: bool) -> None:
        if is_write:
            _set_lock(self._database, fcntl.F_UNLCK, WRITER_BYTE)
        else:
            _set_lock(self._shm, fcntl.F_UNLCK, BACKFILL_BYTE)

    def release_all_locks(self) -> None:
        for descriptor in (self._shm, self._database):
            _set_lock(descriptor, fcntl.F_UNLCK, ByteRange(0, 0))

    def close(self) -> None:
        """Close without unlocking, because a forked child shares its parent's locks."""
        self._files.close()

    def detect_replacement(self) -> str | None:
        """Describe what happened to the files, if they are no longer those that were opened. The result is final."""
        with self._mutex:
            self._failure = self._failure or self._compare_files()
            self.can_defer_check = self._failure is None and self._has_only_new_frames
            return self._failure

    def detach_wal(self) -> None:
        """After a replacement, take this guard's WAL and -shm file away from the path, unless they are gone already."""
        with suppress(FileNotFoundError):
            if self._stat_own_file("-wal"):
                if self.is_overwritten:  # its commits could not be checkpointed, so they are kept
                    os.rename(f"{self._path}-wal", f"{self._path}-wal.orphaned-{time.time_ns()}")
                elif not self._stat_own_file(""):
                    os.unlink(f"{self._path}-wal")
        with suppress(FileNotFoundError):
            if self._stat_own_file("-shm"):
                os.unlink(f"{self._path}-shm")

    def _stat_own_file(self, suffix: str) -> os.stat_result | None:
        try:
            status = os.stat(self._path + suffix)
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError as error:
            raise apsw.CantOpenError(str(error)) from error
        return status if os.path.samestat(status, self._identities[suffix]) else None

    def _compare_files(self) -> str | None:
        status = self._stat_own_file("")
        if status is None:
            return "it was deleted or replaced while in use"
        if self._detect_overwrite(_get_version(status)):
            self.is_overwritten = True
            return "it was overwritten while in use"
        for suffix in ("-wal", "-shm"):
            if not self._stat_own_file(suffix):
                # A WAL that still has a name was set aside by another process, which detected an overwrite.
                self.is_overwritten = suffix == "-wal" and os.fstat(self._wal).st_nlink > 0
                return f"its {suffix} file was deleted or replaced while in use"
        return None

    def _detect_overwrite(self, version: tuple[int, int]) -> bool:
        """In WAL mode only a checkpoint modifies the database file, and it records that in the -shm file first."""
        state = self._read_checkpoint_state()
        if state == self._checkpoint_state and version == self._version:
            return False
        fingerprint = self._read_fingerprint()
        if fingerprint != self._fingerprint and state and self._checkpoint_state == self._read_checkpoint_state():
            return True
        self._checkpoint_state = state
        self._version = version
        self._fingerprint = fingerprint
        return False

    @property
    def needs_checkpoint(self) -> bool:
        """After WAL recovery the counters resemble a checkpoint in progress, which would mask an overwrite."""
        return self._checkpoint_state is None

    def _read_checkpoint_state(self) -> bytes | None:
        """The WAL's salt and backfill counters. None while a checkpoint is in progress."""
        header = os.pread(self._shm, 132, 0)
        frame_count = header[16:20]
        salt = header[32:40]
        backfilled = header[96:100]
        attempted = header[128:132]
        self._has_only_new_frames = any(frame_count) and not any(backfilled + attempted)
        return salt + backfilled if backfilled == attempted else None

    def _read_fingerprint(self) -> tuple[int, bytes]:
        return os.fstat(self._database).st_size, os.pread(self._database, FINGERPRINT_BYTES, 0)


def _get_version(status: os.stat_result) -> tuple[int, int]:
    return status.st_ctime_ns, status.st_size
