"""A scripted model that pauses in the middle of its first reply."""

import asyncio
import threading

from loopbook.testing import ScriptedModel

from .waiting import POLL_SECONDS

STREAMED_TEXT = "The first 32 characters are sent"
FULL_TEXT = f"{STREAMED_TEXT}, and the rest follows later."


class GatedModel(ScriptedModel):
    """Streams `STREAMED_TEXT`, sets `paused`, and completes `FULL_TEXT` once `release` is set."""

    def __init__(self, *later_replies, **options):
        super().__init__(FULL_TEXT, *later_replies, **options)
        self.paused = threading.Event()
        self.release = threading.Event()

    async def post(self, body, key, feed):
        if self.paused.is_set():
            return await super().post(body, key, feed)
        chunks = []
        response = await super().post(body, key, chunks.append)
        for chunk in chunks[:3]:
            feed(chunk)
        self.paused.set()
        while not self.release.is_set():
            await asyncio.sleep(POLL_SECONDS)
        for chunk in chunks[3:]:
            feed(chunk)
        return response
