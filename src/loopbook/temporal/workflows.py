"""The Temporal workflows. Histories are replayed against this code, so a change in behavior needs `patched`."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import Priority, RetryPolicy, SearchAttributeKey
from temporalio.exceptions import ActivityError

EXECUTE_ACTIVITY = "loopbook.work"
SUBMIT_ACTIVITY = "loopbook.fire"
DISPATCH_SIGNAL = "dispatch"
TASK_TIMEOUT = timedelta(seconds=3)  # without a response, after which a workflow task goes to another worker

# A lower number is served first.
RETRY_PRIORITY = 1
WOKEN_RUN_PRIORITY = 2
NEW_RUN_PRIORITY = 3


async def _execute_dispatch(run_id: str, run_key: int, served_count: int, heartbeat_timeout: timedelta) -> None:
    """Have a worker execute a run until it ends or waits."""

    async def execute_run(priority: int, retry_policy: RetryPolicy) -> None:
        await workflow.execute_activity(
            EXECUTE_ACTIVITY,
            args=[run_id, run_key, served_count],
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=heartbeat_timeout,
            retry_policy=retry_policy,
            priority=Priority(priority),
        )

    # Retries are a second activity, because a plain retry would keep its priority and join the end of the backlog.
    try:
        await execute_run(WOKEN_RUN_PRIORITY if served_count else NEW_RUN_PRIORITY, RetryPolicy(maximum_attempts=1))
    except ActivityError:
        await execute_run(RETRY_PRIORITY, RetryPolicy(timedelta(seconds=0.1), backoff_coefficient=1))


@workflow.defn(name="loopbook.dispatches", sandboxed=False)
class DispatchGroupWorkflow:
    """Runs one activity for each dispatch that it is sent, and ends when all have completed.

    A workflow costs Temporal several times as much as an activity, so runs with adjacent keys share one.
    """

    def __init__(self) -> None:
        self._tasks_by_run_key: dict[int, asyncio.Task[None]] = {}

    @workflow.signal(name=DISPATCH_SIGNAL)
    def add_dispatches(
        self, run_ids: list[str], run_keys: list[int], served_count: int, timeout_seconds: float
    ) -> None:
        """A dispatch that is still in progress is ignored."""
        for run_id, run_key in zip(run_ids, run_keys, strict=True):
            task = self._tasks_by_run_key.get(run_key)
            if task is None or task.done():
                dispatch = _execute_dispatch(run_id, run_key, served_count, timedelta(seconds=timeout_seconds))
                self._tasks_by_run_key[run_key] = asyncio.create_task(dispatch)

    @workflow.run
    async def run(self) -> None:
        tasks = self._tasks_by_run_key.values()
        await workflow.wait_condition(lambda: bool(tasks) and all(task.done() for task in tasks))


@workflow.defn(name="loopbook.firing", sandboxed=False)
class ScheduleWorkflow:
    """Submits the run of a schedule. The run id contains the scheduled time, so a retry creates no second run."""

    @workflow.run
    async def run(self, schedule_id: str) -> None:
        attribute = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")
        scheduled_at = workflow.info().typed_search_attributes[attribute]
        # A local activity does not wait for a free activity slot.
        await workflow.execute_local_activity(
            SUBMIT_ACTIVITY,
            args=[schedule_id, f"{schedule_id}-{scheduled_at:%Y%m%dT%H%M%SZ}"],
            start_to_close_timeout=timedelta(minutes=1),
        )
