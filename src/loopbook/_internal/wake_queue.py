"""Wakes waiting tasks over several iterations of the event loop, because hundreds at once would stall it."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple


class _Waiter(NamedTuple):
    future: asyncio.Future[Any]
    outcome: object
    get_max_wakes: Callable[[], float]


class WakeQueue:
    """Completes futures in the order of submission."""

    def __init__(self) -> None:
        self._waiters: deque[_Waiter] = deque()
        self._wake_count = 0  # in the current iteration

    def __len__(self) -> int:
        return len(self._waiters)

    def complete_future(self, future: asyncio.Future[Any], outcome: object, get_max_wakes: Callable[[], float]) -> None:
        """Give `future` the result or exception `outcome`, in an iteration with fewer than `get_max_wakes()` wakes."""
        if self._waiters or self._wake_count >= get_max_wakes():
            self._waiters.append(_Waiter(future, outcome, get_max_wakes))
        else:
            self._wake(future, outcome)

    def _wake(self, future: asyncio.Future[Any], outcome: object) -> None:
        if future.done():  # its task was cancelled
            return
        if not self._wake_count:
            future.get_loop().call_soon(self._start_iteration)
        self._wake_count += 1
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)

    def _start_iteration(self) -> None:
        self._wake_count = 0
        while self._waiters and self._wake_count < self._waiters[0].get_max_wakes():
            future, outcome, _ = self._waiters.popleft()
            self._wake(future, outcome)
