"""Sends the runs that are due in the journal's queue to Temporal workflows."""

import asyncio
from collections import defaultdict
from typing import Any

from temporalio.client import WorkflowHandle
from temporalio.service import RPCError

from ..errors import JournalError
from ..journal.queue import DueRun, RunQueue
from ..runtime.worker import logger
from .connection import Connection
from .workflows import DISPATCH_SIGNAL, TASK_TIMEOUT, DispatchGroupWorkflow

POLL_INTERVAL_SECONDS = 0.2
BATCH_SIZE = 32
GROUP_SIZE = 8  # run keys per workflow. A worker that has not cached it replays the history of the whole group.
RETRY_DELAY_SECONDS = 5.0  # applies if this worker dies before the workflow starts, or Temporal does not respond
REDISPATCH_DELAY_SECONDS = 300.0  # applies if Temporal loses the workflow, or someone terminates it


async def relay_due_runs(connection: Connection, agent_name: str, heartbeat_timeout: float) -> None:
    """Relay the due runs of `agent_name` until cancelled."""
    queue = RunQueue(connection.journal)
    while True:
        try:
            while await queue.find_agents_with_work([agent_name]):
                if not await _relay_batch(connection, queue, agent_name, heartbeat_timeout):
                    break
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        except (JournalError, RPCError) as error:
            logger.warning("Cannot relay queued runs to Temporal, retrying in %g s: %s", RETRY_DELAY_SECONDS, error)
            await asyncio.sleep(RETRY_DELAY_SECONDS)


async def _relay_batch(connection: Connection, queue: RunQueue, agent_name: str, heartbeat_timeout: float) -> bool:
    """Return whether the batch was full, so that more runs may be due."""
    due_runs = await queue.take_due(agent_name, BATCH_SIZE, RETRY_DELAY_SECONDS)
    if not due_runs:  # another worker has locked them
        return False
    groups: dict[str, list[DueRun]] = defaultdict(list)
    for due_run in due_runs:
        groups[_get_workflow_id(connection, agent_name, due_run)].append(due_run)
    handles = await asyncio.gather(
        *(_send_group(connection, agent_name, group, heartbeat_timeout) for group in groups.values())
    )
    await queue.postpone(due_runs, REDISPATCH_DELAY_SECONDS)
    if len(due_runs) < BATCH_SIZE:
        return False
    # Workflow tasks are served in order, so a backlog of new ones would delay those that replace a dead worker.
    async for event in handles[-1].fetch_history_events(wait_new_event=True):
        if event.HasField("workflow_task_completed_event_attributes"):
            break
    return True


def _get_workflow_id(connection: Connection, agent_name: str, due_run: DueRun) -> str:
    """It depends only on the dispatch, so a dispatch that is relayed again reaches the workflow that has it."""
    run_key, served_count = due_run.dispatch
    return connection.qualify_name("runs", f"{agent_name}/{run_key - run_key % GROUP_SIZE}.{served_count}")


async def _send_group(
    connection: Connection, agent_name: str, group: list[DueRun], heartbeat_timeout: float
) -> WorkflowHandle[Any, None]:
    run_ids = [due_run.run_id for due_run in group]
    run_keys = [due_run.dispatch.run_key for due_run in group]
    return await connection.client.start_workflow(
        DispatchGroupWorkflow.run,
        id=_get_workflow_id(connection, agent_name, group[0]),
        start_signal=DISPATCH_SIGNAL,
        start_signal_args=[run_ids, run_keys, group[0].dispatch.served_count, heartbeat_timeout],
        task_queue=connection.get_task_queue(agent_name),
        task_timeout=TASK_TIMEOUT,
    )
