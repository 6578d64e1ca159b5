"""Takes a tool call to its result, or to a person. `execute` is reentrant: its only state is that of the run."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from .._internal.clock import get_clock
from .._internal.shutdown import run_with_grace_period
from ..core.events import CallPaused, Ended, Nudged
from ..core.sink import EventSink
from ..core.tool_calls import CallPath, ToolCallState, build_waiting_status
from ..errors import Deferred, ToolError
from .announcements import check_announced_call
from .answers import check_answer_is_consistent, check_answer_is_present
from .approval import CallAuthorizer
from .definition import Arguments, Tool
from .denials import find_denial_refusal
from .hooks import Hooks, run_check_answer
from .invoke import invoke_function, wait_for_abandoned_threads, wait_for_subprocesses
from .outcome import Outcome
from .questions import InputRequired, build_question_event
from .recorder import CallRecorder
from .recovery import Doubt, Retry, recover_write
from .repeats import REPEAT_REFUSAL
from .run_tree import RunTreeContext
from .subprocesses import tag_subprocesses
from .toolset import ToolLookup
from .validation import build_rejection_outcome, validate_call

if TYPE_CHECKING:
    from .output import TypedOutput

type RunSubagent = Callable[[Tool, ToolCallState, Arguments], Awaitable[Outcome | CallPaused]]


class ToolExecutor:
    def __init__(
        self,
        sink: EventSink,
        registry: ToolLookup,
        hooks: Hooks,
        output: TypedOutput | None,
        tree: RunTreeContext,
        run_subagent: RunSubagent,
        resources: object = None,
    ) -> None:
        self.recorder = CallRecorder(sink, registry, hooks, resources)
        self.authorizer = CallAuthorizer(sink.state, registry, hooks, tree, self.recorder)
        self._sink = sink
        self._state = sink.state
        self._registry = registry
        self._hooks = hooks
        self._output = output
        self._tree = tree
        self._run_subagent = run_subagent

    def needs_authorization(self, call: ToolCallState) -> bool:
        return self.authorizer.needs_authorization(call)

    async def authorize(self, call_path: CallPath) -> None:
        await self.authorizer.authorize_call(self._state.calls.get(call_path))

    async def execute(self, call_path: CallPath) -> None:
        """Execute or recover the authorized call, and record its result, or what it waits for."""
        call = self._state.calls.get(call_path)
        if doubt := self._find_interrupted_write(call):
            await self._recover(call, doubt)
        else:
            await self._start(call)

    async def check_answer(self, text: str) -> Nudged | None:
        """Return the feedback for the model if its answer is not acceptable."""
        if self._output and (validation_error := self._output.find_validation_error(text)):
            return Nudged(validation_error, "check")
        if feedback_event := check_answer_is_present(text) or check_answer_is_consistent(self._state):
            return feedback_event
        if self._hooks.check_answer:
            answer = self._output.parse(text) if self._output else text
            if feedback := await run_check_answer(self._hooks.check_answer, answer, self.recorder.build_context()):
                return Nudged(feedback.text, "check", feedback.code, feedback.required_tool)
        return check_announced_call(text, self._state, self._registry.tools)

    def _find_interrupted_write(self, call: ToolCallState) -> Doubt | None:
        if not call.is_in_flight:
            return None
        tool = self._registry.tools.get(call.call.tool)
        if call.child_run_id and tool and tool.agent:  # a sub-agent recovers its own calls
            return None
        # The stricter of the effect that was declared then, and the one that is declared now, applies.
        effects = {call.effect, tool.declaration.effect if tool else call.effect}
        if effects == {"read"}:
            return None
        reason = "it was cancelled while running" if call.is_cancelled else "it was cut off while running"
        return Doubt(reason, is_idempotent="write" not in effects and not call.pending)

    async def _start(self, call: ToolCallState) -> None:
        try:
            tool, arguments = validate_call(self._state, self._registry, call)
            if tool.options.enabled and not call.may_have_acted:
                await self.authorizer.check_enabled(tool, call)
        except Exception as error:  # the user's own validators run here
            await self.recorder.record_result(call, build_rejection_outcome(call, error))
            return
        if tool.options.poll_interval:
            await self._wait_for_next_poll(tool.name, tool.options.poll_interval)
        is_read = tool.declaration.effect == "read"
        if tool.asks_user:
            await self.recorder.request_decision(call, "question")
        elif not is_read and call.effect is None and (refusal := find_denial_refusal(self.recorder.run, call)):
            await self.recorder.record_refusal(call, refusal)
        elif tool.agent:
            await self._delegate(tool, call, arguments)
        elif is_read:
            await self._record_outcome(call, await self._invoke(tool, call, arguments))
        else:
            await self._execute_write(tool, call, arguments)

    async def _wait_for_next_poll(self, tool_name: str, poll_interval: float) -> None:
        clock = get_clock()
        if last_poll_time := self._state.calls.last_poll_times.get(tool_name):
            await clock.sleep(min(poll_interval, max(0.0, last_poll_time + poll_interval - clock.time())))

    async def _delegate(self, tool: Tool, call: ToolCallState, arguments: Arguments) -> None:
        self._tree.repeat_guard.observe_events(self.recorder.run)
        outcome = await self._run_subagent(tool, call, arguments)
        if isinstance(outcome, CallPaused):
            await self._sink.append(outcome)
        else:
            await self.recorder.record_result(call, outcome)

    async def _invoke(self, tool: Tool, call: ToolCallState, arguments: Arguments) -> Outcome:
        answers = call.answers  # the start marks them as delivered
        await self.recorder.record_start(call, tool)
        context = self.recorder.build_context(call)
        if answers:
            context = replace(context, answers=answers)
        function = tool.bind(arguments, context)
        if tool.declaration.effect == "read":
            return await invoke_function(function, tool.is_async, tool.options.timeout, None)
        with tag_subprocesses(context.key):
            return await invoke_function(function, tool.is_async, tool.options.timeout, self._tree.root_run_key)

    async def _record_outcome(self, call: ToolCallState, outcome: Outcome) -> None:
        if isinstance(outcome.error, InputRequired):
            await self._sink.append(build_question_event(self._state, call, outcome.error))
            return
        if call.answers and (decision := call.answers[-1].decision).verdict == "deny":
            note = f"The user declined the tool's question. {decision.text}".strip()
            is_program = bool(self._state.calls.by_name)  # which parses the result
            text = outcome.text if is_program else f"[{note}]\n{outcome.text}"
            outcome = outcome._replace(text=text, denied_tool=call.call.tool)
        await self.recorder.record_outcome(call, outcome)

    async def _execute_write(self, tool: Tool, call: ToolCallState, arguments: Arguments) -> None:
        is_parallel = tool.declaration.parallel
        guard = self._tree.repeat_guard
        identical_call_lock = guard.serialize_identical_calls(tool, call.arguments) if is_parallel else nullcontext()
        async with identical_call_lock, self._tree.acquire_write_lock(is_parallel):
            if conflict := await self._wait_for_earlier_writes(call):
                await self.recorder.record_pause(call, Ended("stopped", conflict, "write_still_running"))
                return
            if call.effect is None and guard.is_repeat(self.recorder.run, tool, call.arguments):
                await self.recorder.record_refusal(call, REPEAT_REFUSAL)
                return
            outcome = await run_with_grace_period(partial(self._attempt_write, tool, call, arguments))
        if call.is_in_flight:
            reason = (await self.recorder.apply_after_call_hook(call, outcome)).text
            await self._recover(call, Doubt(reason, tool.declaration.effect == "idempotent", outcome.may_still_run))

    async def _wait_for_earlier_writes(self, call: ToolCallState) -> str | None:
        """Return the reason why the write cannot start, if an abandoned one is still running."""
        if not await wait_for_abandoned_threads(self._tree.root_run_key):
            return "the thread of an abandoned write is still running"
        if call.effect is not None and (pid := await wait_for_subprocesses(self.recorder.get_call_key(call))):
            return f"process {pid} of an earlier attempt is still running"
        return None

    async def _attempt_write(self, tool: Tool, call: ToolCallState, arguments: Arguments) -> Outcome:
        """Execute the write once, and record its result unless the outcome is unknown."""
        is_retry = call.is_in_flight
        outcome = await self._invoke(tool, call, arguments)
        # An exception now does not show that an earlier attempt had no effect.
        is_failed_retry = is_retry and outcome.error is not None and not isinstance(outcome.error, ToolError | Deferred)
        if is_retry and outcome.error is not None:  # nor does a ToolError, and a new call would have a new key
            outcome = outcome._replace(may_have_effect=True)
        if not (outcome.is_unknown or is_failed_retry):
            await self._record_outcome(call, outcome)
            self._tree.repeat_guard.observe_events(self.recorder.run)
        return outcome

    async def _recover(self, call: ToolCallState, doubt: Doubt) -> None:
        """A write may or may not have happened. It runs again only if that is known to be safe."""
        try:
            tool, arguments = validate_call(self._state, self._registry, call)
        except Exception:  # the tool is gone, or its parameters have changed
            await self._leave_in_doubt(call, doubt)
            return
        context = self.recorder.build_context(call)
        match resolution := await recover_write(tool, call, arguments, context, doubt, self._tree.root_run_key):
            case Retry():
                await self._execute_write(tool, call, arguments)
            case Outcome():
                await self.recorder.record_result(call, resolution)
                self._tree.repeat_guard.observe_events(self.recorder.run)
            case Doubt():
                await self._leave_in_doubt(call, resolution)

    async def _leave_in_doubt(self, call: ToolCallState, doubt: Doubt) -> None:
        if call.pending:
            await self.recorder.record_pause(call, build_waiting_status(call.pending))
        else:
            await self.recorder.request_decision(call, "in_doubt", doubt.reason)
