"""The source of time for timestamps, deadlines and backoff. Tests replace it, so that they need not wait.

asyncio is imported on first use, because the commands that only read the journal need no event loop.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio


class Clock:
    """The system's clocks."""

    def time(self) -> float:
        """Seconds since 1970."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)

    def timeout(self, seconds: float | None) -> asyncio.Timeout:
        """Like `asyncio.timeout`, on this clock."""
        import asyncio

        return asyncio.timeout(seconds)


_SYSTEM_CLOCK = Clock()
_current_clock: ContextVar[Clock] = ContextVar("current_clock", default=_SYSTEM_CLOCK)


def get_clock() -> Clock:
    return _current_clock.get()


@contextmanager
def use_clock(clock: Clock) -> Iterator[None]:
    """Make `get_clock` return `clock` within the block, and in the runs, tasks and tool threads that it starts."""
    token = _current_clock.set(clock)
    try:
        yield
    finally:
        _current_clock.reset(token)
