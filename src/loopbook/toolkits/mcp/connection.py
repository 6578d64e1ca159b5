"""Runs the clients on a dedicated event loop, so that any thread, loop or task can open, use and close them."""

import asyncio
import atexit
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from ...errors import UsageError
from ...tools.context import RunContext
from ...tools.definition import Tool
from ...tools.sources import ToolFeed, ToolList, ToolSource
from .content import ServerContent
from .group import ServerGroup
from .server import Server


class _SharedSource(ToolSource):
    """Gives every run the same clients."""

    def __init__(self, group: ServerGroup) -> None:
        self._group = group

    def get_initial_tools(self) -> Sequence[Tool]:
        return self._group.initial_tools

    def open_feed(self, context: RunContext[Any]) -> AbstractAsyncContextManager[ToolFeed]:
        return nullcontext(self._group)

    def restore_tools(self, listing: bytes, reserved_names: Collection[str]) -> list[Tool]:
        return self._group.build_tools(listing, reserved_names)


class Connection(ServerContent):
    """A sync and async context manager that yields the servers' tools, and stops the servers on exit."""

    def __init__(self, servers: Sequence[Server], reserved_names: Collection[str]) -> None:
        super().__init__(ServerGroup(servers, reserved_names))
        self._tools: Future[ToolList] = _create_uncancellable_future()
        self._close_requested: Future[None] = _create_uncancellable_future()
        self._closed: Future[None] = _create_uncancellable_future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._run_clients()), name="loopbook-mcp", daemon=True
        )

    def __enter__(self) -> ToolList:
        self._start_thread()
        try:
            while not self._tools.done():
                wait([self._tools], timeout=1)  # on Windows, Ctrl-C does not interrupt a wait without a timeout
            return self._tools.result()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self._request_close()
        self._closed.result()

    async def __aenter__(self) -> ToolList:
        self._start_thread()
        try:
            return await asyncio.wrap_future(self._tools)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._request_close()
        await asyncio.wrap_future(self._closed)

    def _start_thread(self) -> None:
        if self._thread.ident:
            raise UsageError("An MCP connection can be entered only once. Call connect again.")
        atexit.register(self.__exit__)
        self._thread.start()

    def _request_close(self) -> None:
        atexit.unregister(self.__exit__)
        if not self._close_requested.done():
            self._close_requested.set_result(None)

    async def _run_clients(self) -> None:
        startup = asyncio.create_task(self._publish_tools())
        try:
            await asyncio.wrap_future(self._close_requested)
            startup.cancel()
            await self._group.close_clients()
        finally:
            self._closed.set_result(None)

    async def _publish_tools(self) -> None:
        try:
            await self._group.start_clients()
            self._tools.set_result(ToolList(_SharedSource(self._group)))
        except Exception as error:
            self._tools.set_exception(error)


def _create_uncancellable_future() -> Future[Any]:
    """Cancelling a task that awaits this future does not cancel the future."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future
