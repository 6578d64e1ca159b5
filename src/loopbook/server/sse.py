"""Sends a turn as server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .encoder import Events, TurnEncoder
from .refusals import convert_error
from .turns import INTERNAL_ERROR, Turn

KEEPALIVE_INTERVAL_SECONDS = 15.0
HEADERS = {"cache-control": "no-store, no-transform", "x-accel-buffering": "no"}


class TurnResponse(Response):
    """It reads the next change only when the ASGI server has accepted the last, so a slow client has no backlog.

    Args:
        updates: The turn, after each change.
        encoder: The protocol.
        headers: The protocol's headers.
        terminator: The bytes that end a complete stream.
    """

    media_type = "text/event-stream"

    def __init__(
        self, updates: AsyncGenerator[Turn], encoder: TurnEncoder, headers: Mapping[str, str], terminator: bytes = b""
    ) -> None:
        self._updates = updates
        self._encoder = encoder
        self._terminator = terminator
        self.status_code = 200
        self.background = None
        self.init_headers({**HEADERS, **headers})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        sender = asyncio.create_task(self._send_events(send))
        disconnection = asyncio.create_task(_wait_for_disconnect(receive))
        tasks = [sender, disconnection]
        try:
            while True:
                done, _ = await asyncio.wait(tasks, timeout=KEEPALIVE_INTERVAL_SECONDS, return_when="FIRST_COMPLETED")
                if done:
                    break
                await _send_body(send, b": keepalive\n\n")
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if not sender.cancelled():
            await _send_body(send, sender.result() + self._terminator, is_last=True)

    async def _send_events(self, send: Send) -> bytes:
        """Return the last events, which end the turn or report an error."""
        try:
            async with aclosing(self._updates) as updates:
                async for turn in updates:
                    body = _format_events(self._encoder.encode_changes(turn))
                    if turn.outcome:
                        return body
                    if body:
                        await _send_body(send, body)
        except Exception as error:
            convert_error(error)  # logs it
        return _format_events(self._encoder.encode_error(INTERNAL_ERROR))


def _format_events(events: Events) -> bytes:
    return b"".join([b"data: %b\n\n" % msgspec.json.encode(event) for event in events])


async def _send_body(send: Send, body: bytes, *, is_last: bool = False) -> None:
    with suppress(OSError):  # the client has disconnected, which `receive` reports too
        await send({"type": "http.response.body", "body": body, "more_body": not is_last})


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
