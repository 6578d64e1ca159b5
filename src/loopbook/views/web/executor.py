"""Executes runs inside the server, with the agent of `loopbook ui AGENT`. Their text can then be streamed."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from msgspec.structs import replace as replace_fields

from ...agent import Agent
from ...core.events import Delta, Event, Launch
from ...core.sink import Watcher
from ...core.view import RunView
from ...errors import LoopbookError, RunBusy
from ...journal.lookup import RunLookup
from ...journal.run import Run
from ...runtime.detached import Claimed, Failed, ResumeReport
from ...runtime.request import RunRequest
from ...runtime.resume_options import ResumeOptions
from ...runtime.subagent_lookup import SubagentNotFound, select_agent

logger = logging.getLogger("loopbook.ui")


@dataclass(frozen=True)
class LaunchedAgent:
    """An agent, and the launch with which the command line can build it again."""

    agent: Agent[Any]
    launch: Launch
    watchers: Sequence[Watcher] = ()

    def replace_model(self, model: str) -> LaunchedAgent:
        return replace(self, agent=self.agent.using(model), launch=replace_fields(self.launch, model=(model,)))


class ServerExecutor:
    """A `LocalExecutor`. Its synchronous methods block, so the server calls them in a thread."""

    _loop: asyncio.AbstractEventLoop

    def __init__(self, default: LaunchedAgent) -> None:
        self.default = default
        self._lookup = RunLookup(default.agent.journal)
        self._agents_by_run_id: dict[str, LaunchedAgent] = {}  # a fork may have another model
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        self._loop = asyncio.get_running_loop()

    async def close(self) -> None:
        """Interrupt the runs, which can then be resumed. A running write gets its grace period."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def can_execute(self, run: Run[Any]) -> bool:
        """Many agents have the default name, so the launch must match too, and so must the model's server."""
        if run.id in self._agents_by_run_id:
            return True
        origin = self._lookup.find_origin(run)
        if origin.launch not in (None, self.default.launch):
            return False
        try:
            agent = select_agent(self.default.agent, run.agent, origin.tool_path)
        except SubagentNotFound:
            return False
        if run.agent != agent.name:
            return False
        recorded_endpoints = run.view.configured.endpoints if run.view.configured else ()
        return all(
            (recorded.model, recorded.url) == (model.name, model.endpoint.url)
            for recorded, model in zip(recorded_endpoints, agent.config.models, strict=False)
        )

    def start_run(self, prompt: str) -> tuple[str, ResumeReport]:
        """Return the id of the new run, and whether it has started."""
        request = RunRequest.start(self.default.agent.name, prompt, None, None, self.default.launch)
        return request.id, self._execute_until_claimed(self.default, request)

    def resume_run(self, run: Run[Any], options: ResumeOptions) -> ResumeReport:
        launched = self._agents_by_run_id.get(run.id)
        if launched is None:
            agent = select_agent(self.default.agent, run.agent, self._lookup.find_origin(run).tool_path)
            launched = replace(self.default, agent=agent)
        if options.model:
            launched = launched.replace_model(options.model)
        config = launched.agent.config
        limits = replace_fields(run.view.resolve_limits(config.limits), **options.limits) if options.limits else None
        config.validate(limits)  # before the fork is created
        request = options.prepare_request(launched.agent.journal, run.id)
        return self._execute_until_claimed(launched, replace(request, limits=limits))

    def _execute_until_claimed(self, launched: LaunchedAgent, request: RunRequest) -> ResumeReport:
        report: Future[ResumeReport] = Future()

        def create_task() -> None:
            task = asyncio.create_task(self._execute_request(launched, request, report))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        self._loop.call_soon_threadsafe(create_task)
        return report.result()

    async def _execute_request(
        self, launched: LaunchedAgent, request: RunRequest, report: Future[ResumeReport]
    ) -> None:
        def send_report(outcome: ResumeReport) -> None:
            if not report.done():
                report.set_result(outcome)

        def report_claim(_view: RunView, event: Event | Delta) -> None:
            if request.sent is None or event.kind == "sent":
                self._agents_by_run_id[request.id] = launched
                send_report(Claimed())

        watchers = (*launched.watchers, report_claim)
        try:
            await launched.agent.execute(replace(request, launch=launched.launch, watchers=watchers))
            send_report(Claimed())  # there is no event if another process has finished the run
        except RunBusy as error:
            send_report(Failed(str(error)) if request.sent else Claimed())
        except Exception as error:
            is_expected = isinstance(error, LoopbookError)
            if report.done() or not is_expected:
                logger.exception("Run %r raised an exception.", request.id)
            send_report(Failed(str(error) if is_expected else f"The agent raised {error!r}."))
        finally:
            send_report(Failed("The server is shutting down."))
