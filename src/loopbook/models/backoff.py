"""The backoff that all runs on one model and key share after the server has throttled one of them."""

import asyncio
import math
import random
import threading
from contextlib import suppress

from .._internal.clock import Clock
from .._internal.semaphore import CrossLoopSemaphore

INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 8.0
MAX_RETRY_AFTER_SECONDS = 120.0
RECOVERY_SECONDS = 60.0  # pacing ends this long after the last pause
CATCH_UP_SECONDS = 0.1  # requests that a busy event loop delayed by this much do not delay the later ones

# Rates are in requests per second. An increase applies once per request, so the rate grows exponentially in time.
INITIAL_RATE = 10.0
MIN_RATE = 1.0
RATE_DECREASE_FACTOR = 0.7
FAST_RATE_INCREASE = 1.0
SLOW_RATE_INCREASE = 0.1


def compute_backoff(failure_count: int) -> float:
    """Return a delay in seconds that doubles with each of `failure_count` earlier failures, with jitter."""
    backoff = min(MAX_BACKOFF_SECONDS, math.ldexp(INITIAL_BACKOFF_SECONDS, min(failure_count, 32)))
    return backoff * random.uniform(0.75, 1.0)


class SharedBackoff:
    """Pauses all requests after a rejection, then releases them in order at a rate that adapts to the server's."""

    def __init__(self, clock: Clock) -> None:
        self.success_count = 0
        self._clock = clock
        self._lock = threading.Lock()
        self._queue = CrossLoopSemaphore()
        self._rate = INITIAL_RATE
        self._rate_increase = FAST_RATE_INCREASE
        self._paused_at = -math.inf
        self._paused_until = -math.inf
        self._next_request_at = -math.inf
        self._consecutive_pause_count = 0

    @property
    def is_active(self) -> bool:
        return self._clock.monotonic() < self._paused_until + RECOVERY_SECONDS

    @property
    def pause_seconds(self) -> float:
        """The remaining duration of the current pause."""
        return max(0.0, self._paused_until - self._clock.monotonic())

    def add_success(self) -> None:
        with self._lock:
            self.success_count += 1
            self._consecutive_pause_count = 0

    def add_rejection(self, sent_at: float, retry_after: float | None) -> None:
        """Pause. Requests that were in flight together count as one rejection."""
        if retry_after and retry_after > MAX_RETRY_AFTER_SECONDS:
            return  # other runs should fail or fall back at once, as this one does
        with self._lock:
            now = self._clock.monotonic()
            pause_seconds = max(0.0, retry_after or 0.0)
            if sent_at >= self._paused_at:
                self._reduce_rate()
                jitter_factor = random.uniform(1.0, 1.1)  # separates processes that were given the same wait
                pause_seconds = pause_seconds * jitter_factor or compute_backoff(self._consecutive_pause_count)
                self._consecutive_pause_count += 1
                self._paused_at = now
            self._paused_until = max(self._paused_until, now + pause_seconds)
            self._next_request_at = self._paused_until

    def _reduce_rate(self) -> None:
        if self.is_active and self._consecutive_pause_count == 0:
            self._rate = max(MIN_RATE, self._rate * RATE_DECREASE_FACTOR)
            self._rate_increase = SLOW_RATE_INCREASE
        else:  # no request has succeeded at a known rate
            self._rate = INITIAL_RATE
            self._rate_increase = FAST_RATE_INCREASE

    async def wait_for_turn(self, max_seconds: float) -> float:
        """Wait until a request may be sent, or until `max_seconds` have passed in which no request succeeded.

        Returns:
            The seconds waited, without the periods in which other requests succeeded.
        """
        if max_seconds <= 0 or not self.is_active:
            return 0.0
        turn = asyncio.create_task(self._wait_in_queue())
        try:
            while True:
                started_at = self._clock.monotonic()
                success_count = self.success_count
                with suppress(TimeoutError):
                    async with self._clock.timeout(max_seconds):
                        await asyncio.shield(turn)  # keeps its position in the queue after a timeout
                if self.success_count == success_count:
                    return self._clock.monotonic() - started_at if turn.done() else max_seconds
                if turn.done():
                    return 0.0
        finally:
            turn.cancel()

    async def _wait_in_queue(self) -> None:
        async with self._queue:
            while delay_seconds := self._claim_turn():
                await self._clock.sleep(delay_seconds)

    def _claim_turn(self) -> float:
        """Return the seconds until the next turn, or 0 after taking it."""
        with self._lock:
            now = self._clock.monotonic()
            if now < self._next_request_at:
                return self._next_request_at - now
            self._next_request_at = max(self._next_request_at, now - CATCH_UP_SECONDS) + 1 / self._rate
            self._rate += self._rate_increase
            return 0.0
