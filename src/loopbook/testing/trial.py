"""One run of an agent under `crash_test`: it injects a fault, recovers, and observes what the tools do."""

import asyncio
import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from .._internal import threads
from ..agent import Agent
from ..core.events import Delta, Event, Replied, Requested
from ..core.messages import find_pairing_error
from ..core.programs import get_call_name
from ..core.prompts import Prompt
from ..core.view import RunView
from ..journal import Journal
from ..journal.fault_injection import Crash, FaultInjectingDatabase, SimulatedCrashError
from ..journal.run import Pending, Run
from ..models.model import Model
from ..models.transport import Response
from ..runtime.config import AgentConfig
from ..runtime.programs.channel import SLEEP_TOOL_NAME
from ..tools.context import ToolContext
from ..tools.definition import Arguments, Tool
from ..tools.outcome import build_error_outcome
from .faults import ConnectionLoss, Fault, Outage

RUN_ID = "crash-test"
MAX_RESUMES = 1_000
Decide = Callable[[Pending, Journal], object]


@dataclass(frozen=True)
class RequestKey:
    run_path: str
    reply_count: int
    is_summary: bool


RecordedResponses = dict[RequestKey, tuple[Response, bytes]]

_current_request: ContextVar[RequestKey] = ContextVar("current_request")


