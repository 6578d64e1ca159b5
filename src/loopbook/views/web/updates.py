"""Pushes changes and streamed text to the page, over one WebSocket for each tab.

A browser allows six HTTP connections per host across all tabs, and does not count WebSockets among them. It cannot
add a header to one, so the page sends its token as the first message. Each later message lists the runs that it shows.
The server sends `{"type": "changed"}`, after which the page reads what it needs, and the deltas of those runs.
"""

import asyncio
import secrets
from contextlib import aclosing, suppress
from typing import Annotated

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from ...core.events import Delta, ReasoningDelta, TextDelta
from ...errors import LoopbookError
from ...journal import Journal, activity

REVISION_INTERVAL_SECONDS = 0.25
TOKEN_TIMEOUT_SECONDS = 10
UNAUTHORIZED_CLOSE_CODE = 4401
MAX_MESSAGE_BYTES = 64 * 1024

_RunIds = Annotated[list[str], msgspec.Meta(max_length=16)]


class UpdateHub:
    """While a socket is open, one task watches the whole journal, for all the sockets."""

    def __init__(self, journal: Journal, token: str) -> None:
        self._journal = journal
        self._token = token
        self._sockets: set[web.WebSocketResponse] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._next_change = asyncio.Event()  # replaced at each change
        self._is_change_assumed = False

    async def handle_socket(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(heartbeat=30, max_msg_size=MAX_MESSAGE_BYTES, compress=False)
        await socket.prepare(request)
        if not await self._receive_token(socket):
            await socket.close(code=UNAUTHORIZED_CLOSE_CODE)
            return socket
        self._sockets.add(socket)
        self._watcher = self._watcher or asyncio.create_task(self._watch_journal())
        try:
            with suppress(msgspec.DecodeError):
                await self._serve_socket(socket)
        finally:
            self._sockets.discard(socket)
            if not self._sockets and self._watcher:
                self._watcher.cancel()
                self._watcher = None
        return socket

    async def close_sockets(self, _: web.Application) -> None:
        await asyncio.gather(*(socket.close(code=WSCloseCode.GOING_AWAY) for socket in self._sockets))

    async def _receive_token(self, socket: web.WebSocketResponse) -> bool:
        try:
            message = await socket.receive(TOKEN_TIMEOUT_SECONDS)
        except TimeoutError:
            return False
        return message.type is WSMsgType.TEXT and secrets.compare_digest(message.data.encode(), self._token.encode())

    async def _serve_socket(self, socket: web.WebSocketResponse) -> None:
        notifier = asyncio.create_task(self._send_changes(socket))
        followers: dict[str, asyncio.Task[None]] = {}
        try:
            async for message in socket:
                if message.type is not WSMsgType.TEXT:
                    break
                run_ids = set(msgspec.json.decode(message.data, type=_RunIds))
                for run_id in followers.keys() - run_ids:
                    followers.pop(run_id).cancel()
                for run_id in run_ids - followers.keys():
                    followers[run_id] = asyncio.create_task(self._follow_run(socket, run_id))
                    # If the run is created and deleted between two polls, the revision is the same in both.
                    self._is_change_assumed = True
        finally:
            for task in (notifier, *followers.values()):
                task.cancel()

    async def _watch_journal(self) -> None:
        revision = None
        while True:
            previous_revision = None if self._is_change_assumed else revision
            self._is_change_assumed = False
            try:
                revision = await asyncio.to_thread(activity.compute_journal_revision, self._journal)
            except LoopbookError:  # the page then reads, and gets the error itself
                revision = None
            if revision != previous_revision:
                self._next_change.set()
                self._next_change = asyncio.Event()
            await asyncio.sleep(REVISION_INTERVAL_SECONDS)

    async def _send_changes(self, socket: web.WebSocketResponse) -> None:
        """The first message covers what changed before the socket opened."""
        with suppress(ConnectionError):
            while True:
                next_change = self._next_change
                await socket.send_json({"type": "changed"})
                await next_change.wait()

    async def _follow_run(self, socket: web.WebSocketResponse, run_id: str) -> None:
        """A subscription ends when its run does, so a change of the journal starts another."""
        with suppress(ConnectionError, LoopbookError):
            last_seq, request_count = await asyncio.to_thread(activity.load_position, self._journal, run_id)
            while True:
                next_change = self._next_change
                async with aclosing(self._journal.asubscribe(run_id, after=last_seq)) as items:
                    async for item in items:
                        if isinstance(item, TextDelta | ReasoningDelta):
                            delta = {"type": item.kind, "run": run_id, "request": request_count, "text": item.text}
                            await socket.send_json(delta)
                        elif not isinstance(item, Delta):
                            last_seq = item.seq
                            request_count += item.kind == "requested"
                            await socket.send_json({"type": "changed", "run": run_id})
                await next_change.wait()
