"""A clock that tests can move forward."""

import asyncio
import threading
from contextlib import suppress

from loopbook._internal.clock import Clock


class FakeClock(Clock):
    """The system's clock plus an offset. `sleep` adds to the offset and returns at once; so does `advance`."""

    def __init__(self):
        self.sleeps = []
        self._offset = 0.0
        self._timeouts = []
        self._lock = threading.Lock()

    def time(self):
        return super().time() + self._offset

    def monotonic(self):
        return super().monotonic() + self._offset

    async def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.advance(seconds)
        await asyncio.sleep(0.001)  # lets an expired timeout interrupt the sleep

    def timeout(self, seconds):
        timeout = asyncio.timeout(seconds)
        if seconds is not None:
            with self._lock:
                self._timeouts.append((self.monotonic() + seconds, timeout, asyncio.get_running_loop()))
        return timeout

    def advance(self, seconds):
        """Move the clock forward, and expire the timeouts that are then due. Any thread may call this."""
        with self._lock:
            self._offset += seconds
            now = self.monotonic()
            due = [entry for entry in self._timeouts if entry[0] <= now]
            self._timeouts = [entry for entry in self._timeouts if entry[0] > now]
        for _, timeout, loop in due:
            with suppress(RuntimeError):  # its event loop has closed
                loop.call_soon_threadsafe(_expire_timeout, timeout)


def _expire_timeout(timeout):
    with suppress(RuntimeError):  # its block has ended
        timeout.reschedule(0)
