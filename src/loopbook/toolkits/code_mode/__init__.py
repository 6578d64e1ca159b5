"""Code mode: the model writes a Python script that calls tools, and each of those calls is journaled."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, overload

from ...core.limits import Limits
from ...core.window import Context
from ...errors import MissingExtra, UsageError
from ...runtime.config import AgentConfig
from ...runtime.programs.channel import Program
from ...tools.definition import Tool, as_tool, tool
from ...tools.hooks import Hooks
from ...tools.instructions import list_instructions
from ...tools.sources import ToolSource
from .functions import ScriptFunction, build_script_functions
from .limits import ScriptLimits
from .source import ScriptSource
from .stubs import format_stubs

__all__ = ["ScriptLimits", "code_mode"]

DESCRIPTION = """\
Run a Python script that calls the functions below, which are already defined. Do the whole task in one script \
where you can: loop, filter and aggregate there. You see only what it prints and the value of its last expression.
- `await` each call, at the top level or in an async function. `asyncio.gather` runs calls concurrently.
- Results are JSON values: use `record["field"]`. A failed call raises RuntimeError, and a denied one PermissionError.
- You can import asyncio, json, re, math and datetime. There are no files, network, environment, sleep or third-party \
packages. No variable outlives a script. It may make {max_calls:,} calls.

```python
{stubs}
```"""


@overload
def code_mode(tools: Iterable[Callable[..., Any] | Tool], *, name: str = ..., limits: ScriptLimits = ...) -> Tool: ...
@overload
def code_mode(
    tools: Iterable[Callable[..., Any] | Tool | ToolSource], *, name: str = ..., limits: ScriptLimits = ...
) -> Tool | ToolSource: ...
def code_mode(
    tools: Iterable[Callable[..., Any] | Tool | ToolSource],
    *,
    name: str = "run_code",
    limits: ScriptLimits = ScriptLimits(),  # noqa: B008 (frozen)
) -> Tool | ToolSource:
    """Let the model call `tools` from a sandboxed Python script.

    Args:
        tools: What a script can call: functions, MCP tools, MCP `Server` objects, sub-agents and workflows.
        name: The name of the tool for the model.
        limits: The limits on each script.

    Returns:
        The tool `run_code(code)`. It is a read if all of `tools` are reads. If `tools` has a `Server`, the result is
        an item for `Agent(tools=...)` that builds this tool for each run.

    Raises:
        UsageError: `tools` is empty or has a handoff, two tools have one name, or the `code-mode` extra is not
            installed.
    """
    if not find_spec("pydantic_monty"):
        raise MissingExtra("code-mode")
    if not isinstance(tools, Iterable):
        raise UsageError(f"tools must be a list of functions, not {tools!r:.80}.")
    if not isinstance(limits, ScriptLimits):
        raise UsageError(f"limits must be a ScriptLimits, not {limits!r:.80}.")
    items = list(tools)
    sources = [item for item in items if isinstance(item, ToolSource)]
    functions = [item for item in items if not isinstance(item, ToolSource)]
    build_script_tool = partial(_build_script_tool, name=name, limits=limits)
    if sources:
        return ScriptSource(functions, sources, build_script_tool)
    return build_script_tool(functions)


def _build_script_tool(tools: Sequence[Callable[..., Any] | Tool], *, name: str, limits: ScriptLimits) -> Tool:
    from .interpreter import ScriptInterpreter

    functions = build_script_functions(tools)
    own_tools = {function.tool.name: function.tool for function in functions.values()}
    declarations = [own_tool.declaration for own_tool in own_tools.values()]
    reads = [declaration for declaration in declarations if declaration.effect == "read"]
    # The write lock serializes writes. Nothing else would keep a read with `parallel=False` from overlapping.
    concurrency = limits.concurrency if all(read.parallel for read in reads) else 1
    program = Program(
        partial(ScriptInterpreter, functions, limits),
        str,
        concurrency,
        inherits_hooks=True,
        uses_context=False,
        hide_stubs=partial(_hide_stubs, functions.values()),
    )
    config = AgentConfig(name, (), "", own_tools, None, Limits(steps=None), Context(), Hooks(), (), program=program)

    def run_code(code: str) -> None:
        """Only its signature is used."""

    is_read = len(reads) == len(declarations)
    declare = tool(
        name=name,
        description=DESCRIPTION.format(max_calls=limits.calls, stubs=format_stubs(functions.values())),
        effect="read" if is_read else "write",
        parallel=is_read and all(read.parallel for read in reads),
    )
    return replace(as_tool(declare(run_code)), agent=config, instructions=_join_instructions(functions.values()))


def _join_instructions(functions: Iterable[ScriptFunction]) -> str:
    return "\n\n".join(list_instructions(function.tool for function in functions))


def _hide_stubs(functions: Collection[ScriptFunction], run_code: Tool, hidden_names: set[str]) -> Tool:
    """`tool(description=...)` may have replaced the text around the stubs, so only they are substituted."""
    visible_functions = [function for function in functions if function.tool.name not in hidden_names]
    description = run_code.declaration.description.replace(format_stubs(functions), format_stubs(visible_functions))
    return replace(tool(description=description)(run_code), instructions=_join_instructions(visible_functions))
