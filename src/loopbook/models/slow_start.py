"""Delays part of a large batch, so that the first rejections arrive before all of its requests are sent."""

import math
import threading

from .._internal.clock import Clock
from .backoff import SharedBackoff

INITIAL_LIMIT = 128  # concurrent requests
DOUBLING_SECONDS = 0.1
# An interval is several sleeps, so that a busy event loop, which also delays the responses, extends it.
SLEEPS_PER_DOUBLING = 5
IDLE_RESET_SECONDS = 60.0


class SlowStart:
    """A concurrency limit that doubles while requests wait for it, until `backoff` takes over."""

    def __init__(self, clock: Clock, backoff: SharedBackoff) -> None:
        self._clock = clock
        self._backoff = backoff
        self._lock = threading.RLock()  # garbage collection of an abandoned task can call `release` at any point
        self._limit = INITIAL_LIMIT
        self._arrival_count = 0
        self._release_count = 0
        self._released_at = -math.inf

    async def acquire(self) -> None:
        """Wait until the limit includes this request or the backoff is active. The caller must call `release`."""
        with self._lock:
            is_idle = self._arrival_count == self._release_count
            if is_idle and self._clock.monotonic() > self._released_at + IDLE_RESET_SECONDS:
                self._limit = INITIAL_LIMIT
            self._arrival_count += 1
            sequence_number = self._arrival_count
        try:
            while self._must_wait(sequence_number):
                await self._double_limit(sequence_number)
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        with self._lock:
            if self._arrival_count - self._release_count > self._limit:
                self._limit += 1  # responses that are faster than DOUBLING_SECONDS would otherwise prevent growth
            self._release_count += 1
            self._released_at = self._clock.monotonic()

    def _must_wait(self, sequence_number: int) -> bool:
        return sequence_number - self._release_count > self._limit and not self._backoff.is_active

    async def _double_limit(self, sequence_number: int) -> None:
        """Double it after an interval, unless another request does so first or this one no longer has to wait."""
        limit = self._limit
        for _ in range(SLEEPS_PER_DOUBLING):
            await self._clock.sleep(DOUBLING_SECONDS / SLEEPS_PER_DOUBLING)
            if self._limit >= 2 * limit or not self._must_wait(sequence_number):
                return
        with self._lock:
            self._limit = max(self._limit, 2 * limit)
