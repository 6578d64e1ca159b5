"""The interface between a program and the run that executes its calls.

A program is resumed by replay: it runs from its start, and each call that it has made before gets its recorded result.
Results are delivered one at a time, in the order in which they were recorded, so a race has the same winner each time.
"""

import json
from collections import OrderedDict
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from typing import Any, NamedTuple, Protocol

from ...core.events import Cancelled
from ...core.state import RunState
from ...core.tool_calls import ToolCallState
from ...errors import UsageError
from ...tools.definition import Tool

SLEEP_TOOL_NAME = "sleep"


class CallRequest(NamedTuple):
    name: str  # unique within the run
    tool: Tool
    arguments: str  # a JSON object


class ProgramFailed(Exception):
    """The program has ended without a result, and would do so again on replay. The run is `failed`."""


class Interpreter(Protocol):
    """One execution of a program, in one process."""

    async def advance(self) -> str | None:
        """Run until the program needs a result that is not ready. Return its output if it has ended."""

    async def suspend(self) -> bool:
        """Release any process while the run waits. Return whether `advance` can continue later, on any event loop."""

    async def close(self) -> None:
        """Discard the execution, which may be suspended."""


@dataclass(frozen=True)
class Program:
    """What an agent's configuration has in place of a model."""

    create_interpreter: Callable[[str, CallChannel, Any], Interpreter]  # from the input, the channel and a RunContext
    parse_output: Callable[[str], Any]
    concurrency: int  # the most calls in flight
    inherits_hooks: bool = False  # whether the calling agent's hooks see its calls
    encode_input: Callable[[Any], str] = str  # from what a user passes in place of a prompt; raises `UsageError`
    uses_context: bool = True  # whether its own code receives the `RunContext`
    hide_stubs: Callable[[Tool, set[str]], Tool] | None = None  # removes the named tools from its own tool's texts
    find_tools: Callable[[], list[Tool]] = list  # those that its code refers to, if it has no `own_tools`

    def map_tools(self, transform: Callable[[Tool], Tool]) -> Program:
        """Return a copy in which each call executes `transform(tool)` in place of the tool that it requests."""

        def create_interpreter(text: str, channel: CallChannel, context: Any) -> Interpreter:
            channel.tool_transforms.insert(0, transform)
            return self.create_interpreter(text, channel, context)

        def find_tools() -> list[Tool]:
            return [transform(tool) for tool in self.find_tools()]

        return replace(self, create_interpreter=create_interpreter, find_tools=find_tools)


class CallChannel:
    """Holds a program's requests until the driver executes them, and their results until the program reads them."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self.requests: dict[str, CallRequest] = {}
        self.tool_transforms: list[Callable[[Tool], Tool]] = []
        self._unopened: OrderedDict[str, CallRequest] = OrderedDict()
        self._ready_results: list[tuple[int, int, ToolCallState]] = []  # a heap, by `result_seq` and position
        self._awaited_names: set[str] = set()
        self._collected_count = len(state.calls.finished)

    def request_call(self, request: CallRequest) -> None:
        """Raises `UsageError` if the name is taken, or if the recorded call with that name was a different one."""
        if request.name in self.requests:
            raise UsageError(f"Two steps are named {request.name!r}. Give each step of a run its own name.")
        call = self.state.calls.by_name.get(request.name)
        if call and self._was_cancelled_without_effect(call):
            call = None
        if call:
            _check_same_call(request, call)
        self.requests[request.name] = request
        if call and call.result:
            self._push_result(call)
            return
        self._awaited_names.add(request.name)
        if call is None:
            self._unopened[request.name] = request

    def _was_cancelled_without_effect(self, call: ToolCallState) -> bool:
        if call.result is None or not isinstance(self.state.events[call.result_seq], Cancelled):
            return False
        return call.effect in (None, "read") and not self.state.lifecycle.cancelled

    def withdraw_call(self, name: str) -> None:
        """The program no longer awaits this call, so it must not start."""
        self._awaited_names.discard(name)
        self._unopened.pop(name, None)

    def build_tool(self, call: ToolCallState) -> Tool | None:
        """Return the tool that executes `call`, or None if the program has not requested it."""
        request = self.requests.get(call.call.id)
        if request is None:
            return None
        tool = request.tool
        for transform in self.tool_transforms:
            tool = transform(tool)
        return tool

    def is_awaited(self, call: ToolCallState) -> bool:
        return call.call.id in self._awaited_names

    def _push_result(self, call: ToolCallState) -> None:
        """A cancel gives several calls their results in one event, so the position breaks ties."""
        heappush(self._ready_results, (call.result_seq, call.position, call))

    def pop_result(self) -> ToolCallState | None:
        """Return the finished call that the program must see next, or None if no result is ready."""
        return heappop(self._ready_results)[-1] if self._ready_results else None

    @property
    def has_unopened_requests(self) -> bool:
        return bool(self._unopened)

    def pop_unopened_request(self) -> CallRequest | None:
        return self._unopened.popitem(last=False)[1] if self._unopened else None

    def collect_results(self, executing_calls: Container[ToolCallState]) -> None:
        """Make the new results ready, up to the first of `executing_calls`, whose result may not be committed yet."""
        for call in self.state.calls.finished[self._collected_count :]:
            if call in executing_calls:
                return
            self._collected_count += 1
            if self.is_awaited(call) and call.call.id not in self._unopened:
                self._awaited_names.remove(call.call.id)
                self._push_result(call)


def _normalize_arguments(text: str) -> str:
    """Comparing the parsed values would equate `true` and 1. The order of keys and the form of 1.0 do not matter."""
    return json.dumps(json.loads(text, parse_float=_parse_number), sort_keys=True)


def _parse_number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _check_same_call(request: CallRequest, call: ToolCallState) -> None:
    recorded = call.call
    has_same_arguments = recorded.arguments == request.arguments or (
        _normalize_arguments(recorded.arguments) == _normalize_arguments(request.arguments)
    )
    if recorded.tool != request.tool.name or not has_same_arguments:
        raise UsageError(
            f"The step {request.name!r} was recorded as {recorded.tool} {recorded.arguments[:300]}, but is now "
            f"{request.tool.name} {request.arguments[:300]}. Compute values such as the time inside a step. "
            "To run the changed step, give it a new name."
        )
