"""Leases: which process owns a run, whether that process is alive, and the renewal of this process's leases.

An owner is the text "MACHINE PID NONCE". Leases use the system's clocks, because other processes judge them.
"""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import batched
from pathlib import Path

from ..errors import JournalError
from .backends.base import Database, Sql, build_skip_locked_clause, fetch_later

LEASE_SECONDS = 30.0
POLL_SECONDS = 0.1
RENEWAL_BATCH_SIZE = 500

_active_owners: set[str] = set()


@cache
def _get_machine_id() -> str:
    """Identify the scope in which process ids are comparable: one boot of one host, and one container."""
    host_name = socket.gethostname()
    with suppress(OSError):
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text("ascii")[:8]
        return f"{host_name}/{boot_id}/{os.stat('/proc/self/ns/pid').st_ino}"
    return host_name


def create_owner() -> str:
    owner = f"{_get_machine_id()} {os.getpid()} {os.urandom(6).hex()}"
    _active_owners.add(owner)
    return owner


def discard_owner(owner: str) -> None:
    _active_owners.discard(owner)


def is_alive(owner: str | None, lease_is_current: bool) -> bool:
    if owner is None:
        return False
    machine, pid, _ = owner.rsplit(" ", 2)
    if machine != _get_machine_id():
        return lease_is_current
    if int(pid) == os.getpid():
        return owner in _active_owners
    return lease_is_current and _is_process_running(int(pid))


def _is_process_running(pid: int) -> bool:
    import psutil

    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.AccessDenied:
        return True
    except psutil.NoSuchProcess:
        return False


def describe_owner(owner: str) -> str:
    machine, pid, _ = owner.rsplit(" ", 2)
    return f"process {pid} on {machine.partition('/')[0]}"


class LeaseRenewer:
    """Renews leases and polls their runs' inboxes from a thread, so that a blocked event loop does not lose them."""

    def __init__(self, db: Database) -> None:
        self.lease_seconds = LEASE_SECONDS
        self._db = db
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        self._callbacks: dict[str, Callable[[int], None]] = {}  # by owner
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def add_owner(self, owner: str, on_inbox_change: Callable[[int], None]) -> None:
        """While the run has unread inbox events, the thread calls `on_inbox_change` with the size of the inbox."""
        with self._lock:
            self._callbacks[owner] = on_inbox_change
            if self._thread is None:
                self._thread = threading.Thread(target=self._run_thread, name="loopbook-leases", daemon=True)
                self._thread.start()

    def remove_owner(self, owner: str) -> None:
        del self._callbacks[owner]

    def renew_leases(self, sql: Sql) -> None:
        owners = list(self._callbacks)
        self._db.lock_runs(sql, "owner", owners)
        # A run that was claimed after `lock_runs` has a new lease, and waiting for its lock could deadlock.
        lock_clause = build_skip_locked_clause(self._db)
        for batch in batched(owners, RENEWAL_BATCH_SIZE, strict=False):
            placeholders = ", ".join("?" for _ in batch)
            owned_keys = f"SELECT key FROM runs WHERE owner IN ({placeholders}) {lock_clause}"
            update = f"UPDATE runs SET lease_until = {self._db.now} + ? WHERE key IN ({owned_keys})"
            sql(update, (self.lease_seconds, *batch))

    def _run_thread(self) -> None:
        renewed_at = time.time()
        while True:
            time.sleep(POLL_SECONDS)
            with self._lock:
                if not self._callbacks:
                    self._thread = None
                    return
            with suppress(JournalError):  # the runs get the same error at their next append
                if abs(time.time() - renewed_at) > self.lease_seconds / 3:
                    self._db.write(self.renew_leases, durable=False)
                    renewed_at = time.time()
                self._poll_inboxes()

    def _poll_inboxes(self) -> None:
        query = "SELECT owner, mail FROM runs WHERE owner IS NOT NULL AND mail > mail_read"
        for owner, inbox_count in self._db.read(lambda sql: fetch_later(sql, query)):
            if on_inbox_change := self._callbacks.get(owner):
                on_inbox_change(inbox_count)
