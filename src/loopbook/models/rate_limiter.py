"""Enforces a model's `requests_per_minute`, `tokens_per_minute` and `max_concurrency`."""

import math
import sys
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from .._internal.clock import Clock
from .._internal.semaphore import CrossLoopSemaphore
from .backoff import CATCH_UP_SECONDS
from .model import Model

WINDOW_SECONDS = 60.0
MAX_SLEEP_SECONDS = 1.0  # a request that ends can free tokens before the window does


class Permit(NamedTuple):
    release: Callable[[int], None]  # takes the number of tokens that the request used


class _TokenCharge(Struct):
    expires_at: float
    tokens: int
    is_expired: bool = False


def has_rate_limits(model: Model) -> bool:
    return bool(model.requests_per_minute or model.tokens_per_minute or model.max_concurrency)


class RateLimiter:
    """Admits requests in order of arrival, from any thread and event loop."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.RLock()
        self._slots = CrossLoopSemaphore()
        self._queue = CrossLoopSemaphore()
        self._next_request_at = -math.inf
        self._charges: deque[_TokenCharge] = deque()
        self._charged_tokens = 0

    async def acquire_permit(self, model: Model, estimated_tokens: int) -> Permit:
        """Wait until the limits of `model` allow a request. The caller must release the permit."""
        await self._slots.acquire(model.max_concurrency or sys.maxsize)
        try:
            async with self._queue:
                while (delay_seconds := self._compute_delay(model, estimated_tokens)) > 0:
                    await self._clock.sleep(delay_seconds)
                return Permit(partial(self._release_permit, self._charge_request(model, estimated_tokens)))
        except BaseException:
            self._slots.release()
            raise

    def _compute_delay(self, model: Model, tokens: int) -> float:
        with self._lock:
            now = self._clock.monotonic()
            while self._charges and self._charges[0].expires_at <= now:
                charge = self._charges.popleft()
                charge.is_expired = True
                self._charged_tokens -= charge.tokens
            # A request that exceeds the limit by itself is sent when no other tokens are charged.
            if self._charged_tokens and self._charged_tokens + tokens > (model.tokens_per_minute or math.inf):
                return min(MAX_SLEEP_SECONDS, self._charges[0].expires_at - now)
            return self._next_request_at - now

    def _charge_request(self, model: Model, tokens: int) -> _TokenCharge:
        with self._lock:
            now = self._clock.monotonic()
            if model.requests_per_minute:  # evenly spaced, because providers enforce it over shorter periods
                is_on_schedule = now - self._next_request_at <= CATCH_UP_SECONDS
                scheduled_at = self._next_request_at if is_on_schedule else now
                self._next_request_at = scheduled_at + WINDOW_SECONDS / model.requests_per_minute
            charge = _TokenCharge(now + WINDOW_SECONDS, tokens)
            self._charges.append(charge)
            self._charged_tokens += tokens
            return charge

    def _release_permit(self, charge: _TokenCharge, used_tokens: int) -> None:
        with self._lock:
            if not charge.is_expired:
                self._charged_tokens += used_tokens - charge.tokens
                charge.tokens = used_tokens
        self._slots.release()