@dataclass
class Trial:
    agent: Agent[Any]
    responses: RecordedResponses
    is_recording: bool
    fault: Fault | None
    effects: Counter[str] = field(default_factory=Counter)
    event_labels: list[str] = field(default_factory=list)
    write_labels: list[str] = field(default_factory=list)
    request_labels: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    executions: dict[str, asyncio.Task[object]] = field(default_factory=dict)  # the latest for each `context.key`
    views: dict[str, RunView] = field(default_factory=dict)  # the latest for each run id
    has_outage: bool = False
    run: Run[Any] = field(init=False)

    async def execute(self, prompt: Prompt, deps: Any, decide: Decide) -> None:
        database = FaultInjectingDatabase(self.fault if isinstance(self.fault, Crash) else None)
        journal = database.create_journal()
        agent = copy(self.agent)
        agent.verbose = False
        agent.config = agent.config.map_tree(self._instrument_agent)
        agent.journal = journal
        for _ in range(MAX_RESUMES):
            try:
                self.run = await agent.arun(prompt, id=RUN_ID, deps=deps)
            except SimulatedCrashError:
                await asyncio.gather(*self.executions.values(), return_exceptions=True)
                database.restart()
                if ended_runs := journal.runs(status="stopped") or journal.runs(status="failed"):
                    self.run = ended_runs[0]  # Starting it again would be a retry, not a recovery.
                    return
                continue
            if self.has_outage:
                self.has_outage = False
                continue
            if self.run.status != "waiting" or not self.run.pending:
                return
            for pending in self.run.pending:
                if pending.kind == "in_doubt":
                    self._resolve_from_execution(pending, journal)
                elif _is_sleep(pending, journal):
                    journal.complete(pending.key, None)
                else:
                    decide(pending, journal)

    def _resolve_from_execution(self, pending: Pending, journal: Journal) -> None:
        run_view = journal.run(pending.run_id).view
        call_state = next(
            call_state
            for call_state in run_view.open_calls
            if call_state.pending and call_state.pending.id == pending.id
        )
        execution = self.executions.get(run_view.derive_key(call_state.step, call_state.position))
        if execution is None:
            journal.resolve(pending.id, retry=True)
        elif execution.done() and execution.exception() and get_call_name(run_view, call_state):
            journal.resolve(pending.id, error=build_error_outcome(execution.exception()).text)  # type: ignore[arg-type]
        elif execution.done():
            error = execution.exception()
            journal.resolve(pending.id, f"{type(error).__name__}: {error}" if error else execution.result())
        else:
            journal.resolve(pending.id, "Still running.")

    def _instrument_agent(self, config: AgentConfig) -> AgentConfig:
        tools = {name: self._instrument_tool(tool) for name, tool in config.own_tools.items()}
        models = [self._instrument_model(model) for model in config.models]
        program = config.program and config.program.map_tools(self._instrument_tool)
        return replace(config, own_tools=tools, models=models, program=program, watchers=(self._observe_event,))

    def _observe_event(self, run_view: RunView, event: Event | Delta) -> None:
        self.views[run_view.id] = run_view
        if not isinstance(event, Delta):
            self.event_labels.append(f"{event.kind} {getattr(event, 'tool', '')}".strip())
        if isinstance(event, Requested):
            reply_count = sum(isinstance(earlier, Replied) for earlier in run_view.events)
            _current_request.set(RequestKey(self._build_run_path(run_view), reply_count, event.summary))
            if problem := find_pairing_error(run_view.messages):
                self.problems.append(f"invalid request: {problem}")

    def _build_run_path(self, run_view: RunView) -> str:
        """Identify a run across trials. Its id does not, since a fault can reorder a program's concurrent calls."""
        if run_view.started.parent is None:
            return run_view.id
        parent = self.views[run_view.started.parent]
        call = next(call for call in parent.calls if call.child_run_id == run_view.id)
        return f"{self._build_run_path(parent)}/{get_call_name(parent, call) or call.handle}"

    def _instrument_tool(self, tool: Tool) -> Tool:
        if tool.agent:
            return tool

        async def call_tool(function: Callable[[], object]) -> object:
            value = function() if tool.is_async else await threads.run_in_thread(function)
            value = await value if inspect.isawaitable(value) else value
            return list(value) if isinstance(value, Iterator) else value

        async def observe_call(arguments: Arguments, context: ToolContext) -> object:
            write_number = 0
            if tool.declaration.effect != "read":
                self.write_labels.append(tool.name)
                write_number = len(self.write_labels)
            if self.fault == ConnectionLoss(write_number, "before"):
                raise ConnectionResetError("crash_test reset the connection before the effect.")
            if tool.declaration.effect == "write" and context.key in self.executions:
                self.problems.append(f"repeated effect: the write {tool.name} ran twice")
            task = asyncio.create_task(call_tool(tool.bind(arguments, context)))
            self.executions[context.key] = task
            # Shielded, so that the outcome is known even if the crash occurs during the call.
            result = await asyncio.shield(task)
            if self.fault == ConnectionLoss(write_number, "after"):
                raise ConnectionResetError("crash_test reset the connection after the effect.")
            return result

        return replace(tool, bind=lambda arguments, context: partial(observe_call, arguments, context), is_async=True)

    def _instrument_model(self, model: Model) -> Model:
        clone: Any = copy(model)

        async def post(body: memoryview, key: str | None, feed: Callable[[bytes], None]) -> Response:
            request = _current_request.get()
            if self.is_recording:
                received = bytearray()
                response = await type(model).post(clone, body, key, received.extend)
                self.responses[request] = (response, bytes(received))
            response, data = self._get_response(request)
            if data:
                feed(data)
            return response

        clone.post = post
        if not self.is_recording:
            clone.retries = 0  # Avoids the backoff delays during an outage.
        instrumented: Model = clone
        return instrumented

    def _get_response(self, request: RequestKey) -> tuple[Response, bytes]:
        # A failed summary changes the later requests, and those have no recorded responses.
        if not request.is_summary:
            self.request_labels.append(request.run_path)
            if self.fault == Outage(len(self.request_labels)):
                self.has_outage = True
            if self.has_outage:
                return Response(503, {}, b"crash_test simulated an outage"), b""
        missing = Response(400, {}, b"the run made more requests than it did without the fault")
        return self.responses.get(request, (missing, b""))

    @property
    def outcome(self) -> tuple[str, str | None]:
        return self.run.status, self.run.view.answer

    def collect_results(self) -> dict[str, str | None]:
        runs = [self.run]
        results = dict[str, str | None]()
        for run in runs:
            runs += run.children
            self.views[run.id] = run.view
            run_path = self._build_run_path(run.view)
            for call in run.view.calls:
                label = f"{call.call.tool} at {run_path} step {get_call_name(run.view, call) or call.handle}"
                results[label] = call.result.text if call.result else None
        return results

    def find_problems(self, baseline: Trial, expected_results: dict[str, str | None]) -> list[str]:
        problems = list(self.problems)
        problems += [f"repeated effect: {effect:.200}" for effect in self.effects - baseline.effects]
        problems += [f"lost effect: {effect:.200}" for effect in baseline.effects - self.effects]
        if self.outcome != baseline.outcome:
            problems.append(f"changed outcome: {self.outcome} ({self.run.reason}), not {baseline.outcome}")
        results = self.collect_results()
        for call, expected in expected_results.items():
            if results.get(call) != expected:
                problems.append(f"changed outcome: {call} gave {results.get(call)!r:.100}, not {expected!r:.100}")
        return problems


def _is_sleep(pending: Pending, journal: Journal) -> bool:
    """Whether `pending` is a workflow's `sleep`, and not a model's call of a tool with that name."""
    return pending.kind == "deferred" and pending.tool == SLEEP_TOOL_NAME and not journal.run(pending.run_id).view.steps
