"""The exclusive right of one process to append to one run.

The fencing token is checked inside the transaction of each append. An owner that was frozen and replaced can
therefore store nothing, and so can start nothing.
"""

from ..errors import JournalError, LeaseLost, RunBusy
from . import leases
from .backends.base import Database, Sql, fetch_expected, fetch_first
from .repository import RunRecord


class RunLease:
    """Each method that takes `sql` runs inside the caller's transaction."""

    def __init__(self, db: Database, run_id: str) -> None:
        self.owner = leases.create_owner()
        self.fencing_token: int | None = None  # None while the lease is not held
        self._db = db
        self._run_id = run_id
        self._verify_query = (
            f"SELECT fence, mail, (SELECT max(seq) FROM events WHERE run = ?) FROM runs WHERE key = ? {db.for_update}"
        )

    @property
    def is_held(self) -> bool:
        return self.fencing_token is not None

    def acquire(self, sql: Sql, record: RunRecord, lease_seconds: float) -> None:
        """Take the lease on the locked `record`. Raises `RunBusy` if a live process holds it."""
        if record.owner and record.owner != self.owner and record.is_held:
            raise RunBusy(f"Run {self._run_id} is being worked on by {leases.describe_owner(record.owner)}.")
        self.assign(sql, record.fencing_token + 1, lease_seconds)

    def assign(self, sql: Sql, fencing_token: int, lease_seconds: float) -> None:
        """Take the lease on a run that this transaction has locked or created."""
        self.fencing_token = fencing_token
        sql(
            f"UPDATE runs SET owner = ?, fence = ?, lease_until = {self._db.now} + ? WHERE id = ?",
            (self.owner, fencing_token, lease_seconds, self._run_id),
        )

    def verify(self, sql: Sql, run_key: int, expected: tuple[int, int] | None) -> tuple[int, int]:
        """Raise unless the lease is still held. Return the number of inbox events, and the last stored seq.

        If those are as `expected`, the check costs no round trip, and the server still makes it in the transaction.
        """
        parameters = (run_key, run_key)
        if expected and self.is_held:
            row = fetch_expected(sql, self._verify_query, parameters, (self.fencing_token, *expected))
        else:
            row = fetch_first(sql(self._verify_query, parameters))
        if row is None or row[0] < (self.fencing_token or 0):  # a fencing token never decreases
            raise JournalError(
                f"Run {self._run_id} was deleted, or the journal was restored from a backup, while in use."
            )
        stored_token, inbox_count, last_seq = row
        if stored_token != self.fencing_token:
            raise LeaseLost(
                f"Lease lost for run {self._run_id!r}: "
                f"expected fencing token {self.fencing_token}, found {stored_token}."
            )
        return inbox_count, last_seq

    def release(self, sql: Sql) -> None:
        sql("UPDATE runs SET owner = NULL WHERE id = ? AND owner = ?", (self._run_id, self.owner))

    def close(self) -> None:
        """Stop counting as a live owner within this process."""
        leases.discard_owner(self.owner)
