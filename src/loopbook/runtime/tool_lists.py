"""Follows the tool sources of one run. Each list is journaled before the model or a call depends on it."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import lru_cache, partial

from msgspec.structs import replace as replace_event

from ..core.events import Prepared
from ..core.sink import EventSink, make_blob
from ..tools.context import RunContext
from ..tools.sources import ToolBuilder, ToolFeed, build_distinct_tools, list_initial_tools
from .config import AgentConfig

MAX_CACHED_LISTINGS = 16

_make_listing_blob = lru_cache(MAX_CACHED_LISTINGS)(make_blob)


class ToolListChanged(Exception):
    """Leaves the loop between two steps, so that its parts are assembled again with the new tools."""


class ToolListTracker:
    """Provides `config`: the agent's configuration with the current tools of its sources."""

    def __init__(self, config: AgentConfig, sink: EventSink) -> None:
        self.config = config
        self._base_config = config
        self._sink = sink
        self._feeds: list[ToolFeed] = []
        self._listings: list[bytes] = []
        self._refreshed_message_count = len(sink.state.conversation.messages)

    async def open_feeds(self, context: RunContext, exit_stack: AsyncExitStack) -> None:
        for source in self._base_config.tool_sources:
            self._feeds.append(await exit_stack.enter_async_context(source.open_feed(context)))
        await self._update_config()

    async def refresh_tools(self) -> None:
        """Raise `ToolListChanged` if a list has changed. The sources are asked once in each step."""
        message_count = len(self._sink.state.conversation.messages)
        if message_count != self._refreshed_message_count:
            self._refreshed_message_count = message_count
            if await self._update_config():
                raise ToolListChanged

    async def _update_config(self) -> bool:
        listings = [await feed.fetch_listing() for feed in self._feeds]
        if listings == self._listings:
            return False
        self._listings = listings
        builders = [partial(feed.build_tools, listing) for feed, listing in zip(self._feeds, listings, strict=True)]
        self.config = replace_source_tools(self._base_config, builders)
        blobs = tuple(map(_make_listing_blob, listings))
        digests = tuple(blob.digest for blob in blobs)
        previous = self._sink.state.requests.preparation or Prepared()
        if digests != previous.tool_lists:
            event = replace_event(previous, system=None, tool_lists=digests, at=Prepared().at)
            await self._sink.append(event, blobs)
        return True


def replace_source_tools(config: AgentConfig, builders: Sequence[ToolBuilder]) -> AgentConfig:
    """Return `config` with the tools of `builders`, one for each source, in place of the sources' initial tools."""
    initial_tools = list_initial_tools(config.tool_sources)
    initial_names = {tool.name for tool in initial_tools}
    fixed_tools = [tool for name, tool in config.own_tools.items() if name not in initial_names]
    tools = build_distinct_tools(builders, {tool.name for tool in fixed_tools})
    if tools == initial_tools:  # runs then share the encoded prompt prefix
        return config
    answer_tools = [tool for tool in fixed_tools if tool.final and not tool.agent]
    other_tools = [tool for tool in fixed_tools if tool.agent or not tool.final]
    return replace(config, own_tools={tool.name: tool for tool in (*other_tools, *tools, *answer_tools)})
