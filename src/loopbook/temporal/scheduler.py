"""Runs at set times. The journal stores what each schedule submits, and Temporal triggers it."""

import asyncio
from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo, available_timezones

import msgspec
from msgspec.structs import replace
from temporalio import client as temporal
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from .._internal import portal
from ..agent import Agent, JournalLocation
from ..core.events import Started
from ..core.messages import escape_surrogates
from ..core.prompts import Prompt
from ..errors import NotFound, UsageError, check_argument_type
from ..journal.ids import validate_run_id
from ..journal.schedules import ScheduleRecord, ScheduleRepository
from ..runtime.service import LimitOverrides, build_resumed_event
from ..runtime.submission import check_prompt
from .connection import Connection, open_connection
from .submission import build_start_request, open_worker_journal
from .workflows import TASK_TIMEOUT, ScheduleWorkflow

if TYPE_CHECKING:
    from ..workflows import Workflow

MAX_ID_LENGTH = 180  # the id of each run is the schedule's id and a timestamp


class Schedule(msgspec.Struct, frozen=True):
    """A schedule that submits a run at set times.

    Attributes:
        id: The id of the schedule, and the prefix of the ids of its runs.
        agent: The name of the agent.
        prompt: The text of the prompt.
        cron: The cron expression.
        timezone: The IANA time zone in which `cron` is evaluated.
        next: The next time. It is None if there is none, or if the schedule is paused or missing in Temporal.
    """

    id: str
    agent: str
    prompt: str
    cron: str
    timezone: str
    next: datetime | None


def schedule(
    agent: Agent[Any] | Workflow[Any] | str,
    prompt: Prompt | Mapping[str, Any],
    *,
    cron: str,
    timezone: str = "UTC",
    id: str | None = None,
    deps: Any = None,
    limits: LimitOverrides = None,
    journal: JournalLocation = None,
    client: Client | None = None,
) -> Schedule:
    """Create or replace a schedule, which submits a run at each time that `cron` matches.

    Args:
        agent: The agent or workflow, or the name of one that workers have.
        prompt: The prompt of each run. For a `Workflow`, a dict of its arguments.
        cron: A cron expression in Temporal's syntax, such as "0 8 * * MON-FRI".
        timezone: The IANA time zone in which `cron` is evaluated.
        id: The id of the schedule. The default is derived from the other arguments.
        deps: A JSON value that tools receive as `ToolContext.deps`.
        limits: A `Limits` replaces the agent's limits. A dict changes only the limits that it names.
        journal: The journal. The default is the agent's, or the default journal if `agent` is a name.
        client: A Temporal client. The default is configured by Temporal's environment variables and profiles.

    Returns:
        The schedule, with its next time.

    Raises:
        UsageError: An argument is invalid. An existing schedule with this id is unchanged.
        InputRejected: The agent's `check_input` refused the prompt.
        LoopbookError: Temporal is unreachable or rejects the request.
    """
    worker_journal = open_worker_journal(journal, agent)
    request = build_start_request(agent, prompt, None, deps)

    async def save_schedule() -> Schedule:
        started = request.started
        assert started
        if isinstance(agent, str):
            await ScheduleRepository(worker_journal).require_no_input_check(agent)
        else:
            started = await check_prompt(agent.config, id or request.id, started)
        record = _build_record(started, cron, timezone, id, limits)
        record = replace(record, is_checked=not isinstance(agent, str) and agent.config.check_input is not None)
        async with open_connection(worker_journal, client) as connection:
            # Temporal is updated before the journal, since it validates the cron expression.
            if not await _create_if_missing(connection, record):
                update = temporal.ScheduleUpdate(_build_temporal_schedule(connection, record))
                await _get_handle(connection, record.id).update(lambda _: update)
            await ScheduleRepository(worker_journal).save(record)
            return await _describe_schedule(connection, record)

    return portal.run_sync(save_schedule)


def schedules(*, journal: JournalLocation = None, client: Client | None = None) -> list[Schedule]:
    """List the schedules of a journal.

    Args:
        journal: The journal, if it is not the default one.
        client: A Temporal client. The default is configured by Temporal's environment variables and profiles.

    Returns:
        The schedules, ordered by id.

    Raises:
        LoopbookError: Temporal is unreachable or rejects the request.
    """
    worker_journal = open_worker_journal(journal)

    async def list_schedules() -> list[Schedule]:
        async with open_connection(worker_journal, client) as connection:
            records = await ScheduleRepository(worker_journal).list_all()
            return await asyncio.gather(*(_describe_schedule(connection, record) for record in records))

    return portal.run_sync(list_schedules)


