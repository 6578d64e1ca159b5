"""Tools that the client executes. They are the only deferred calls that a client may complete."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, NoReturn

from msgspec.structs import replace as replace_struct

from ..errors import Deferred
from ..runtime.config import AgentConfig
from ..tools.definition import Tool, as_tool


class FrontendTool(Tool):
    """A tool whose result comes from the client."""


def frontend_tool(function: Callable[..., Any] | Tool, /, *, timeout: float | None = None) -> Tool:
    """Declare a tool that the client executes. Each call is deferred until the client posts its result.

    Args:
        function: Gives the name, description, parameters and `tool` settings. Its body is never executed.
        timeout: The seconds after which a call ends with an error result, or None for no timeout.

    Returns:
        The tool, for `Agent(tools=...)`.

    Raises:
        UsageError: `function` cannot be a tool, or `timeout` is invalid.
    """
    Deferred(timeout)  # validates `timeout`

    async def defer_call() -> NoReturn:
        raise Deferred(timeout)

    template = as_tool(function)
    # The part that runs on the server has no effect, so an interruption must not leave it in doubt.
    effect = "idempotent" if template.declaration.effect == "write" else template.declaration.effect
    changes: dict[str, Any] = {
        "declaration": replace_struct(template.declaration, effect=effect),
        "options": replace(template.options, effect=effect),
        "bind": lambda arguments, context: defer_call,
        "is_async": True,
    }
    return FrontendTool(**{field.name: getattr(template, field.name) for field in fields(template)} | changes)


def list_frontend_tools(config: AgentConfig) -> set[tuple[str, str]]:
    """Return the agent name and the tool name of each frontend tool of `config` and its sub-agents."""
    names = set()
    for member in config.own_tools.values():
        if isinstance(member, FrontendTool):
            names.add((config.name, member.name))
        elif member.agent:
            names |= list_frontend_tools(member.agent)
    return names
