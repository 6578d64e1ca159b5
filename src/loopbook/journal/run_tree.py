"""What the owner of a run reads and writes in the journal besides its own events: its inbox and its descendants."""

from typing import NamedTuple

from ..core.events import CallFinished, Cancelled, Decided, Event, InboxEvent
from ..core.state import RunState
from ..errors import NotFound
from . import inbox, pending_index, repository
from .backends.base import Row, Sql
from .repository import RunRecord
from .run import load_state
from .store import Store


class ResumeTrigger(NamedTuple):
    """A reason to resume a waiting run."""

    run_id: str
    cause: int | str  # the size of its inbox, or the id of its expired item


class RunTreeRepository:
    def __init__(self, store: Store, record: RunRecord) -> None:
        self._db = store.db
        self._record = record

    async def load_inbox(self, start_index: int) -> list[InboxEvent]:
        return await self._db.aread(lambda sql: repository.load_inbox_events(sql, self._record.key, start_index))

    async def load_descendant_requests(self) -> list[list[Event]]:
        """Return the requests of each descendant, with their outcomes."""
        query = (
            "SELECT data FROM events WHERE run = ? AND kind IN ('requested', 'replied', 'request_failed') ORDER BY seq"
        )

        def read(sql: Sql) -> list[list[Event]]:
            descendants = repository.list_descendants(sql, self._db, self._record)
            return [repository.decode_events(sql(query, (descendant.key,))) for descendant in descendants]

        return await self._db.aread(read)

    async def load_descendants_if_a_write_failed(self) -> list[RunState]:
        """Return all descendants if any call in the tree failed and may have had an effect, or else none."""
        query = "SELECT data FROM events WHERE run = ? AND kind = 'call_finished'"

        def read(sql: Sql) -> list[RunState]:
            descendants = repository.list_descendants(sql, self._db, self._record)
            for record in [self._record, *descendants]:
                results = repository.decode_events(sql(query, (record.key,)))
                if any(isinstance(result, CallFinished) and result.may_have_effect for result in results):
                    return [load_state(sql, descendant) for descendant in descendants]
            return []

        return await self._db.aread(read)

    async def list_unread_descendant_inboxes(self) -> list[Row]:
        """Return the key and the inbox size of each waiting descendant that has unread inbox events."""
        query = "SELECT key, mail FROM runs WHERE root = ? AND status = 'waiting' AND mail > mail_read ORDER BY key"
        return await self._db.aread(lambda sql: list(sql(query, (self._record.key,))))

    async def list_idle_children(self, now: float) -> set[str]:
        """Return the ids of the children that a resume would leave waiting, because nothing below them can proceed."""
        query = (
            "SELECT key, parent, id, status = 'waiting' AND mail = mail_read AND NOT EXISTS"
            " (SELECT 1 FROM pending WHERE run = runs.key AND (kind = 'in_doubt' OR expires <= ?))"
            " FROM runs WHERE root = ? AND status <> 'done' ORDER BY key DESC"
        )
        rows = await self._db.aread(lambda sql: list(sql(query, (now, self._record.root or self._record.key))))
        active_parent_keys = set()
        idle_ids = set()
        for key, parent_key, run_id, is_idle in rows:  # each run precedes its parent
            if not is_idle or key in active_parent_keys:
                active_parent_keys.add(parent_key)
            elif parent_key == self._record.key:
                idle_ids.add(run_id)
        return idle_ids

    async def load_resume_triggers(self, now: float) -> set[ResumeTrigger]:
        """Return the unread inboxes and the expired items of the waiting sub-agents in this run's whole tree."""
        is_waiting = "r.root = ? AND r.status = 'waiting'"
        inbox_query = f"SELECT r.id, r.mail FROM runs r WHERE {is_waiting} AND r.mail > r.mail_read"
        expiry_query = (
            f"SELECT r.id, p.id FROM runs r JOIN pending p ON p.run = r.key WHERE {is_waiting} AND p.expires <= ?"
        )
        root_key = self._record.root or self._record.key

        def read(sql: Sql) -> set[ResumeTrigger]:
            rows = [*sql(inbox_query, (root_key,)), *sql(expiry_query, (root_key, now))]
            return {ResumeTrigger(*row) for row in rows}

        return await self._db.aread(read)

    async def expire_pending_item(self, pending_id: str) -> None:
        """Post the expiry as a decision, so that it and a person's decision cannot both take effect."""

        def post_expiry(sql: Sql) -> None:
            record = repository.require_run(sql, self._db, self._record.id, lock=True)
            if inbox.find_posted_event(sql, record, pending_id) is None:
                pending_index.remove_item(sql, pending_id)
                inbox.post_event(sql, record, Decided(pending_id, "expire", "loopbook"), pending_id)

        await self._db.awrite(post_expiry)

    async def cancel_child(self, child_run_id: str, event: Cancelled) -> bool:
        """Post `event` to a child and its descendants. Return False if the child was never created."""
        try:
            await self._db.awrite(lambda sql: inbox.post_cancellation(sql, self._db, child_run_id, event))
        except NotFound:
            return False
        return True
