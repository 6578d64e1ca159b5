"""Decides when evicting old results is cheaper than keeping them, although the prompt is within its budget. Pure.

Keeping a result costs a cache read in every request. Evicting it costs a cache write of the prompt after it, once.
The length of the run is unknown, so results are evicted when the reads spent on them have reached the cost of the
write. For a prompt that grows steadily, that interval also minimizes the average cost of a step.
"""

from collections import deque
from typing import NamedTuple

from .context_state import CacheState

RECENT_RESULT_COUNT = 10
MIN_EVICTED_TOKENS = 10_000  # a smaller saving does not justify the risk that the model needs a result again


class _Result(NamedTuple):
    window_index: int
    offset_tokens: float  # the size of the messages before it
    evictable_tokens: float


class EvictionCandidates:
    """Running totals over the messages of a `ContextWindow`, each updated in constant time.

    A result is a candidate once the model has seen it and `RECENT_RESULT_COUNT` later results exist.
    """

    def __init__(self) -> None:
        self._recent_results: deque[_Result] = deque()
        self._last_reply_index = 0
        self._sent_tokens = 0.0  # the messages of the last request
        self._first_offset_tokens = 0.0  # the messages before the first candidate
        self._evictable_tokens = 0.0
        self._read_tokens = 0.0  # the sum of `_evictable_tokens` over the requests so far

    @property
    def first_recent_index(self) -> int:
        """The index in the window of the oldest result that is not a candidate."""
        return self._recent_results[0].window_index if self._recent_results else 0

    def add_reply(self, index: int, offset_tokens: float) -> None:
        self._read_tokens += self._evictable_tokens
        self._last_reply_index = index
        self._sent_tokens = offset_tokens

    def add_result(self, index: int, offset_tokens: float, evictable_tokens: float) -> None:
        results = self._recent_results
        results.append(_Result(index, offset_tokens, evictable_tokens))
        while len(results) > RECENT_RESULT_COUNT and results[0].window_index < self._last_reply_index:
            candidate = results.popleft()
            if not self._evictable_tokens:
                self._first_offset_tokens = candidate.offset_tokens
            self._evictable_tokens += candidate.evictable_tokens

    def is_eviction_cheaper(self, cache: CacheState | None, changed_prefix_tokens: float) -> bool:
        """`changed_prefix_tokens` is the size of the system prompt and tools if eviction changes them, or else 0."""
        if self._evictable_tokens < MIN_EVICTED_TOKENS or cache is None or not cache.is_before_request:
            return False
        if cache.is_expired:
            return True
        pricing = cache.pricing
        rewritten_tokens = changed_prefix_tokens + self._sent_tokens - self._evictable_tokens
        if pricing.matches_any_prefix and not changed_prefix_tokens:
            rewritten_tokens -= self._first_offset_tokens
        read_cost = pricing.read_ratio * (self._read_tokens + self._evictable_tokens)
        return read_cost >= (1 - pricing.read_ratio) * rewritten_tokens
