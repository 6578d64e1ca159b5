"""Runs the current code against the recorded replies and results of a run.

It drives the real loop. No request is sent, no tool runs, and nothing is stored.
"""

from collections import deque
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from dataclasses import replace as replace_config
from functools import partial
from typing import Any, NoReturn

from msgspec.structs import replace

from .._internal import portal
from .._internal.threads import call_user_function
from ..agent import Agent
from ..core.budget import Budget
from ..core.events import CallFinished, Compacted, Delta, Ended, Event, Nudged, Prepared, Requested
from ..core.planner import Action, CallModel, PlannerInput
from ..core.sink import Attachment
from ..core.state import fold_events
from ..core.tool_calls import CallPath, ToolCallState
from ..core.view import RunView
from ..errors import ToolError, UsageError
from ..journal.run import Run
from ..models.caller import ModelCaller
from ..models.model import Model
from ..runtime.callbacks import RunCallbacks
from ..runtime.config import AgentConfig
from ..runtime.loop import run_loop
from ..runtime.programs.driver import CallAbandoned
from ..runtime.tool_lists import ToolListChanged, replace_source_tools
from ..tools.context import build_run_context
from ..tools.definition import Tool
from ..tools.denials import find_denial_refusal
from ..tools.executor import ToolExecutor
from ..tools.outcome import Outcome, format_error_type
from ..tools.repeats import RepeatGuard
from ..tools.run_tree import RunTreeContext
from ..tools.validation import build_rejection_outcome

EXCERPT_BYTES = 120  # shown on each side of a difference


@dataclass(frozen=True)
class ReplayReport:
    """The result of `replay`. It is true when nothing differs.

    Attributes:
        run_id: The id of the run.
        requests: The number of requests that matched, including those of sub-agents.
        difference: A description of the first difference, or None.
    """

    run_id: str
    requests: int
    difference: str | None = None

    @property
    def ok(self) -> bool:
        """Whether nothing differs."""
        return self.difference is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.difference or f"All {self.requests} requests of run {self.run_id} are the same today."


def replay(agent: Agent[Any], run: Run[Any] | str) -> ReplayReport:
    """Find the first request of a recorded run that `agent` would not send as it was sent.

    Args:
        agent: The agent as the current code defines it. Its hooks run; its tools and models do not.
        run: The run, or its id in the agent's journal.

    Returns:
        A report that describes the first difference, if there is one.

    Raises:
        NotFound: There is no run with that id.
        UsageError: `agent` is a workflow, which sends no requests itself.
    """
    if agent.config.program:
        raise UsageError(f"{agent.name} is a workflow, which sends no requests. Replay the run of one of its agents.")
    recorded = agent.journal.run(run) if isinstance(run, str) else run
    return portal.run_sync(lambda: _build_report(agent.config, recorded))


async def _build_report(config: AgentConfig, recorded: Run[Any]) -> ReplayReport:
    replayer = _Replayer(config, recorded, recorded)
    try:
        await replayer.replay_tree()
    except _DifferenceFound as difference:
        return ReplayReport(recorded.id, replayer.matched_count, str(difference))
    return ReplayReport(recorded.id, replayer.matched_count)


class _DifferenceFound(Exception):
    pass


class _RecordingExhausted(Exception):
    pass


def _is_planner_output(event: Event) -> bool:
    """Whether the loop produces this event by itself, so that the current code must decide it again."""
    match event:
        case Compacted() | Nudged(cause="repeats" | "check") | Requested() | Ended(status="done"):
            return True
        case _:
            return False