def unschedule(id: str, *, journal: JournalLocation = None, client: Client | None = None) -> None:
    """Delete a schedule. Runs that it has submitted are not affected.

    Args:
        id: The id of the schedule.
        journal: The journal, if it is not the default one.
        client: A Temporal client. The default is configured by Temporal's environment variables and profiles.

    Raises:
        NotFound: Neither the journal nor Temporal has the schedule.
        LoopbookError: Temporal is unreachable or rejects the request.
    """
    worker_journal = open_worker_journal(journal)
    schedule_id = validate_run_id(id)

    async def delete_schedule() -> None:
        async with open_connection(worker_journal, client) as connection:
            was_stored = await ScheduleRepository(worker_journal).delete(schedule_id)
            try:
                await _get_handle(connection, schedule_id).delete()
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                if not was_stored:
                    raise NotFound(f"There is no schedule {schedule_id!r}. `loopbook schedules` lists them.") from None

    portal.run_sync(delete_schedule)


async def restore_schedules(connection: Connection) -> None:
    """Create the journal's schedules that are missing in Temporal, as on a new or reset server."""
    for record in await ScheduleRepository(connection.journal).list_all():
        await _create_if_missing(connection, record)


def _build_record(
    started: Started, cron: str, timezone: str, schedule_id: str | None, limits: LimitOverrides
) -> ScheduleRecord:
    check_argument_type(cron, str, "cron", "a string, such as '0 8 * * MON-FRI'")
    if timezone not in available_timezones():
        raise UsageError(f"{timezone!r:.60} is not a time zone. Pass an IANA name, such as Europe/Berlin.")
    record = ScheduleRecord(
        id="",
        cron=" ".join(escape_surrogates(cron).split()),
        timezone=timezone,
        started=replace(started, at=0),
        limits=replace(build_resumed_event(limits), at=0),
    )
    if schedule_id is None:
        # Derived from the content, so that a repeated call does not create a second schedule.
        digest = sha256(msgspec.json.encode(record)).hexdigest()[:6]
        return replace(record, id=f"{started.agent:.100}-{digest}")
    schedule_id = validate_run_id(schedule_id)
    if len(schedule_id) > MAX_ID_LENGTH:
        raise UsageError(f"A schedule id has at most {MAX_ID_LENGTH} characters, not {len(schedule_id)}.")
    return replace(record, id=schedule_id)


def _get_handle(connection: Connection, schedule_id: str) -> temporal.ScheduleHandle:
    return connection.client.get_schedule_handle(connection.qualify_name("schedule", schedule_id))


def _build_temporal_schedule(connection: Connection, record: ScheduleRecord) -> temporal.Schedule:
    action = temporal.ScheduleActionStartWorkflow(
        ScheduleWorkflow.run,
        record.id,
        id=connection.qualify_name("firing", record.id),
        task_queue=connection.get_task_queue(record.started.agent),
        task_timeout=TASK_TIMEOUT,
    )
    spec = temporal.ScheduleSpec(cron_expressions=[record.cron], time_zone_name=record.timezone)
    # By default, a workflow for an agent that no worker has would block all later ones, even for another agent.
    policy = temporal.SchedulePolicy(overlap=temporal.ScheduleOverlapPolicy.TERMINATE_OTHER)
    return temporal.Schedule(action, spec, policy)


async def _create_if_missing(connection: Connection, record: ScheduleRecord) -> bool:
    """Create the schedule in Temporal. Return False if it exists there."""
    temporal_id = _get_handle(connection, record.id).id
    try:
        await connection.client.create_schedule(temporal_id, _build_temporal_schedule(connection, record))
    except temporal.ScheduleAlreadyRunningError:
        return False
    return True


async def _describe_schedule(connection: Connection, record: ScheduleRecord) -> Schedule:
    next_time = await _fetch_next_time(connection, record)
    return Schedule(record.id, record.started.agent, record.started.text, record.cron, record.timezone, next_time)


async def _fetch_next_time(connection: Connection, record: ScheduleRecord) -> datetime | None:
    try:
        description = await _get_handle(connection, record.id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    if description.schedule.state.paused or not description.info.next_action_times:
        return None
    return description.info.next_action_times[0].astimezone(ZoneInfo(record.timezone))
