"""Spreads a burst of new runs over iterations of the event loop, so that the loop stays responsive.

While the active runs have a backlog of commits, they take precedence, and new runs start slowly.
"""

import asyncio
import weakref
from collections.abc import Callable

from .._internal.wake_queue import WakeQueue

MAX_STARTS_PER_ITERATION = 16
MAX_STARTS_WHEN_BUSY = 1

_queues: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, WakeQueue] = weakref.WeakKeyDictionary()


async def wait_for_admission(is_busy: Callable[[], bool]) -> None:
    """Return at once, unless many runs start in one iteration of the event loop. They proceed in order of arrival."""
    loop = asyncio.get_running_loop()
    if loop not in _queues:
        _queues[loop] = WakeQueue()
    queue = _queues[loop]
    future = loop.create_future()
    queue.complete_future(future, None, lambda: MAX_STARTS_WHEN_BUSY if is_busy() else MAX_STARTS_PER_ITERATION)
    await future
