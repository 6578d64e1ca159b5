"""The clients of some servers on one event loop, and the tools that they offer."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Any

import msgspec

from ...errors import ToolError
from ...tools.definition import Tool
from .adapter import adapt_tool, assign_tool_names, format_instructions
from .client import ReconnectingClient
from .listing import Listing
from .operations import call_tool
from .server import Server


class ServerGroup:
    """A `ToolFeed`. Its clients live on the event loop of `start_clients`, and any other loop can use them."""

    def __init__(self, servers: Sequence[Server], reserved_names: Collection[str] = ()) -> None:
        self.servers = servers
        self.initial_tools: list[Tool] = []
        self._reserved_names = reserved_names
        self._clients: list[ReconnectingClient] = []
        self._loop: asyncio.AbstractEventLoop | None = None  # set while the clients are open
        self._initial_listing = b""
        self._listing_parts: list[bytes] = []
        self._listing = b"[]"

    async def start_clients(self) -> None:
        self._loop = asyncio.get_running_loop()
        for server in self.servers:
            self._clients.append(ReconnectingClient(server))
        await asyncio.gather(*(client.wait_until_started() for client in self._clients))
        listing = self._join_listings()
        self.initial_tools = self.build_tools(listing, ())
        self._initial_listing = listing

    async def close_clients(self) -> None:
        self._loop = None
        await asyncio.gather(*(client.close() for client in self._clients))

    async def run_operation[Result](
        self, server_index: int, operation: Callable[..., Awaitable[Result]], *args: Any, **kwargs: Any
    ) -> Result:
        """Call `operation` on the clients' event loop, with the client of a server as its first argument."""
        loop = self._loop
        if loop is None:
            raise ToolError(f"Not run: the connection to {self.servers[server_index].label} has been closed.")

        async def run_on_loop() -> Result:
            return await operation(self._clients[server_index], *args, **kwargs)

        if loop is asyncio.get_running_loop():
            return await run_on_loop()
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run_on_loop(), loop))

    async def fetch_listing(self) -> bytes:
        stale_indexes = [index for index, client in enumerate(self._clients) if client.is_listing_stale]
        if stale_indexes and self._loop:
            refreshes = (self.run_operation(index, ReconnectingClient.refresh_listing) for index in stale_indexes)
            await asyncio.gather(*refreshes, return_exceptions=True)  # the connection may close meanwhile
        return self._join_listings()

    def _join_listings(self) -> bytes:
        parts = [client.listing for client in self._clients]
        if parts != self._listing_parts:
            self._listing = b"[" + b",".join(parts) + b"]"
            self._listing_parts = parts
        return self._listing

    def build_tools(self, listing: bytes, reserved_names: Collection[str]) -> list[Tool]:
        if listing == self._initial_listing and not any(tool.name in reserved_names for tool in self.initial_tools):
            return self.initial_tools
        # In a replay, today's servers may be fewer or more than the recorded ones.
        listings = list(zip(self.servers, msgspec.json.decode(listing, type=list[Listing]), strict=False))
        specs = [(server, spec) for server, server_listing in listings for spec in server_listing.tools]
        remaining_names = iter(assign_tool_names(specs, {*self._reserved_names, *reserved_names}))
        tools = []
        for index, (server, server_listing) in enumerate(listings):
            specs_by_name = {next(remaining_names): spec for spec in server_listing.tools}
            instructions = partial(format_instructions, server_listing.instructions)
            caller = partial(self.run_operation, index, call_tool)
            tools += [adapt_tool(name, server, spec, caller, instructions) for name, spec in specs_by_name.items()]
        return tools
