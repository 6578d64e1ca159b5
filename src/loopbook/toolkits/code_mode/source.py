"""Code mode over tools that are known only when a run has connected, such as those of an MCP `Server`."""

from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from ...errors import UsageError
from ...tools.context import RunContext
from ...tools.definition import Tool, get_tool_name
from ...tools.sources import ToolBuilder, ToolFeed, ToolSource, build_distinct_tools


@dataclass(frozen=True)
class ScriptSource(ToolSource):
    """Supplies one tool, whose scripts call `fixed_tools` and the current tools of `sources`."""

    fixed_tools: Sequence[Callable[..., Any] | Tool]
    sources: Sequence[ToolSource]
    build_script_tool: Callable[[Sequence[Callable[..., Any] | Tool]], Tool]

    @asynccontextmanager
    async def open_feed(self, context: RunContext[Any]) -> AsyncIterator[ToolFeed]:
        async with AsyncExitStack() as stack:
            feeds = [await stack.enter_async_context(source.open_feed(context)) for source in self.sources]
            yield _ScriptFeed(self, feeds)

    def restore_tools(self, listing: bytes, reserved_names: Collection[str]) -> list[Tool]:
        return self.combine_tools([source.restore_tools for source in self.sources], listing, reserved_names)

    def combine_tools(
        self, builders: Sequence[Callable[..., list[Tool]]], listing: bytes, reserved_names: Collection[str]
    ) -> list[Tool]:
        """Return the script tool, unless it would have no function. `listing` has an item for each of `builders`."""
        parts = msgspec.json.decode(listing, type=list[msgspec.Raw])
        bound: list[ToolBuilder] = [partial(build, bytes(part)) for build, part in zip(builders, parts, strict=False)]
        tools = [*self.fixed_tools, *build_distinct_tools(bound, set(map(get_tool_name, self.fixed_tools)))]
        if not tools:
            return []
        script_tool = self.build_script_tool(tools)
        if script_tool.name in reserved_names:
            raise UsageError(f"Two tools have the name {script_tool.name!r}. Set code_mode(name=...).")
        return [script_tool]


@dataclass(frozen=True)
class _ScriptFeed:
    source: ScriptSource
    feeds: Sequence[ToolFeed]

    async def fetch_listing(self) -> bytes:
        return msgspec.json.encode([msgspec.Raw(await feed.fetch_listing()) for feed in self.feeds])

    def build_tools(self, listing: bytes, reserved_names: Collection[str]) -> list[Tool]:
        return self.source.combine_tools([feed.build_tools for feed in self.feeds], listing, reserved_names)
