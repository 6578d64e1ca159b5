"""`Worker`: executes the journal's queue inside the application's process, with no other service.

Taking a dispatch hides it from other workers for a short time, and a heartbeat extends that while it executes. The
dispatches of a dead worker therefore become due again by themselves.
"""

import asyncio
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Self

from .._internal import portal
from .._internal.wakeup import Wakeup
from ..core.sink import Watcher
from ..errors import JournalError, RunBusy, UsageError
from ..journal.queue import AttemptRecord, DueRun, RunQueue
from .base_worker import BaseWorker, WorkerAgent
from .worker import DispatchAttempt, logger

POLL_INTERVAL_SECONDS = 0.05
VISIBILITY_TIMEOUT_SECONDS = 3.0
HEARTBEAT_INTERVAL_SECONDS = 1.0
JOURNAL_RETRY_DELAY_SECONDS = 1.0
BATCH_SIZE = 100


class Worker(BaseWorker):
    """Executes the runs that are submitted for its agents, in this process.

    Use it with `async with` or `with`, which drain it on exit, or call `run`. Any number of processes can share a
    journal.

    Args:
        *agents: One or more agents, with distinct names and the same journal.
        concurrency: The maximum number of runs of each agent that are executed at once.
        drain: The seconds that running steps get to finish when the worker stops.
        watchers: Functions that receive the events of every run.

    Attributes:
        agents: The agents, by name.
        journal: The journal of the agents.
        concurrency: As the argument.
        drain: As the argument.
        watchers: As the argument.

    Raises:
        UsageError: An argument is invalid.
    """

    def __init__(
        self, *agents: WorkerAgent, concurrency: int = 20, drain: float = 25.0, watchers: Sequence[Watcher] = ()
    ) -> None:
        super().__init__(agents, concurrency, drain, watchers)
        self._queue = RunQueue(self.journal)
        self._tasks_by_agent: dict[str, dict[DueRun, asyncio.Task[None]]] = {name: {} for name in self.agents}
        self._has_local_submission = False
        self._executing_runs: set[DueRun] = set()
        self._heartbeat_lock = asyncio.Lock()
        self._is_started = False
        self._exit_stack = ExitStack()

    async def arun(self) -> None:
        """Execute runs until `stop`, then drain. Cancelling this coroutine interrupts the runs at once.

        Raises:
            JournalError: The journal is unusable at the start. Later errors are logged and retried.
            UsageError: The worker is already running.
        """
        await self._start()
        await self._serve()

    async def __aenter__(self) -> Self:
        await self._start()
        self._serving_task = asyncio.create_task(self._serve())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self._serving_task

    def __enter__(self) -> Self:
        portal.run_sync(self._start)
        self._outcome: Future[None] = self._exit_stack.enter_context(portal.start_coroutine(self._serve))
        return self

    def __exit__(self, *_: object) -> None:
        with self._exit_stack:
            self.stop()
            self._outcome.result()

    async def _start(self) -> None:
        if self._is_started:
            raise UsageError("This Worker is already running. To execute more runs at once, increase `concurrency`.")
        await self._queue.find_agents_with_work(list(self.agents))  # an unusable journal fails here
        await self._prepare_journal()
        self._is_started = True
        self._heartbeat_lock = asyncio.Lock()
        logger.info("Ready for runs of %s, from the journal %s", ", ".join(self.agents), self.journal.location)

    async def _serve(self) -> None:
        wakeup = Wakeup()
        submission_listeners = self.journal.store.submission_listeners

        def handle_submission() -> None:
            self._has_local_submission = True
            wakeup.set()

        submission_listeners.append(handle_submission)
        heartbeat_task = asyncio.create_task(self._send_heartbeats())
        try:
            await self._dispatch_until_stopped(wakeup)
            logger.info("Draining, for up to %g seconds", self.drain)
            if tasks := self._list_tasks():
                await asyncio.wait(tasks, timeout=max(0, self._drain_deadline - time.monotonic()))
        finally:
            submission_listeners.remove(handle_submission)
            tasks = [heartbeat_task, *self._list_tasks()]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)  # so that each run records its interruption
            self._drain_deadline = math.inf
            self._is_started = False

    def _list_tasks(self) -> list[asyncio.Task[None]]:
        return [task for tasks in self._tasks_by_agent.values() for task in tasks.values()]

    async def _dispatch_until_stopped(self, wakeup: Wakeup) -> None:
        while not self._is_draining():
            try:
                await self._start_due_runs(wakeup)
            except JournalError as error:
                logger.warning("Cannot read the queue, retrying in %g s: %s", JOURNAL_RETRY_DELAY_SECONDS, error)
                await asyncio.sleep(JOURNAL_RETRY_DELAY_SECONDS)
            await wakeup.wait(POLL_INTERVAL_SECONDS)

    async def _start_due_runs(self, wakeup: Wakeup) -> None:
        available_agents = [name for name, tasks in self._tasks_by_agent.items() if len(tasks) < self.concurrency]
        is_work_certain = self._has_local_submission and len(self.agents) == 1
        self._has_local_submission = False
        for name in available_agents if is_work_certain else await self._queue.find_agents_with_work(available_agents):
            tasks = self._tasks_by_agent[name]
            limit = min(self.concurrency - len(tasks), BATCH_SIZE)
            # A wake-up makes a dispatch due even while it executes.
            records = await self._queue.take_due_and_begin(name, limit, VISIBILITY_TIMEOUT_SECONDS, set(tasks))
            for due_run, record in records.items():
                tasks[due_run] = asyncio.create_task(self._execute_dispatch(self.agents[name], due_run, record, wakeup))
            if len(records) == limit:  # more may be due
                wakeup.set()

    async def _execute_dispatch(
        self, agent: WorkerAgent, due_run: DueRun, record: AttemptRecord | None, wakeup: Wakeup
    ) -> None:
        attempt = DispatchAttempt(
            self._queue, agent.execute, due_run.run_id, due_run.dispatch, self.watchers, self._is_draining
        )
        try:
            if record:
                self._executing_runs.add(due_run)
                await attempt.execute_begun(record)
            # If the run has an owner, the dispatch is due again after the visibility timeout.
            elif not await self._queue.has_live_lease(due_run.dispatch.run_key):
                self._executing_runs.add(due_run)
                await attempt.execute_unleased()
        except RunBusy:
            logger.debug("Run %s was claimed by another process", due_run.run_id)
        except asyncio.CancelledError:
            await self._release_dispatch(due_run, 0)
            raise
        except (Exception, SystemExit) as error:
            attempt.log_failure(error)
            await self._release_dispatch(due_run, attempt.compute_retry_delay(error))
        finally:
            self._executing_runs.discard(due_run)
            del self._tasks_by_agent[agent.name][due_run]
            wakeup.set()

    async def _release_dispatch(self, due_run: DueRun, delay: float) -> None:
        self._executing_runs.discard(due_run)
        async with self._heartbeat_lock:  # a heartbeat in progress would overwrite `delay`
            with suppress(JournalError):  # the visibility timeout then applies
                await self._queue.postpone([due_run], delay)

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
            async with self._heartbeat_lock:
                with suppress(JournalError):  # the leases still keep other workers from executing the runs
                    await self._queue.postpone(list(self._executing_runs), VISIBILITY_TIMEOUT_SECONDS)
