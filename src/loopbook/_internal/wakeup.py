"""An event that any thread can set, and that one coroutine waits for."""

import asyncio
from contextlib import suppress


class Wakeup:
    """It belongs to the event loop that is running when it is created."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._event = asyncio.Event()
        self._is_scheduled = False

    def set(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            with suppress(RuntimeError):  # the event loop has closed
                self._loop.call_soon_threadsafe(self._event.set)

    async def wait(self, timeout: float | None = None) -> None:
        """Return once `set` has been called since the last wait, or after `timeout` seconds."""
        timer = None if timeout is None else self._loop.call_later(timeout, self._event.set)
        try:
            await self._event.wait()
        finally:
            if timer:
                timer.cancel()
        self._event.clear()
        self._is_scheduled = False
