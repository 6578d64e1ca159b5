"""`WorkflowContext`: the steps that a workflow can take."""

import math
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any, Protocol, overload

import msgspec

from ...core.tool_calls import WAIT_TOOL_NAME
from ...errors import Deferred, UsageError, check_argument_type
from ...journal.run import Run
from ...tools.context import RunContext
from ...tools.definition import Tool, tool
from ...tools.json_text import encode_input
from ..config import AgentConfig
from ..programs.channel import SLEEP_TOOL_NAME, CallRequest
from ..subagents import build_agent_tool
from .interpreter import WorkflowInterpreter
from .steps import MAX_CACHED_FUNCTIONS, get_step_function


class StepAgent[Output](Protocol):
    """What `run_agent` needs of an `Agent`."""

    config: AgentConfig

    def resume(self, id: str) -> Run[Output]: ...


class WorkflowContext:
    """The first argument of a workflow. Each of its methods is a step, whose name must be unique within the run.

    Attributes:
        run_id: The id of the run.
        deps: A copy of the run's `deps`.
        metadata: The run's metadata.
    """

    def __init__(self, interpreter: WorkflowInterpreter, context: RunContext[Any]) -> None:
        self.run_id: str = context.run_id
        self.deps: Any = context.deps
        self.metadata: Mapping[str, str] = context.metadata
        self._interpreter = interpreter

    @overload
    async def step[T](self, name: str, function: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any) -> T: ...
    @overload
    async def step[T](self, name: str, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T: ...
    async def step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function once, as a tool. Its effect, approval and other settings come from `@tool`.

        Args:
            name: The name of the step.
            function: A sync or async function. Without a declared effect it is a write.
            *args: Its arguments, which must be convertible to JSON.
            **kwargs: Its keyword arguments.

        Returns:
            The recorded result, as the function's annotated return type.

        Raises:
            StepFailed: The function raised an exception, or the call was denied or expired.
        """

        def build_request() -> CallRequest:
            if not callable(function):
                raise UsageError(f"Step {name!r} needs a function and its arguments, not a {type(function).__name__}.")
            return CallRequest(name, *get_step_function(function).bind_call(args, kwargs))

        return await self._interpreter.call(
            build_request, lambda text: get_step_function(function).results.decode(text)
        )

    async def run_agent[Output](self, name: str, agent: StepAgent[Output], prompt: str) -> Output:
        """Run an agent as a sub-agent of the workflow, under the workflow's limits as well as its own.

        Args:
            name: The name of the step.
            agent: The agent. Its run is stored in the workflow's journal.
            prompt: The task.

        Returns:
            The agent's output.

        Raises:
            StepFailed: The agent ended without an answer, for another reason than an outage or a shared limit.
        """

        def build_request() -> CallRequest:
            check_argument_type(prompt, str, f"The prompt of step {name!r}", "text")
            arguments = encode_input({"task": prompt}, f"The prompt of step {name!r}", msgspec.json.encode)
            return CallRequest(name, get_agent_tool(agent.config), arguments)

        parse_output: Callable[[str], Any] = agent.config.parse_output or str
        output: Output = await self._interpreter.call(build_request, parse_output)
        return output

    async def sleep(self, name: str, seconds: float) -> None:
        """Wait, without holding a process.

        Args:
            name: The name of the step.
            seconds: The duration, counted from when the step first ran.
        """
        await self.step(name, _sleep, _validate_seconds(seconds))

    async def wait_for_event(self, name: str, *, timeout: float | None = None) -> Any:
        """Wait, without holding a process, for `Journal.emit(run_id, name, payload)`, which may have come earlier.

        Args:
            name: The name of the event, and of the step.
            timeout: The longest wait in seconds, or None for no limit.

        Returns:
            The payload, as JSON types.

        Raises:
            TimeoutError: No event came in time. It is also a `StepFailed`.
        """
        return await self.step(name, _wait_for_event, name, None if timeout is None else _validate_seconds(timeout))


@tool(name=SLEEP_TOOL_NAME, effect="read")
async def _sleep(seconds: float) -> None:
    raise Deferred(seconds, timeout_result="null")


@tool(name=WAIT_TOOL_NAME, effect="read")
async def _wait_for_event(name: str, timeout: float | None) -> Any:
    """The driver finishes this call when the event is in the run's state."""
    raise Deferred(timeout)


def _validate_seconds(seconds: float) -> float:
    if not (isinstance(seconds, int | float) and 0 <= seconds < math.inf):
        raise UsageError(f"A duration is a number of seconds, not {seconds!r}.")
    return seconds


@lru_cache(MAX_CACHED_FUNCTIONS)
def get_agent_tool(config: AgentConfig) -> Tool:
    name = "".join(character if character.isascii() and character.isalnum() else "_" for character in config.name)
    return build_agent_tool(config, name[:64], None, handoff=False, approval=False)
