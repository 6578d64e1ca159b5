"""An async semaphore that tasks on different event loops can share."""

import asyncio
import threading
from collections import OrderedDict
from contextlib import suppress


class CrossLoopSemaphore:
    """Admits tasks in order of arrival. As an async context manager, it is a lock."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # garbage collection of an abandoned task can call `release` at any point
        self._holder_count = 0
        self._limits_by_waiter: OrderedDict[asyncio.Future[None], int] = OrderedDict()

    async def acquire(self, limit: int) -> None:
        """Wait until fewer than `limit` tasks hold the semaphore."""
        with self._lock:
            if not self._limits_by_waiter and self._holder_count < limit:
                self._holder_count += 1
                return
            waiter = asyncio.get_running_loop().create_future()
            self._limits_by_waiter[waiter] = limit
        try:
            await waiter
        except asyncio.CancelledError:
            with self._lock:
                if self._limits_by_waiter.pop(waiter, None) is None:  # it had already been admitted
                    self._holder_count -= 1
                self._admit_waiters()
            raise

    def release(self) -> None:
        with self._lock:
            self._holder_count -= 1
            self._admit_waiters()

    def _admit_waiters(self) -> None:
        while self._limits_by_waiter and self._holder_count < next(iter(self._limits_by_waiter.values())):
            waiter, _ = self._limits_by_waiter.popitem(last=False)
            with suppress(RuntimeError):  # its event loop has closed
                waiter.get_loop().call_soon_threadsafe(_wake_waiter, waiter)
                self._holder_count += 1

    async def __aenter__(self) -> None:
        await self.acquire(1)

    async def __aexit__(self, *_: object) -> None:
        self.release()


def _wake_waiter(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
