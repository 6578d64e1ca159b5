"""A Temporal worker that executes the queued runs of some agents."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import temporalio.worker
from msgspec.structs import replace
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from .._internal.clock import get_clock
from ..agent import Agent
from ..core.sink import Watcher
from ..errors import InputRejected, LoopbookError, RequeueRun, UsageError
from ..journal.queue import Dispatch, RunQueue
from ..journal.schedules import ScheduleRepository
from ..runtime.base_worker import BaseWorker, WorkerAgent
from ..runtime.submission import check_prompt
from ..runtime.worker import DispatchAttempt, logger
from .connection import Connection, open_connection
from .relay import relay_due_runs
from .scheduler import restore_schedules
from .submission import open_worker_journal
from .workflows import (
    EXECUTE_ACTIVITY,
    SUBMIT_ACTIVITY,
    DispatchGroupWorkflow,
    ScheduleWorkflow,
)

MIN_HEARTBEAT_INTERVAL_SECONDS = 1
MAX_HEARTBEAT_INTERVAL_SECONDS = 3_600
HEARTBEATS_PER_TIMEOUT = 3
DRAIN_POLL_INTERVAL_SECONDS = 0.5
STOP_POLL_INTERVAL_SECONDS = 0.1
STICKY_TASK_TIMEOUT = timedelta(seconds=1)


class Worker(BaseWorker):
    """Executes the runs that are submitted for its agents.

    Args:
        *agents: One or more agents, with distinct names and the same journal.
        concurrency: The maximum number of runs of each agent that are executed at once.
        drain: The seconds that running steps get to finish after `stop`.
        heartbeat_interval: The seconds between the heartbeats of an active run. Temporal gives the run to another
            worker after three times that without one.
        client: A Temporal client. The default is configured by Temporal's environment variables and profiles.
        watchers: Functions that receive the events of every run.

    Attributes:
        agents: The agents, by name.
        journal: The journal of the agents.
        concurrency: As the argument.
        drain: As the argument.
        heartbeat_interval: As the argument.
        client: As the argument.
        watchers: As the argument.

    Raises:
        UsageError: An argument is invalid, or the journal is in memory.
    """

    def __init__(
        self,
        *agents: Agent[Any],
        concurrency: int = 20,
        drain: float = 25.0,
        heartbeat_interval: float = 1.0,
        client: Client | None = None,
        watchers: Sequence[Watcher] = (),
    ) -> None:
        super().__init__(agents, concurrency, drain, watchers)
        open_worker_journal(self.journal)  # refuses a journal in memory
        is_number = isinstance(heartbeat_interval, int | float)
        if not (is_number and MIN_HEARTBEAT_INTERVAL_SECONDS <= heartbeat_interval <= MAX_HEARTBEAT_INTERVAL_SECONDS):
            raise UsageError(
                f"heartbeat_interval must be from {MIN_HEARTBEAT_INTERVAL_SECONDS} to "
                f"{MAX_HEARTBEAT_INTERVAL_SECONDS:,} seconds, not {heartbeat_interval!r}."
            )
        self.heartbeat_interval = heartbeat_interval
        self.client = client
        self._attempt_tasks: set[asyncio.Task[None]] = set()

    async def arun(self) -> None:
        """Execute runs until `stop`, then drain. Cancelling this coroutine interrupts the runs at once.

        Raises:
            LoopbookError: Temporal is unreachable at the start, or rejects the worker.
        """
        await self._prepare_journal()
        async with open_connection(self.journal, self.client) as connection:
            await restore_schedules(connection)
            pollers = [self._create_poller(connection, agent) for agent in self.agents.values()]
            tasks = [asyncio.create_task(poller.run()) for poller in pollers]
            timeout = HEARTBEATS_PER_TIMEOUT * self.heartbeat_interval
            tasks += [asyncio.create_task(relay_due_runs(connection, name, timeout)) for name in self.agents]
            logger.info("Ready for runs of %s, from the journal %s", ", ".join(self.agents), self.journal.location)
            try:
                await self._wait_for_stop(tasks)
                self.stop()
                logger.info("Draining, for up to %g seconds", self.drain)
                await asyncio.gather(*(poller.shutdown() for poller in pollers))
            finally:
                self._drain_deadline = 0
                for task in tasks:
                    task.cancel()
                await asyncio.wait([*tasks, *self._attempt_tasks])  # so that each run records its interruption
            for task in tasks:
                if not task.cancelled() and (error := task.exception()):
                    raise LoopbookError(f"The worker failed: {error}") from error

    async def _wait_for_stop(self, tasks: list[asyncio.Task[None]]) -> None:
        """Return when `stop` has been called, or one of `tasks` has ended."""
        while True:
            finished_tasks, _ = await asyncio.wait(tasks, timeout=STOP_POLL_INTERVAL_SECONDS)
            if finished_tasks or self._is_draining():
                return

    def _create_poller(self, connection: Connection, agent: WorkerAgent) -> temporalio.worker.Worker:
        @activity.defn(name=EXECUTE_ACTIVITY)
        async def execute_run(run_id: str, run_key: int, served_count: int) -> None:
            attempt = DispatchAttempt(
                RunQueue(self.journal),
                agent.execute,
                run_id,
                Dispatch(run_key, served_count),
                watchers=self.watchers,
                is_draining=self._is_draining,
                is_superseded=activity.is_cancelled,
            )
            await self._execute_with_heartbeats(attempt)

        @activity.defn(name=SUBMIT_ACTIVITY)
        async def submit_scheduled_run(schedule_id: str, run_id: str) -> None:
            await self._submit_scheduled_run(schedule_id, run_id)

        return temporalio.worker.Worker(
            connection.client,
            task_queue=connection.get_task_queue(agent.name),
            workflows=[DispatchGroupWorkflow, ScheduleWorkflow],
            activities=[execute_run, submit_scheduled_run],
            max_concurrent_activities=self.concurrency,
            graceful_shutdown_timeout=timedelta(seconds=self.drain),
            max_heartbeat_throttle_interval=timedelta(seconds=self.heartbeat_interval),
            # Tasks that are sticky to a worker, or sent to its open polls, are delayed when it dies or freezes.
            sticky_queue_schedule_to_start_timeout=STICKY_TASK_TIMEOUT,
            max_concurrent_workflow_task_polls=2,  # one for sticky tasks, which need no replay of the history
            max_concurrent_activity_task_polls=1,
        )

    async def _submit_scheduled_run(self, schedule_id: str, run_id: str) -> None:
        """A prompt that was stored without the agent's code is checked first. If it is rejected, no run is created."""
        repository = ScheduleRepository(self.journal)
        schedule = await repository.find(schedule_id)
        if schedule is None:
            return
        agent = self.agents.get(schedule.started.agent)  # the schedule may since have been replaced
        try:
            if agent and not schedule.is_checked:
                started = await check_prompt(agent.config, run_id, schedule.started)
                schedule = replace(schedule, started=started, is_checked=True)
            await repository.submit_run(schedule, run_id, get_clock().time())
        except Exception as error:
            logger.error("Schedule %s did not submit run %s: %s: %s", schedule_id, run_id, type(error).__name__, error)
            if not isinstance(error, InputRejected | UsageError):
                raise ApplicationError(type(error).__name__) from None  # the message may quote the prompt

    async def _execute_with_heartbeats(self, attempt: DispatchAttempt) -> None:
        task = asyncio.create_task(attempt.execute())
        self._attempt_tasks.add(task)
        task.add_done_callback(self._attempt_tasks.discard)
        timeout = activity.info().heartbeat_timeout  # set by the worker that relayed the run, whose interval may differ
        assert timeout
        interval = min(self.heartbeat_interval, timeout.total_seconds() / HEARTBEATS_PER_TIMEOUT)
        next_heartbeat_at = time.monotonic() + interval
        while not task.done():
            if time.monotonic() >= self._drain_deadline and not task.cancelling():
                task.cancel()
            # Temporal also cancels the activity of a worker that is only slow. Stopping would leave a write in doubt.
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task], timeout=DRAIN_POLL_INTERVAL_SECONDS)
                if not task.done() and time.monotonic() >= next_heartbeat_at:
                    activity.heartbeat()
                    next_heartbeat_at = time.monotonic() + interval
        error = RequeueRun() if task.cancelled() else task.exception()
        if error is None:
            return
        attempt.log_failure(error)
        # Only the type of the error goes to Temporal, since its message may quote the conversation.
        raise ApplicationError(
            type(error).__name__,
            next_retry_delay=timedelta(seconds=attempt.compute_retry_delay(error)),
            category=ApplicationErrorCategory.BENIGN,
        )
