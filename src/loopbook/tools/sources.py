"""Sources of tools whose list can change while an agent lives, or differ between runs."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from .context import RunContext
from .definition import Tool

type ToolBuilder = Callable[[Collection[str]], Sequence[Tool]]  # receives the names that are reserved


class ToolFeed(Protocol):
    """A source while one run uses it."""

    async def fetch_listing(self) -> bytes:
        """Return the current list of tools as JSON. It is journaled, so it contains no credential."""

    def build_tools(self, listing: bytes, reserved_names: Collection[str]) -> list[Tool]:
        """Return the tools of `listing`. None of them has one of `reserved_names`."""


class ToolSource:
    """An item of `Agent(tools=...)` that supplies tools to each run."""

    def get_initial_tools(self) -> Sequence[Tool]:
        """Internal: the tools that are known before a run starts."""
        return ()

    def open_feed(self, context: RunContext[Any]) -> AbstractAsyncContextManager[ToolFeed]:
        """Internal: return a context manager that is entered whenever a process takes a run."""
        raise NotImplementedError

    def restore_tools(self, listing: bytes, reserved_names: Collection[str]) -> list[Tool]:
        """Internal: return the tools of a journaled `listing` for a replay, which calls none of them."""
        raise NotImplementedError


class ToolList(list[Tool]):
    """The initial tools of `source`. An agent that gets this list unmodified follows the changes of `source`."""

    def __init__(self, source: ToolSource) -> None:
        super().__init__(source.get_initial_tools())
        self.source = source


def split_tool_sources(*collections: Iterable[Any]) -> tuple[list[Any], tuple[ToolSource, ...]]:
    """Return the items of `collections` that are not sources, and the sources."""
    items: list[Any] = []
    sources: list[ToolSource] = []
    for collection in collections:
        for item in [collection] if isinstance(collection, ToolList) else collection:
            if isinstance(item, ToolSource):
                sources.append(item)
            elif not isinstance(item, ToolList):
                items.append(item)
            elif item == list(item.source.get_initial_tools()):
                sources.append(item.source)
            else:  # a new tool would bypass the selection or the settings that the caller has applied
                items += item
    return items, tuple(sources)


def list_initial_tools(sources: Iterable[ToolSource]) -> list[Tool]:
    return [tool for source in sources for tool in source.get_initial_tools()]


def build_distinct_tools(builders: Sequence[ToolBuilder], reserved_names: set[str]) -> list[Tool]:
    """Return the tools of `builders`. A name that two of them use is reserved, so that neither keeps it."""
    tools = [tool for build_tools in builders for tool in build_tools(reserved_names)]
    name_counts = Counter(tool.name for tool in tools)
    if shared_names := {name for name, count in name_counts.items() if count > 1}:
        tools = [tool for build_tools in builders for tool in build_tools(reserved_names | shared_names)]
    return tools
