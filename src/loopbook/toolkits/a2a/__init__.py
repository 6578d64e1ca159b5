"""Uses a remote A2A agent as a tool. It needs the `a2a` extra."""

from importlib.util import find_spec
from typing import Any

from yarl import URL

from ...core.messages import split_content
from ...errors import MissingExtra, UsageError
from ...tools.context import ToolContext
from ...tools.definition import Tool, as_tool, tool

__all__ = ["remote_agent"]


def remote_agent(url: str, *, name: str, description: str, token: str | None = None, timeout: float = 600) -> Tool:
    """Make a tool that gives a task to an A2A agent. It is a write, and connects only when it is called.

    Args:
        url: The base URL of the agent, below which is `/.well-known/agent-card.json`.
        name: The name of the tool.
        description: What the remote agent does, for the calling model.
        token: A bearer token. It is sent only to the origin of `url`.
        timeout: The limit in seconds on one call.

    Returns:
        A tool with the parameters `message` and, to answer a question of the remote agent, `task_id`.

    Raises:
        MissingExtra: The `a2a` extra is not installed.
        UsageError: `url`, `name` or `timeout` is invalid.
    """
    if not find_spec("a2a"):
        raise MissingExtra("a2a")
    if URL(url).scheme not in ("http", "https") or not URL(url).host:
        raise UsageError(f"url must be an http or https URL, not {url!r:.80}.")

    @tool(name=name, description=description, timeout=timeout)
    async def call_remote_agent(context: ToolContext[Any], message: str, task_id: str = "") -> object:
        """Give the remote agent a task.

        Args:
            message: The task, with all that the agent needs to know, or the answer to its question.
            task_id: Only when answering: the id of the task that asked.
        """
        from .client import send_message

        text, media = split_content(await send_message(url, token, context.key, message, task_id))
        return [text, *media] if media else text

    return as_tool(call_remote_agent)
