"""Runs a script in a Monty worker process, and passes its calls to the channel.

A call is named by its ordinal. A replay assigns the same ordinals, because a script has no input but its results: the
clock is fixed, `random` is seeded, and results are delivered one at a time in their recorded order.
"""

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from typing import Any

import pydantic_monty as monty

from ..._internal.redaction import redact_secrets
from ...core.events import CallFinished
from ...core.messages import parse_arguments
from ...core.tool_calls import ToolCallState
from ...core.view import RunView
from ...errors import UsageError
from ...runtime.programs.channel import CallChannel, CallRequest, ProgramFailed
from ...tools.context import RunContext
from ...tools.denials import get_denied_tool
from .functions import ScriptFunction
from .limits import ScriptLimits
from .report import BoundedOutput, format_failure, format_success, format_value
from .values import check_transferred_value, estimate_json_size

SUSPENSIONS_PER_CALL = 10  # a call takes two, and the rest allow for name lookups and refused calls
MAX_DUMP_BYTES = 4_000_000  # a script with a larger state is replayed
DIVERGENCE_ERROR = "It was resumed, but did not repeat its earlier calls. Its tools may have changed."
CODE_FENCE = re.compile(r"\A\s*```\w*\n(.*)```\s*\Z", re.DOTALL)
TOP_LEVEL_DEFINITION = re.compile(r"^(?:async )?def (\w+)\(", re.MULTILINE)


