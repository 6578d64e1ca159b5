"""The web search that a provider runs on its own servers."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..errors import UsageError


@dataclass(frozen=True)
class WebSearch:
    """An item of `Agent(tools=[...])` that lets the model use its provider's web search.

    The provider runs each search while it writes the reply, so hooks and approvals do not apply. The sources are in
    `message.citations`, and the fee is part of the run's cost. A run raises `UsageError` before its first request if
    one of the agent's models is on a host that has no web search.
    """


def split_web_search[T](tools: Iterable[T | WebSearch]) -> tuple[list[T], bool]:
    """Return the tools that loopbook executes, and whether `tools` also has a `WebSearch`."""
    items = list(tools)
    if any(item is WebSearch for item in items):
        raise UsageError("tools has the class WebSearch. Pass an instance: WebSearch().")
    own_tools = [item for item in items if not isinstance(item, WebSearch)]
    return own_tools, len(own_tools) < len(items)
