"""Everything around the loop: claim the run, assemble its parts, and record how it was left."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from .._internal.clock import get_clock
from .._internal.shutdown import WRITE_GRACE_SECONDS
from .._internal.threads import run_in_thread
from ..core.budget import Budget, BudgetRefusal
from ..core.events import CallPaused, CallStarted, Cancelled, CheckedInput, Ended, Nudged, Resumed
from ..core.planner import PlannerInput, plan_next_action
from ..core.state import CANCELLED, RunState
from ..core.tool_calls import ToolCallState
from ..core.usage import Spending, count_spending
from ..core.view import RunView
from ..errors import InputRejected, LoopbookError, NotFound, RequeueRun, RunBusy, ToolError, UsageError, WatcherError
from ..journal.repository import RunRecord
from ..journal.run import Pending, Run
from ..journal.state_cache import state_cache
from ..journal.store import Store
from ..models.caller import ModelCaller
from ..models.encoding import RequestEncoder
from ..tools.context import RunContext, build_run_context, copy_deps
from ..tools.definition import Arguments, Tool
from ..tools.executor import ToolExecutor
from ..tools.outcome import Outcome, build_error_outcome
from ..tools.run_tree import RunTreeContext
from ..tools.toolset import SingleTool, ToolLookup
from . import subagents
from .admission import wait_for_admission
from .callbacks import PendingNotifier, RunCallbacks
from .config import AgentConfig
from .execution_cache import ExecutionCache, RunTreeSummary, take_execution_cache
from .inputs import InputChecker
from .loop import run_loop
from .request import RunRequest, StreamConsumer
from .resources import ResourceScope
from .session import RunSession
from .tool_lists import ToolListChanged, ToolListTracker
from .watchers import WatcherDispatcher

if TYPE_CHECKING:
    from .programs.channel import Program

MAX_SUBAGENT_DEPTH = 5
STREAM_CLOSE_SECONDS = 0.05
WRAP_UP_PROMPT = (
    "The budget is spent, so call no more tools. Give your best answer from what you have, and say what is missing."
)


class _Execution(NamedTuple):
    task: asyncio.Task[Any]
    consumer: StreamConsumer | None


_executions: dict[tuple[asyncio.AbstractEventLoop, Store, str], _Execution] = {}


async def execute_run(config: AgentConfig, store: Store, request: RunRequest) -> Run[Any]:
    """Run the top-level run of `request` until it ends or waits."""
    await wait_for_admission(store.has_commit_backlog)
    config.validate(request.limits)
    key = (asyncio.get_running_loop(), store, request.id)
    if earlier := _executions.get(key):
        await _wait_if_interrupted(earlier)
    task = asyncio.current_task()
    assert task
    execution = _Execution(task, request.consumer)
    _executions.setdefault(key, execution)
    try:
        return await _execute_until_idle(config, store, request)
    except WatcherError as error:
        if isinstance(error.__cause__, SystemExit):  # deferred until the step was recorded
            raise error.__cause__ from None
        raise
    finally:
        if _executions.get(key) is execution:
            del _executions[key]


async def _wait_if_interrupted(earlier: _Execution) -> None:
    """A run that its caller has just cancelled, or whose stream it has just left, is not busy."""
    if earlier.consumer and not earlier.consumer.has_left:
        # If the caller left a generator that wraps the stream, the event loop has yet to close that one.
        await asyncio.wait([earlier.task], timeout=STREAM_CLOSE_SECONDS)
    if earlier.task.cancelling() or (earlier.consumer and earlier.consumer.has_left):
        await asyncio.wait([earlier.task], timeout=2 * WRITE_GRACE_SECONDS)


async def _execute_until_idle(config: AgentConfig, store: Store, request: RunRequest) -> Run[Any]:
    """A waiting sub-agent may get its decision while others still work. The run then continues once more."""
    previous_inboxes = None
    while True:
        executor = RunExecutor(config, store, request)
        run = await executor.execute()
        if run.status != "waiting" or not any(call.child_run_id for call in run.view.open_calls):
            return run
        unread_inboxes = await executor.session.tree.list_unread_descendant_inboxes()
        if not unread_inboxes or unread_inboxes == previous_inboxes:
            return run
        previous_inboxes = unread_inboxes
        request = RunRequest(
            request.id,
            watchers=request.watchers,
            consumer=request.consumer,
            resources=request.resources,
            run_key=run.key,
        )


class RunExecutor:
    """Executes one run, top-level or a sub-agent's, from its claim to its release."""

    budget: Budget
    tree_context: RunTreeContext

    def __init__(
        self, config: AgentConfig, store: Store, request: RunRequest, parent: RunExecutor | None = None
    ) -> None:
        if parent and parent.config.on_pending and not config.on_pending:
            config = replace(config, on_pending=parent.config.on_pending)
        if parent and config.program and config.program.inherits_hooks:
            config = replace(config, hooks=parent.config.hooks)
        if config.program:
            request.check_needs_no_model()
        self.config: AgentConfig = config
        self.store = store
        self.request = request
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self._done_states: dict[int, RunState] = {}  # of descendants
        inherited_watchers = parent.session.watchers if parent else ()
        watchers = list(dict.fromkeys([*inherited_watchers, *request.watchers, *config.watchers]))
        dispatcher = parent.session.dispatcher if parent else WatcherDispatcher()
        consumer = parent.session.consumer if parent else request.consumer
        self.session: RunSession = RunSession(store, request.id, watchers, dispatcher, consumer)
        if watchers and config.output:
            from .partial_output import PartialOutputWatcher  # imports pydantic

            watchers.insert(0, PartialOutputWatcher(request.id, config.output, self.session.emit))
        if request.resources is not None or config.resources is None:
            inherited_resources = parent.resources.value if parent else None
            value = inherited_resources if request.resources is None else request.resources
            self.resources: ResourceScope = ResourceScope(None, value)
        else:
            self.resources = ResourceScope(config.resources, None)
        self._inputs = InputChecker(config.check_input, self.resources)
        self._cache: ExecutionCache | None = None  # from the run's previous execution in this process
        self._encoder: RequestEncoder | None = None

    async def execute(self) -> Run[Any]:
        session = self.session
        try:
            if self.config.check_input and not (self.parent and await session.writer.is_run_stored()):
                self.request = await self._inputs.check_prompt(self.request)
            is_held = await session.claim(self.request.started, self._should_claim)
            if not self.parent:
                self.request.check_same_task(session.state.started)
            elif session.state.started.handoff:
                self._forward_deltas_to(self.parent)
            if is_held:
                self._cache = take_execution_cache(session.writer.record, session.state)
                self.request = await self._inputs.check_message(self.request, session.state)
            if is_held and not await self._has_unreported_ending():
                await self._run_and_record_interruptions()
        finally:
            try:
                await session.writer.close()
            finally:
                error = sys.exception()  # a worker that drains stops between steps, which is no failure
                await self.resources.close(None if isinstance(error, RequeueRun) else error)
        if not self.parent:
            session.dispatcher.raise_deferred_error()  # from the `ended` event
        run: Run[Any] = Run(
            self.store.db, session.writer.record, session.state, self.config.parse_output, self.config.output_type_name
        )
        if run.has_remote_children:
            await run_in_thread(lambda: run.load_descendants(self._done_states))
        return run

    def _forward_deltas_to(self, parent: RunExecutor) -> None:
        """After a handoff, the sub-agent's reply is the reply of the conversation that subscribers follow."""
        feed = self.store.get_feed(self.session.writer.record.key)
        feed.handoff_source = self.store.get_feed(parent.session.writer.record.key)

    def _build_context(self) -> RunContext[Any]:
        return build_run_context(RunView(self.session.state), self.resources.value)

    def _should_claim(self, record: RunRecord) -> bool:
        if self.request.run_key not in (None, record.key):
            raise NotFound(f"Run {record.id} was deleted, and another run has its id.")
        if self.parent:
            if record.parent != self.parent.session.writer.record.key:
                raise UsageError(f"The id {record.id} is needed for a sub-agent, but another run has it.")
        elif record.agent != self.config.name:
            raise UsageError(
                f"Run {record.id} belongs to the agent {record.agent!r}, not {self.config.name!r}. "
                "Use that agent to `resume` it or `send` to it, or choose another id."
            )
        elif record.parent and record.status != "done":
            raise UsageError(f"Run {record.id} is a sub-agent's. Resume its top-level run instead.")
        elif self.request.sent and record.has_waiting_message:
            raise RunBusy(
                f"Run {record.id} has submitted messages that wait for a worker, and `send` would overtake them. "
                "Use `submit_message`."
            )
        return record.status != "done" or self.request.sent is not None

    async def _has_unreported_ending(self) -> bool:
        """A sub-agent that ended just before a crash is not run again: its parent has yet to record that ending."""
        state = self.session.state
        ended = state.lifecycle.ended
        if not (ended and ended.status in ("stopped", "failed") and self.request.parent_updated_at < ended.at):
            return False
        if self.config.program:  # a replay ends in the same way
            return False
        self._cache = None  # its summary applies only after this execution's `resumed` event
        await self._join_run_tree()
        *_, inputs = await self._assemble()
        inputs.window.refresh()
        action = plan_next_action(state, inputs, self.session.check_deadline())
        if isinstance(action, BudgetRefusal):
            action.budget.mark_exhausted()
        return isinstance(action, Ended | BudgetRefusal)

    async def _run_and_record_interruptions(self) -> None:
        try:
            checked_inputs, rejection = await self._inputs.check_stored_inputs(self.request, self.session.state)
            await self._append_request_events(checked_inputs)
            if rejection:
                await self.session.end_run(rejection.with_current_time(), ignore_inbox=True)
                return
            await self.resources.open(self._build_context)
            await self._join_run_tree()
            with self.budget.attach_to_parent():
                if self.config.program:
                    await self._run_program(self.config.program)
                elif self.config.tool_sources:
                    await self._run_loop_with_tool_sources()
                else:
                    await run_loop(self.session, *await self._assemble())
        except (asyncio.CancelledError, Exception) as error:
            await self._record_interruption(_build_interruption(error))
            raise
        summary = RunTreeSummary(self.budget.descendant_spending, self.tree_context.repeat_guard, self._done_states)
        cache = ExecutionCache(self.session.state, self.config, summary, self._encoder)
        state_cache.store_derived(self.session.writer.record, cache)

    async def _run_loop_with_tool_sources(self) -> None:
        tracker = ToolListTracker(self.config, self.session)
        async with AsyncExitStack() as exit_stack:
            await tracker.open_feeds(self._build_context(), exit_stack)
            while True:
                self.config = tracker.config
                with suppress(ToolListChanged):
                    await run_loop(self.session, *await self._assemble(tracker.refresh_tools))
                    return

    async def _run_program(self, program: Program) -> None:
        from .programs.channel import CallChannel
        from .programs.driver import ProgramDriver
        from .programs.suspended import Execution, release_execution, take_execution

        session = self.session
        execution = await take_execution(program, session.state)
        if execution is None:
            channel = CallChannel(session.state)
            started = session.state.started
            # Each execution replays the program from its start, so its own code must always see the same `deps`.
            context = replace(self._build_context(), deps=copy_deps(started.deps))
            interpreter = program.create_interpreter(started.text, channel, context)
            execution = Execution(channel, interpreter)
        notifier = PendingNotifier(self.config.on_pending, session, self._build_pending)
        conversation = RunView(self.parent.session.state) if self.parent and program.inherits_hooks else None

        def create_executor(tool: Tool | None) -> ToolExecutor:
            if tool and tool.agent:
                tool.agent.validate(needs_prices=self.budget.remaining_cost is not None)
            executor = self._create_tool_executor(SingleTool(tool))
            executor.recorder.conversation = conversation
            return executor

        driver = ProgramDriver(
            session, execution.channel, execution.interpreter, create_executor, notifier, program.concurrency
        )
        try:
            await driver.run_program()
        finally:
            await release_execution(program, execution, may_keep=self.parent is None)

    async def _record_interruption(self, ending: Ended) -> None:
        with suppress(LoopbookError):  # without this event, the run still shows as interrupted
            if self.session.writer.is_writable:
                if await self.session.has_unread_cancel():  # it was cancelled with its parent, which interrupted it
                    ending = Ended("cancelled", ending.reason, "cancelled")
                await self.session.end_run(ending, ignore_inbox=True)

    async def _append_request_events(self, checked_inputs: tuple[CheckedInput, ...]) -> None:
        session = self.session
        request = self.request
        state = session.state
        await session.expire_pending_items()
        await session.start_step()  # first, so that an old cancel does not outlive this resume
        sent = request.sent
        if sent and sent.key in state.conversation.delivered_keys:
            sent = None
        if request.limits or not session.writer.is_new:
            revive = request.revive or sent is not None
            changed_calls = await self._list_changed_calls()
            deps = self._get_changed_parent_deps()
            await session.append(
                Resumed(request.limits, revive, request.launch, {}, checked_inputs, changed_calls, deps)
            )
        if sent:
            await session.append(sent)
        if request.wrap_up and self._can_wrap_up():
            await session.append(Nudged(WRAP_UP_PROMPT, "wrap_up"))

    def _get_changed_parent_deps(self) -> Any:
        """A `send` may replace them while a sub-agent waits, and the resources that it inherits are opened for them."""
        deps = self.parent.session.state.lifecycle.load_deps() if self.parent else None
        return None if deps is None or deps == self.session.state.lifecycle.load_deps() else deps

    async def _list_changed_calls(self) -> tuple[int, ...] | None:
        """Return the positions of the calls whose waiting sub-agent can proceed, or None to resume every sub-agent."""
        waiting_calls = [call for call in self.session.state.calls.open if call.has_waiting_child]
        if len(waiting_calls) < 2:
            return None
        idle_ids = await self.session.tree.list_idle_children(get_clock().time())
        return tuple(call.position for call in waiting_calls if call.child_run_id not in idle_ids)

    def _can_wrap_up(self) -> bool:
        """After a handoff, it is for the sub-agent to wrap up."""
        state = self.session.state
        subagent_tools = [self.config.tools.get(call.call.tool) for call in state.calls.open if call.child_run_id]
        has_handed_off = any(tool and tool.final for tool in subagent_tools)
        return state.conversation.answer is None and not (state.turn.is_wrapping_up or has_handed_off)

    async def _join_run_tree(self) -> None:
        """Set up the budget, the deadline and the write lock, which a run shares with its parent."""
        config = self.config
        session = self.session
        state = session.state
        parent = self.parent
        limits = state.lifecycle.resolve_limits(config.limits)
        if limits.has_cost_limit:  # it may come from the journal, set by a process that knew no prices
            config.validate(limits)
        summary = self._cache.get_tree_summary(state) if self._cache else None
        if summary:
            self._done_states = summary.done_states
            descendant_spending: Spending | None = summary.descendant_spending
        else:
            descendant_spending = await self._count_descendant_spending() if state.calls.has_children else None
        self.budget = Budget(limits, state, parent.budget if parent else None, descendant_spending)
        self.tree_context = parent.tree_context if parent else await self._build_tree_context(summary)
        inherited_deadline = parent.session.cancellation.deadline if parent else None
        session.cancellation.set_deadline(limits, state.lifecycle, inherited_deadline)

    def _create_tool_executor(self, tools: ToolLookup) -> ToolExecutor:
        config = self.config
        return ToolExecutor(
            self.session,
            tools,
            config.hooks,
            config.output,
            self.tree_context,
            self._run_subagent,
            self.resources.value,
        )

    async def _assemble(
        self, refresh_tools: Callable[[], Awaitable[None]] | None = None
    ) -> tuple[ModelCaller, ToolExecutor, RunCallbacks, PlannerInput]:
        config = self.config
        session = self.session
        for own_model in config.models:
            await own_model.discover_context_window()
        window = config.build_window(session.state)
        model = ModelCaller(session, config.models, window, self.budget)
        if self._cache and (earlier_encoder := self._cache.get_encoder(config)):
            model.encoder.continue_from(earlier_encoder)
        self._cache = None
        self._encoder = model.encoder
        tools = self._create_tool_executor(config.tool_registry)
        needs_prices = self.budget.remaining_cost is not None
        callbacks = RunCallbacks(
            config, session, model, self.resources.value, self._build_pending, needs_prices, refresh_tools
        )
        inputs = PlannerInput(
            window,
            self.budget,
            config.declarations,
            tools.needs_authorization,
            model.estimate_cost,
            callbacks.needs_preparation,
            callbacks.notifier.needs_notification if config.on_pending else None,
        )
        return model, tools, callbacks, inputs

    async def _build_pending(self, call: ToolCallState) -> Pending:
        run: Run[Any] = Run(self.store.db, self.session.writer.record, self.session.state)
        return await run_in_thread(lambda: run.build_pending(call))  # it reads the messages queued for ancestors

    async def _count_descendant_spending(self) -> Spending:
        turn_started_at = self.session.state.ledger.turn_started_at
        histories = await self.session.tree.load_descendant_requests()
        return sum((count_spending(events, turn_started_at) for events in histories), Spending())

    async def _build_tree_context(self, summary: RunTreeSummary | None) -> RunTreeContext:
        state = self.session.state
        tree_context = RunTreeContext(state.derive_key(), is_fork=state.lifecycle.forked is not None)
        if summary:
            return replace(tree_context, repeat_guard=summary.repeat_guard)
        if state.calls.has_children and not state.started.parent:
            for descendant in await self.session.tree.load_descendants_if_a_write_failed():
                tree_context.repeat_guard.observe_events(RunView(descendant))
        return tree_context

    async def _run_subagent(self, tool: Tool, call: ToolCallState, arguments: Arguments) -> Outcome | CallPaused:
        """The child's id derives from the path of the call, so after a crash the same child run continues."""
        session = self.session
        state = session.state
        if self.depth >= MAX_SUBAGENT_DEPTH:
            message = f"Agents may be nested only {MAX_SUBAGENT_DEPTH} deep. Do this task yourself."
            return build_error_outcome(ToolError(message))
        child_run_id = call.child_run_id or f"{state.id}/{call.handle}"
        if not call.is_in_flight:
            effect = tool.declaration.effect
            await session.append(CallStarted(call.step, call.position, tool.name, effect, child_run_id))
        # A model can react to a cancelled sub-agent. A program cannot, so its sub-agent is revived with it.
        is_program = self.config.program is not None
        is_revived = is_program and call.is_cancelled and not state.lifecycle.cancelled
        cancel_pause = CallPaused(call.step, call.position, tool.name, "cancelled", CANCELLED, "cancelled")
        if call.is_cancelled and not is_revived and not await self._forward_cancel(child_run_id):
            return cancel_pause if is_program else build_error_outcome(ToolError(CANCELLED))
        task = (call.arguments.strip() or "{}") if tool.agent.program else arguments["task"]
        request = subagents.build_child_request(RunView(state), tool, call, child_run_id, task, is_revived)
        request = replace(request, wrap_up=self.request.wrap_up and tool.final, parent_updated_at=call.updated_at)
        try:
            child = await RunExecutor(tool.agent, self.store, request, self).execute()
        except InputRejected as error:
            return build_error_outcome(ToolError(f"{tool.name} rejected the task. {error}".strip()))
        except WatcherError as error:  # raising it here would cancel the steps of sibling calls
            return CallPaused(call.step, call.position, tool.name, "interrupted", str(error), "watcher_error")
        can_revive = is_program and child.status == "cancelled" and not child.has_write_in_doubt
        if can_revive and (state.lifecycle.cancelled or await session.has_unread_cancel()):
            return cancel_pause
        is_shared_limit_reached = session.check_deadline() is not None or self.budget.is_exhausted
        return subagents.build_call_outcome(child, call, is_shared_limit_reached)

    async def _forward_cancel(self, child_run_id: str) -> bool:
        """A child that was created after the cancel has not received it. Return False if it was never created."""
        state = self.session.state
        cancelled_by = state.lifecycle.cancelled.by if state.lifecycle.cancelled else state.started.agent
        return await self.session.tree.cancel_child(child_run_id, Cancelled(cancelled_by))


def _build_interruption(error: BaseException) -> Ended:
    match error:
        case asyncio.CancelledError():
            return Ended("interrupted", "it was told to stop", "task_cancelled")
        case RequeueRun():
            return Ended("queued", "its worker was shut down", "worker_shutdown")
        case WatcherError():
            return Ended("interrupted", str(error), "watcher_error")
        case _:
            return Ended("interrupted", f"{type(error).__name__} in the program that ran it", "agent_error")
