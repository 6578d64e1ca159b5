"""Records the stages of a tool call as events."""

import asyncio
from contextlib import suppress
from functools import partial

from .._internal.clock import get_clock
from ..core.events import Asked, CallCleared, CallFinished, CallPaused, CallStarted, Ended, PendingKind, ToolProgress
from ..core.messages import escape_surrogates, parse_arguments
from ..core.sink import EventSink
from ..core.tool_calls import ToolCallState
from ..core.view import RunView
from ..errors import Deferred, ToolError
from .context import ToolContext
from .definition import Tool
from .hooks import HookCall, Hooks, run_after_call
from .outcome import Outcome, build_error_outcome, format_error_type, format_traceback
from .results import serialize_result
from .toolset import ToolLookup


class CallRecorder:
    def __init__(self, sink: EventSink, registry: ToolLookup, hooks: Hooks, resources: object) -> None:
        self._resources = resources
        self._loop = asyncio.get_running_loop()
        self.run = RunView(sink.state)
        self.conversation: RunView | None = None  # the parent's run, if this one is a script's
        self._sink = sink
        self._registry = registry
        self._hooks = hooks

    def build_context(self, call: ToolCallState | None = None) -> ToolContext:
        return ToolContext(
            self.run.id,
            self.run.deps,
            self.get_call_key(call) if call else "",
            call.approval_preview if call else "",
            metadata=self.run.metadata,
            resources=self._resources,
            run=self.run,
            _conversation=self.conversation,
            _on_progress=partial(self._schedule_progress, call) if call else None,
        )

    def _schedule_progress(self, call: ToolCallState, text: str) -> None:
        with suppress(RuntimeError):  # the event loop has closed
            self._loop.call_soon_threadsafe(self._emit_progress, call, text)

    def _emit_progress(self, call: ToolCallState, text: str) -> None:
        if not self.run.ended:  # a thread can outlive its run
            self._sink.emit(ToolProgress(call.step, call.position, call.call.tool, text))

    def build_hook_call(self, call: ToolCallState) -> HookCall:
        return HookCall(call.call.tool, parse_arguments(call.arguments) or {}, self.build_context(call))

    def get_call_key(self, call: ToolCallState) -> str:
        return self.run.derive_key(call.step, call.position)

    async def record_check(
        self, call: ToolCallState, changed_arguments: str | None, repaired_arguments: str | None
    ) -> None:
        await self._sink.append(
            CallCleared(call.step, call.position, call.call.tool, changed_arguments, repaired_arguments)
        )

    async def record_start(self, call: ToolCallState, tool: Tool) -> None:
        """Unless the tool is a read, the journal is on disk when this returns."""
        is_polling = tool.options.poll_interval is not None
        effect = tool.declaration.effect
        await self._sink.append(CallStarted(call.step, call.position, tool.name, effect, is_polling=is_polling))

    async def request_decision(
        self,
        call: ToolCallState,
        kind: PendingKind,
        detail: str = "",
        changed_arguments: str | None = None,
        *,
        timeout: float | None = None,
        timeout_result: str | None = None,
        repaired_arguments: str | None = None,
    ) -> None:
        tool_name = call.call.tool
        if kind == "deferred":
            pending_id = self._sink.state.derive_deferral_id(call.step, call.position)
        else:  # the id stands for this tool with these arguments, asked this one time
            suffix = self.run.derive_key(len(self.run.events), tool_name, changed_arguments or call.arguments)[:8]
            pending_id = f"{self.run.id}:{suffix}"
        event = Asked(
            call.step,
            call.position,
            tool_name,
            pending_id,
            kind,
            escape_surrogates(detail),
            changed_arguments,
            expires_at=None if timeout is None else get_clock().time() + timeout,
            timeout_result=timeout_result,
            repaired_arguments=repaired_arguments,
            is_edited=call.arguments_before_edit is not None,
        )
        await self._sink.append(event)

    async def record_outcome(self, call: ToolCallState, outcome: Outcome) -> None:
        """Record what the tool's function gave: its result, or that the result is deferred."""
        deferral = outcome.error
        if not isinstance(deferral, Deferred):
            await self.record_result(call, outcome)
            return
        timeout_result = None if deferral.timeout_result is ... else serialize_result(deferral.timeout_result)[0]
        await self.request_decision(call, "deferred", timeout=deferral.timeout, timeout_result=timeout_result)

    async def record_pause(self, call: ToolCallState, ending: Ended) -> None:
        """`ending` is how the run ends if no other call can proceed."""
        await self._sink.append(
            CallPaused(call.step, call.position, call.call.tool, ending.status, ending.reason, ending.reason_code)
        )

    async def record_refusal(self, call: ToolCallState, reason: str) -> None:
        await self.record_result(call, build_error_outcome(ToolError(reason)))

    async def record_result(self, call: ToolCallState, outcome: Outcome) -> None:
        tool = self._registry.tools.get(call.call.tool)
        visible = await self.apply_after_call_hook(call, outcome)
        is_started_write = call.effect not in (None, "read") and not call.child_run_id
        event = CallFinished(
            call.step,
            call.position,
            call.call.tool,
            visible.text,
            visible.media,
            is_error=visible.error is not None,
            traceback=format_traceback(visible.error, with_messages=self._hooks.after_call is None),
            final=bool(tool and tool.final),
            edited=visible.text != outcome.text,
            may_have_effect=is_started_write and visible.may_have_effect,
            denied_tool=outcome.denied_tool,
            error_type=format_error_type(visible.error) if self._sink.state.calls.by_name else "",
            pin=visible.pin,
            result_format=visible.result_format if self.conversation else "",
        )
        await self._sink.append(event)

    async def apply_after_call_hook(self, call: ToolCallState, outcome: Outcome) -> Outcome:
        """Return `outcome` as the model and the journal may see it. The run's answer does not pass the hook."""
        tool = self._registry.tools.get(call.call.tool)
        if self._hooks.after_call is None or (tool and tool.final):
            return outcome
        return await run_after_call(self._hooks.after_call, self.build_hook_call(call), outcome)
