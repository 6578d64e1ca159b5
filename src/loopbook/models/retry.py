"""The retry policy: whether a request is repeated after a transient failure, and after what delay."""

from typing import TYPE_CHECKING

from .backoff import MAX_BACKOFF_SECONDS, MAX_RETRY_AFTER_SECONDS, compute_backoff
from .failures import Failure

if TYPE_CHECKING:
    from .model import Model

DEFAULT_RETRY_SECONDS = 120.0
SHORT_RETRY_SECONDS = 10.0  # if a fallback model remains, or the server has never been reached
MAX_BILLED_RETRIES = 4


class RetryPlanner:
    """Plans the retries of one request on one model.

    Args:
        model: Its `retries` and `retry_seconds` apply.
        has_fallback: Whether another model can take the request.
        has_replied: Whether the model has replied in this process, which shows that its URL is correct.
    """

    def __init__(self, model: Model, *, has_fallback: bool, has_replied: bool) -> None:
        self._model = model
        self._has_fallback = has_fallback
        self._has_replied = has_replied
        self._retry_count = 0
        self._billed_failure_count = 0
        self._elapsed_seconds = 0.0

    @property
    def is_limited_by_count(self) -> bool:
        """Whether only `retries` limits the request, so that waiting brings its end no closer."""
        return self._get_time_limit() is None

    def add_attempt(self, seconds: float) -> None:
        """Count the duration of a failed attempt. The time limit starts when the first one ends."""
        if self._retry_count:
            self._elapsed_seconds += seconds

    def add_wait(self, seconds: float) -> None:
        self._elapsed_seconds += seconds

    def get_max_shared_wait(self) -> float:
        """Return how many seconds the next attempt may wait for a backoff that other runs started."""
        if self._model.retries == 0:
            return 0.0
        time_limit = self._get_time_limit()
        return MAX_BACKOFF_SECONDS if time_limit is None else time_limit - self._elapsed_seconds

    def plan_retry(self, failure: Failure, shared_pause_seconds: float) -> float | None:
        """Return the seconds until the retry that follows `failure`, or None if there is none."""
        if failure.usage.total_tokens:
            self._billed_failure_count += 1
        if failure.cause != "transient" or not self._has_retries_left():
            return None
        time_limit = self._get_time_limit(is_unreachable=failure.is_unreachable)
        if time_limit is not None and self._elapsed_seconds >= time_limit:
            return None
        retry_after = failure.retry_after
        if retry_after is not None and retry_after > (time_limit or MAX_RETRY_AFTER_SECONDS):
            return None
        if retry_after is not None and (retry_after > 0 or self._retry_count == 0):  # only one retry is immediate
            delay_seconds = max(0.0, retry_after)
        else:
            delay_seconds = compute_backoff(self._retry_count)
        if failure.is_throttled:
            delay_seconds = max(delay_seconds, min(shared_pause_seconds, self.get_max_shared_wait()))
        self._retry_count += 1
        self._elapsed_seconds += delay_seconds
        return delay_seconds

    def _has_retries_left(self) -> bool:
        if self._model.retries is None:
            return self._billed_failure_count <= MAX_BILLED_RETRIES
        return self._retry_count < self._model.retries

    def _get_time_limit(self, *, is_unreachable: bool = False) -> float | None:
        """Return None if only the number of retries is limited."""
        if self._model.retry_seconds is not None or self._model.retries is not None:
            return self._model.retry_seconds
        if self._has_fallback or (is_unreachable and not self._has_replied):
            return SHORT_RETRY_SECONDS
        return DEFAULT_RETRY_SECONDS
