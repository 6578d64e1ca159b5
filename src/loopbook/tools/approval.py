"""Authorizes a call before it runs: argument repair, the `before_call` hook, then the tool's approval rule."""

import asyncio
from dataclasses import replace

from msgspec import Struct, field

from .._internal.threads import call_user_function
from ..core.messages import parse_arguments
from ..core.state import RunState
from ..core.tool_calls import ToolCallState
from ..errors import ToolError
from .definition import Arguments, Tool, bind_named_arguments
from .hooks import Hooks, run_before_call
from .json_text import MAX_INPUT_CHARS
from .outcome import Outcome, build_error_outcome
from .recorder import CallRecorder
from .repair import repair_arguments
from .repeats import REPEAT_REFUSAL
from .results import serialize_result
from .run_tree import RunTreeContext
from .toolset import ToolLookup
from .validation import validate_call


class CallAuthorizer(Struct, eq=False):
    state: RunState
    registry: ToolLookup
    hooks: Hooks
    tree: RunTreeContext
    recorder: CallRecorder
    _authorized_calls: set[ToolCallState] = field(default_factory=set)  # by this process

    def needs_authorization(self, call: ToolCallState) -> bool:
        tool = self.registry.tools.get(call.call.tool)
        if tool is None or call.pending or call.is_approved or call.may_have_acted or call in self._authorized_calls:
            return False
        if call.is_checked:  # a recorded check stands, unless the code has since come to require approval always
            return tool.options.approval is True
        has_check = self.hooks.before_call or tool.options.approval or self._is_forked_write(tool)
        return bool(has_check or self._find_repair(call))

    def _find_repair(self, call: ToolCallState) -> str | None:
        tool = self.registry.tools.get(call.call.tool)
        if tool is None or call.is_checked or len(call.arguments) > MAX_INPUT_CHARS:
            return None
        return repair_arguments(tool, call.arguments)

    def _is_forked_write(self, tool: Tool) -> bool:
        """In a fork every write needs approval, because the original run may already have made it."""
        return self.tree.is_fork and tool.declaration.effect != "read" and not tool.agent

    async def authorize_call(self, call: ToolCallState) -> None:
        """Record that `call` may run, that it needs approval, or its refusal."""
        self._authorized_calls.add(call)
        tool = self.registry.tools[call.call.tool]
        repaired_arguments = self._find_repair(call)
        try:
            if self.state.calls.by_name:  # no step has filtered the tools of a program
                await self.check_enabled(tool, call)
            arguments, changed_arguments = await self.resolve_arguments(call)
            needs_approval = await self._needs_approval(tool, call, arguments)
            preview = await self._build_preview(tool, call, arguments) if needs_approval else ""
        except asyncio.CancelledError:  # an interrupted check must not authorize the call
            self._authorized_calls.discard(call)
            raise
        except Exception as error:  # nor must a check that fails
            await self.recorder.record_result(call, _build_check_failure(error))
            return
        if not needs_approval:
            await self.recorder.record_check(call, changed_arguments, repaired_arguments)
        elif self._is_certain_repeat(tool, call, changed_arguments or call.arguments):
            await self.recorder.record_refusal(call, REPEAT_REFUSAL)
        else:
            timeout = tool.options.approval_timeout
            await self.recorder.request_decision(
                call, "approval", preview, changed_arguments, timeout=timeout, repaired_arguments=repaired_arguments
            )

    async def check_enabled(self, tool: Tool, call: ToolCallState) -> None:
        """Raise unless the tool is still enabled, which may have changed while the call waited."""
        enabled = tool.options.enabled
        if enabled and not await call_user_function(enabled, self.recorder.build_context(call)):
            raise ToolError(f"Not run: {tool.name} is no longer available.")

    async def resolve_arguments(self, call: ToolCallState) -> tuple[Arguments, str | None]:
        """Return the arguments that `call` may run with, and their JSON if a repair or the hook changed them."""
        if repaired_arguments := self._find_repair(call):
            call = replace(call, arguments=repaired_arguments)
        tool, arguments = validate_call(self.state, self.registry, call)
        is_answer = tool.final and not tool.agent  # which `check_answer` judges
        if self.hooks.before_call is None or call.is_checked or is_answer:
            return arguments, repaired_arguments
        allowed_arguments = await run_before_call(self.hooks.before_call, self.recorder.build_hook_call(call))
        if allowed_arguments == parse_arguments(call.arguments):
            return arguments, repaired_arguments
        changed_arguments, _ = serialize_result(allowed_arguments)
        return tool.validate(changed_arguments), changed_arguments

    async def _needs_approval(self, tool: Tool, call: ToolCallState, arguments: Arguments) -> bool:
        if self._is_forked_write(tool):
            return True
        rule = tool.options.approval
        if callable(rule):
            context = self.recorder.build_context(call)
            return bool(await call_user_function(bind_named_arguments(rule, arguments, context)))
        return bool(rule)

    async def _build_preview(self, tool: Tool, call: ToolCallState, arguments: Arguments) -> str:
        if tool.options.preview is None:
            return ""
        context = self.recorder.build_context(call)
        preview: str = await call_user_function(bind_named_arguments(tool.options.preview, arguments, context))
        return preview

    def _is_certain_repeat(self, tool: Tool, call: ToolCallState, arguments: str) -> bool:
        """An earlier call of the reply may yet succeed, so only the first is known to be refused."""
        is_first = call is self.state.calls.open[0]
        return is_first and self.tree.repeat_guard.is_repeat(self.recorder.run, tool, arguments)


def _build_check_failure(error: Exception) -> Outcome:
    outcome = build_error_outcome(error)
    if isinstance(error, ToolError):
        return outcome
    return Outcome(f"Not run: a check failed. {outcome.text}", error=error)
