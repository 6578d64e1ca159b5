"""The stored schedules. The journal has what each one submits, and a scheduler decides when."""

from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from ..core.events import Resumed, Started
from . import input_checks, queue, repository
from .backends.base import Sql, fetch_first

if TYPE_CHECKING:
    from . import Journal


class ScheduleRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """The JSON in `schedules.data`. Both events are templates, whose time is set when the schedule fires."""

    id: str
    cron: str
    timezone: str
    started: Started
    limits: Resumed
    is_checked: bool = False  # the prompt has passed the agent's `check_input`


class ScheduleRepository:
    """The schedules of one journal. Each change is durable when its method returns."""

    def __init__(self, journal: Journal) -> None:
        self._db = journal.db

    async def list_all(self) -> list[ScheduleRecord]:
        rows = await self._db.aread(lambda sql: list(sql("SELECT data FROM schedules ORDER BY id")))
        return [msgspec.json.decode(data, type=ScheduleRecord) for (data,) in rows]

    async def save(self, schedule: ScheduleRecord) -> None:
        """Insert `schedule`, or replace the one with the same id."""
        upsert = "INSERT INTO schedules (id, data) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET data = excluded.data"
        data = msgspec.json.encode(schedule).decode()
        await self._db.awrite(lambda sql: sql(upsert, (schedule.id, data)))
        await self._db.sync()

    async def delete(self, schedule_id: str) -> bool:
        """Delete a schedule, and return whether it existed."""
        statement = "DELETE FROM schedules WHERE id = ? RETURNING id"
        row = await self._db.awrite(lambda sql: fetch_first(sql(statement, (schedule_id,))))
        await self._db.sync()
        return row is not None

    async def require_no_input_check(self, agent_name: str) -> None:
        await self._db.aread(lambda sql: input_checks.require_no_input_check(sql, agent_name))

    async def find(self, schedule_id: str) -> ScheduleRecord | None:
        query = "SELECT data FROM schedules WHERE id = ?"
        row = await self._db.aread(lambda sql: fetch_first(sql(query, (schedule_id,))))
        return msgspec.json.decode(row[0], type=ScheduleRecord) if row else None

    async def submit_run(self, schedule: ScheduleRecord, run_id: str, timestamp: float) -> None:
        """Queue the run of `schedule` as `run_id`, unless that run exists."""
        resumed = replace(schedule.limits, at=timestamp)
        started = replace(schedule.started, at=timestamp)
        submission = queue.Submission(run_id, resumed, started, has_unchecked_input=not schedule.is_checked)

        def submit(sql: Sql) -> None:
            if not repository.find_run(sql, self._db, run_id):
                queue.enqueue(sql, self._db, submission)

        await self._db.awrite(submit)
        await self._db.sync()
