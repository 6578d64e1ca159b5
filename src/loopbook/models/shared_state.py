"""What the runs of one process share about a model and its key."""

import os
import threading
from collections.abc import Hashable
from functools import lru_cache

from .._internal.clock import Clock, get_clock
from .backoff import SharedBackoff
from .model import Model
from .rate_limiter import Permit, RateLimiter, has_rate_limits
from .request import ModelRequest
from .retry import RetryPlanner
from .slow_start import SlowStart

MAX_SHARED_STATES = 4_096
REFUSAL_EXPIRY_SECONDS = 3_600.0  # the server may have changed, or the feature may not have caused the error


class SharedState:
    """The rate limits of one model and key, and what its successful requests have shown."""

    def __init__(self, clock: Clock) -> None:
        self.backoff = SharedBackoff(clock)
        self.max_accepted_tokens = 0
        self._clock = clock
        self._limiter = RateLimiter(clock)
        self._slow_start = SlowStart(clock, self.backoff)
        self._expiry_by_feature: dict[str, float] = {}  # replaced rather than mutated, since threads share it

    @property
    def dropped_features(self) -> frozenset[str]:
        """The optional features that the server has refused recently."""
        now = self._clock.monotonic()
        return frozenset(name for name, expires_at in self._expiry_by_feature.items() if expires_at > now)

    async def acquire_permit(self, request: ModelRequest, retries: RetryPlanner) -> Permit:
        """Wait for the shared backoff, and for the model's limits or else the slow start."""
        if has_rate_limits(request.model):
            return await self._acquire_limited_permit(request, retries)
        await self._slow_start.acquire()
        try:
            await self._wait_for_backoff(retries)
        except BaseException:
            self._slow_start.release()
            raise
        return Permit(lambda _used_tokens: self._slow_start.release())

    async def _acquire_limited_permit(self, request: ModelRequest, retries: RetryPlanner) -> Permit:
        while True:
            await self._wait_for_backoff(retries)
            permit = await self._limiter.acquire_permit(request.model, request.estimated_tokens)
            if not self.backoff.pause_seconds or retries.get_max_shared_wait() <= 0 or retries.is_limited_by_count:
                return permit
            permit.release(0)  # a pause began during the wait

    async def _wait_for_backoff(self, retries: RetryPlanner) -> None:
        if self.backoff.is_active:
            retries.add_wait(await self.backoff.wait_for_turn(retries.get_max_shared_wait()))

    def add_success(self, request: ModelRequest, refused_features: frozenset[str]) -> None:
        """`refused_features` are those that earlier attempts of `request` had, and this one omitted."""
        self.backoff.add_success()
        self.max_accepted_tokens = max(self.max_accepted_tokens, request.estimated_tokens)
        if refused_features:
            expires_at = self._clock.monotonic() + REFUSAL_EXPIRY_SECONDS
            self._expiry_by_feature = self._expiry_by_feature | dict.fromkeys(refused_features, expires_at)


@lru_cache(MAX_SHARED_STATES)
def _create_shared_state(key: Hashable, clock: Clock) -> SharedState:
    return SharedState(clock)


_lock = threading.Lock()  # `lru_cache` alone can create two values for one key


def get_shared_state(model: Model) -> SharedState:
    with _lock:
        return _create_shared_state(model.rate_limit_key, get_clock())


def _reset_after_fork() -> None:
    """The tasks that hold permits and locks do not exist in a forked child."""
    global _lock
    _lock = threading.Lock()
    _create_shared_state.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