class ScriptInterpreter:
    def __init__(
        self,
        functions: Mapping[str, ScriptFunction],
        limits: ScriptLimits,
        text: str,
        channel: CallChannel,
        _context: RunContext[Any],
    ) -> None:
        self._functions = functions
        self._limits = limits
        self._code = CODE_FENCE.sub(r"\1", str((parse_arguments(text) or {}).get("code", "")))
        self._channel = channel
        self._printed = BoundedOutput(limits.output_chars)
        self._exit_stack = AsyncExitStack()
        self._session: monty.AsyncMontySession | None = None
        self._snapshot: monty.AsyncSnapshot | None = None
        self._dump: bytes | None = None  # of `_snapshot`, while the script has no process
        self._task: asyncio.Task[str | None] | None = None
        self._open_calls: dict[str, tuple[int, ScriptFunction]] = {}  # by name: Monty's id of the call, its function
        self._unawaited_calls: list[ToolCallState] = []
        self._argument_chars = 0
        self._error = _find_redefinition(self._code, functions)  # once it is set, only approved calls go on

    @property
    def _run(self) -> RunView:
        return RunView(self._channel.state)

    async def advance(self) -> str | None:
        """The caller may be cancelled and call again. A snapshot can be resumed only once, so that work goes on."""
        if self._should_stop():
            return None
        if self._task and (output := await asyncio.shield(self._task)) is not None:
            return output
        self._task = asyncio.create_task(self._run_until_blocked())
        return await asyncio.shield(self._task)

    async def suspend(self) -> bool:
        """Replace the worker process with a dump of its state, if the script is blocked on the results of calls."""
        task = self._task
        is_blocked = task and task.done() and not (task.cancelled() or task.exception() or self._error)
        try:
            if not (is_blocked and self._session and isinstance(self._snapshot, monty.AsyncFutureSnapshot)):
                return False
            self._dump = await self._session.dump()
        except monty.MontyError:
            return False
        finally:
            await self.close()
        self._session = None
        self._snapshot = None
        self._task = None
        return len(self._dump) <= MAX_DUMP_BYTES

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)
        with suppress(monty.MontyError):  # the worker process may have died
            await self._exit_stack.aclose()

    async def _run_until_blocked(self) -> str | None:
        if self._error is None:
            try:
                return await self._run_script()
            except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
                self._error = error.display()
            except monty.MontyError as error:
                self._error = str(error)
        if self._retain_approved_calls():
            return None
        raise self._build_failure(self._error)

    def _retain_approved_calls(self) -> bool:
        """Withdraw the calls of a failed script, except those that a person has approved. Return whether any is open.

        As in a reply, an approval stands when a call beside it is denied.
        """
        open_calls = self._channel.state.calls.open
        approved_names = {call.call.id for call in open_calls if call.is_approved and self._channel.is_awaited(call)}
        for name in self._open_calls.keys() - approved_names:
            self._channel.withdraw_call(name)
        return bool(approved_names)

    async def _run_script(self) -> str | None:
        self._snapshot = self._snapshot or await self._start_script()
        while not isinstance(self._snapshot, monty.MontyComplete):
            if self._should_stop() or (snapshot := await self._resume_script(self._snapshot)) is None:
                return None
            self._snapshot = snapshot
        return self._finish_script(self._snapshot)

    async def _start_script(self) -> monty.AsyncSnapshot:
        started_at = self._run.started.at
        pool = await self._exit_stack.enter_async_context(monty.AsyncMonty(max_processes=1))
        checkout = pool.checkout(
            limits={
                "max_feed_duration_secs": self._limits.seconds,
                "max_memory": self._limits.memory_bytes,
                "max_suspensions": 1_000 + SUSPENSIONS_PER_CALL * self._limits.calls,
            },
            os_policy={
                "datetime": datetime.fromtimestamp(started_at, UTC),
                "random_start": {"seed": f"{self._run.id} {started_at}"},
                "sleep": "call_host",  # which refuses it: a timer would race with results, differently on each replay
            },
        )
        self._session = await self._exit_stack.enter_async_context(checkout)
        if self._dump:
            return await self._session.load_snapshot(self._dump, print_callback=self._printed.write)
        return await self._session.feed_start(self._code, print_callback=self._printed.write)

    async def _resume_script(
        self, snapshot: monty.AsyncFunctionSnapshot | monty.AsyncNameLookupSnapshot | monty.AsyncFutureSnapshot
    ) -> monty.AsyncSnapshot | None:
        """Answer what the script is suspended on. Return None if it needs a result that is not ready."""
        if isinstance(snapshot, monty.AsyncNameLookupSnapshot):
            if snapshot.variable_name in self._functions:
                return await snapshot.resume(value=_create_reference(snapshot.variable_name))
            return await snapshot.resume()
        if isinstance(snapshot, monty.AsyncFunctionSnapshot):
            if snapshot.is_os_function:
                return await snapshot.resume_not_handled()
            return await snapshot.resume(self._request_call(snapshot))
        while call := self._channel.pop_result():
            call_id, function = self._open_calls.pop(call.call.id)
            if call_id in snapshot.pending_call_ids:
                return await snapshot.resume({call_id: self._convert_result(call, function)})
            self._unawaited_calls.append(call)
        return None

    def _request_call(self, snapshot: monty.AsyncFunctionSnapshot) -> monty.ExternalResult:
        function = self._functions.get(snapshot.function_name)
        if function is None:
            return {"exception": NameError(self._describe_undefined_name(snapshot.function_name))}
        args, kwargs = snapshot.args, snapshot.kwargs
        self._check_argument_size(estimate_json_size([args, kwargs]))  # before their JSON is allocated
        try:
            check_transferred_value([args, kwargs], self._code)
            arguments = function.encode_arguments(args, kwargs)
        except TypeError as error:
            return {"exception": error}
        ordinal = len(self._channel.requests) + 1
        if ordinal > self._limits.calls:
            raise self._build_failure(f"It exceeded the limit of {self._limits.calls:,} calls")
        self._check_argument_size(len(arguments))
        self._argument_chars += len(arguments)
        try:
            self._channel.request_call(CallRequest(str(ordinal), function.tool, arguments))
        except UsageError:
            raise self._build_failure(DIVERGENCE_ERROR) from None
        self._open_calls[str(ordinal)] = (snapshot.call_id, function)
        return {"future": ...}

    def _check_argument_size(self, added_chars: int) -> None:
        if self._argument_chars + added_chars > self._limits.memory_bytes:
            raise self._build_failure(f"Its arguments exceeded the limit of {self._limits.memory_bytes:,} bytes")

    def _describe_undefined_name(self, name: str) -> str:
        """A tool with `enabled` may be hidden from the model, so the names are listed only if none has it."""
        if any(function.tool.options.enabled for function in self._functions.values()):
            return f"name {name!r} is not defined. Call only the functions that have a stub"
        return f"name {name!r} is not defined. The tools are: {', '.join(self._functions)}"

    def _convert_result(self, call: ToolCallState, function: ScriptFunction) -> monty.ExternalSettledResult:
        assert call.result
        if not call.result.is_error:
            event = self._run.events[call.result_seq]
            result_format = event.result_format if isinstance(event, CallFinished) else ""
            return {"return_value": function.decode_result(call.result.text, result_format)}
        error_class = PermissionError if get_denied_tool(self._run, call) else RuntimeError
        return {"exception": error_class(f"{function.name}: {call.result.text}")}

    def _finish_script(self, completion: monty.MontyComplete) -> str | None:
        """A call starts when it is made, so one that was never awaited is finished too, and not dropped at random."""
        while call := self._channel.pop_result():
            del self._open_calls[call.call.id]
            self._unawaited_calls.append(call)
        if self._open_calls:
            return None
        if not self._has_repeated_recorded_calls():
            raise self._build_failure(DIVERGENCE_ERROR)
        value = format_value(completion.output, self._limits)
        return format_success(self._run, self._printed.get_text(), value, self._unawaited_calls)

    def _should_stop(self) -> bool:
        """A cancelled script is replayed only until the driver knows the tool of each call that it must settle."""
        return self._channel.state.lifecycle.cancelled is not None and self._has_repeated_recorded_calls()

    def _has_repeated_recorded_calls(self) -> bool:
        return self._channel.state.calls.by_name.keys() <= self._channel.requests.keys()

    def _build_failure(self, error: str) -> ProgramFailed:
        return ProgramFailed(redact_secrets(format_failure(self._run, self._printed.get_text(), error.rstrip("."))))


def _find_redefinition(code: str, functions: Mapping[str, ScriptFunction]) -> str | None:
    """A model may copy a stub and invent its body, and the script would then report invented data."""
    for name in TOP_LEVEL_DEFINITION.findall(code):
        if name in functions:
            return f"{name} is already defined. Remove your definition, and call it with `await {name}(...)`."
    return None


def _create_reference(name: str) -> Callable[[], None]:
    """Monty turns a function into a reference, and a call of that reference suspends with the function's name."""

    def reference() -> None:
        """It is never called."""

    reference.__name__ = name
    return reference