class _Replayer:
    """The loop's `Session`. It copies what came from outside (replies, results, people) and checks the rest."""

    def __init__(self, config: AgentConfig, recorded: Run[Any], root: Run[Any]) -> None:
        self.state = fold_events(recorded.id, [recorded.view.started])
        self.matched_count = 0
        self._base_config = config
        self._tool_lists: tuple[str, ...] = ()
        self._recorded = recorded
        self._root = root
        self._remaining_events = deque(recorded.view.events[1:])
        self._repeat_guard = RepeatGuard()
        self._budget = Budget(config.limits, self.state)
        self._assemble(config)

    def _assemble(self, config: AgentConfig) -> None:
        self._config = config
        self._window = config.build_window(self.state)
        self._model = _ReplayModelCaller(self, config.models, self._window, self._budget)
        self._tools = _ReplayToolExecutor(self, config)

    async def _replay_loop(self) -> None:
        config = self._config
        inputs = PlannerInput(
            self._window, self._budget, config.declarations, lambda _: False, self._model.estimate_cost
        )
        callbacks = RunCallbacks(config, self, self._model, None, _refuse_call, needs_prices=False)  # never planned
        await run_loop(self, self._model, self._tools, callbacks, inputs)

    async def _restore_tool_lists(self, digests: tuple[str, ...]) -> None:
        """Continue with the recorded lists of tools. If today's sources are others, a request will differ."""
        sources = self._base_config.tool_sources
        if digests == self._tool_lists or len(digests) != len(sources):
            return
        self._tool_lists = digests
        listings = [await call_user_function(self._recorded.blob, digest) for digest in digests]
        builders = [partial(source.restore_tools, listing) for source, listing in zip(sources, listings, strict=True)]
        self._assemble(replace_source_tools(self._base_config, builders))
        raise ToolListChanged

    async def replay_tree(self) -> None:
        config = self._config
        if config.program:
            await self._replay_script()
        else:
            with suppress(_RecordingExhausted):
                while True:
                    with suppress(ToolListChanged):
                        await self._replay_loop()
        for child in self._recorded.children:
            call = next(call for call in self.state.calls.all if call.child_run_id == child.id)
            tool = config.tools.get(call.call.tool)
            child_config = tool.agent if tool else None
            if child_config and child_config.program:  # a script lists its tools, and a workflow does not
                is_script = child_config.program.inherits_hooks
                child_config = replace_config(child_config, hooks=config.hooks) if is_script else None
            if child_config:
                child_replayer = _Replayer(child_config, child, self._root)
                if child_config.program:
                    child_replayer._tools.recorder.conversation = self._build_view_before_result(call)
                await child_replayer.replay_tree()
                self.matched_count += child_replayer.matched_count

    def _build_view_before_result(self, call: ToolCallState) -> RunView:
        events = self._recorded.view.events
        result_seq = self._recorded.view.get_call(call.step, call.position).result_seq
        return RunView(fold_events(self._recorded.id, events[: result_seq or len(events)]))

    async def _replay_script(self) -> None:
        """The script is not run, so each of its calls must give the recorded result."""
        for event in self._remaining_events:
            if isinstance(event, CallFinished) and event.error_type != format_error_type(CallAbandoned()):
                current = await self._recompute_result(event)
                if current.text != event.text:
                    self._raise_difference(f"{event.tool} gave {event.text:.200}; today it gives {current.text:.200}")
            self.state.apply(event)

    # The interface of a session

    async def start_step(self) -> None:
        """Apply the recorded events up to the next one that the loop must produce."""
        while self._remaining_events and not _is_planner_output(self._remaining_events[0]):
            event = self._remaining_events.popleft()
            self.state.apply(await self._recompute_result(event) if isinstance(event, CallFinished) else event)
            if isinstance(event, Prepared):
                await self._restore_tool_lists(event.tool_lists)
        if not self._remaining_events:
            raise _RecordingExhausted
        self._budget.limits = self.state.lifecycle.resolve_limits(self._config.limits)

    async def confirm_action(self, action: Action) -> bool:
        return True

    async def append(self, event: Event, attachment: Attachment = None) -> None:
        self.state.apply(event)

    def emit(self, delta: Delta) -> None:
        pass

    def check_deadline(self) -> None:
        return None

    def open_cancel_scope(self, *, enforce_deadline: bool) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def end_run(self, event: Ended) -> bool:
        await self.compare_action(event)
        return False  # the recording may continue with a resume

    # The comparison

    async def compare_action(self, action: CallModel | Ended | None) -> None:
        """Compare what the loop does next with the next recorded event. None stands for executing a tool call."""
        recorded = self._remaining_events.popleft()
        if isinstance(recorded, Requested):
            await self._compare_request(recorded, action)
        elif isinstance(recorded, Ended):
            if not (isinstance(action, Ended) and action.status == "done"):
                self._raise_difference(f"today the answer is sent back: {self.state.conversation.messages[-1].text}")
        else:
            return  # a compaction or feedback, in place of which the loop has already appended its own
        self.state.apply(recorded)

    async def _compare_request(self, recorded: Requested, action: CallModel | Ended | None) -> None:
        number = len(self.state.requests.seqs) + 1
        if isinstance(action, Ended) and action.status != "done":
            ending = f"{action.status} ({action.reason})"
            self._raise_difference(f"today it ends as {ending} instead of sending request {number}.")
        if not isinstance(action, CallModel):
            self._raise_difference(f"today it ends instead of sending request {number}.")
        model = await self._find_model(recorded.model)
        request = self._model.encode_request(model, action, recorded.dropped_features)
        if request.sha256 != recorded.sha256:
            body = bytes(request.body)
            recorded_body = await call_user_function(self._recorded.request, number)
            self._raise_difference(f"request {number} is not the same{_describe_difference(recorded_body, body)}")
        self.matched_count += 1

    async def _find_model(self, name: str) -> Model:
        """The name of a step's model is recorded, but only `prepare_step` knows its settings."""
        models = list(self._config.models)
        preparation = self.state.requests.preparation
        if preparation and preparation.model:
            models.append(Model(name))
            with suppress(Exception):  # it may need resources, which a replay does not open
                assert self._config.prepare_step
                context = build_run_context(self._tools.recorder.run, None)
                settings: Any = await call_user_function(self._config.prepare_step, context)
                if isinstance(settings.model, Model):
                    models.insert(0, settings.model)
        return next((model for model in models if model.name == name), self._config.models[0])

    async def _recompute_result(self, recorded: CallFinished) -> CallFinished:
        """Pass a recorded call through the current validation and hooks."""
        call = self.state.calls.get((recorded.step, recorded.position))
        if call.child_run_id:  # it is replayed as a run of its own
            return recorded
        has_run = call.effect is not None
        unchecked_call = ToolCallState(call.step, call.position, call.call, call.call.arguments)
        try:
            _, changed_arguments = await self._tools.authorizer.resolve_arguments(unchecked_call)
        except Exception as error:
            if not has_run and not isinstance(error, ToolError):
                return recorded
            refusal = await self._tools.recorder.apply_after_call_hook(call, build_rejection_outcome(call, error))
            return replace(recorded, text=refusal.text, is_error=True)
        tool = self._config.tools[recorded.tool]
        if not has_run:
            if not self._can_explain_refusal(tool, call, recorded.at):
                self._raise_difference(f"{recorded.tool} was refused then, and would run today.")
            return recorded
        if self._follows_denial(tool, call):
            self._raise_difference(f"{recorded.tool} ran after a denied call, and would be refused today.")
        current_arguments = changed_arguments or call.call.arguments
        if current_arguments != (call.arguments_before_edit or call.arguments):
            self._raise_difference(f"{recorded.tool} ran with {call.arguments}; today it gets {current_arguments}.")
        if recorded.edited:  # the text that the hook received is not stored
            return recorded
        outcome = await self._tools.recorder.apply_after_call_hook(call, Outcome(recorded.text))
        return replace(recorded, text=outcome.text)

    def _can_explain_refusal(self, tool: Tool, call: ToolCallState, refused_at: float) -> bool:
        """An approval rule, `enabled` or a sub-agent may have refused it, and a replay runs none of them."""
        if tool.options.approval or tool.options.enabled or tool.agent or self._follows_denial(tool, call):
            return True
        if tool.declaration.effect == "read":
            return False
        for member in self._root.walk_tree():
            self._repeat_guard.observe_events(member.view, until=refused_at)
        return self._repeat_guard.has_failed_before(tool, call.arguments)

    def _follows_denial(self, tool: Tool, call: ToolCallState) -> bool:
        return tool.declaration.effect != "read" and find_denial_refusal(self._tools.recorder.run, call) is not None

    def _raise_difference(self, description: str) -> NoReturn:
        step = self.state.ledger.step_count
        raise _DifferenceFound(f"Run {self._recorded.id} differs after step {step}: {description}")


class _ReplayModelCaller(ModelCaller):
    def __init__(self, replayer: _Replayer, *arguments: Any) -> None:
        super().__init__(replayer, *arguments)
        self._replayer = replayer

    async def call_model(self, action: CallModel) -> None:
        await self._replayer.compare_action(action)


class _ReplayToolExecutor(ToolExecutor):
    def __init__(self, replayer: _Replayer, config: AgentConfig) -> None:
        tree = RunTreeContext("", is_fork=False)
        super().__init__(replayer, config.tool_registry, config.hooks, config.output, tree, _refuse_call)
        self._replayer = replayer

    async def execute(self, call_path: CallPath) -> None:
        await self._replayer.compare_action(None)


def _refuse_call(*_: object) -> NoReturn:
    raise AssertionError("A replay executes no call.")


def _describe_difference(recorded: bytes, current: bytes) -> str:
    differing_offsets = (
        offset for offset, pair in enumerate(zip(recorded, current, strict=False)) if pair[0] != pair[1]
    )
    offset = next(differing_offsets, min(len(recorded), len(current)))
    excerpt = slice(max(0, offset - EXCERPT_BYTES), offset + EXCERPT_BYTES)
    recorded_text = recorded[excerpt].decode(errors="replace")
    current_text = current[excerpt].decode(errors="replace")
    return f", from byte {offset:,}.\n  then: {recorded_text}\n  now:  {current_text}"
