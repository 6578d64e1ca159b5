"""What the events of a run say about its prompt: compactions, token counts and the size of the context window."""

from typing import NamedTuple

from msgspec import Struct, field

from .events import CachePricing, Compacted, Configured, Requested, RequestFailed, WindowSource

WINDOW_EXPIRY_STEPS = 50  # a window size that the server did not state is discarded after this many steps


class TokenMeasurement(NamedTuple):
    """A provider's count of the prompt of the latest step."""

    message_count: int
    input_tokens: int
    model: str
    epoch: int


class LearnedWindow(NamedTuple):
    """The size of the context window, as an overflow revealed it."""

    tokens: int
    source: WindowSource | None
    step: int

    @property
    def is_estimate(self) -> bool:
        return self.source in ("measured", "inferred")


class CacheState(NamedTuple):
    """The provider's cache entry for the prompt of the latest step.

    `next_request_at` comes only from events that a replay copies, so that a replay makes the same decisions.
    """

    pricing: CachePricing
    refreshed_at: float
    next_request_at: float
    is_before_request: bool = True  # False between the attempts of one request, where the prompt stays as it is

    @property
    def is_expired(self) -> bool:
        ttl_seconds = self.pricing.ttl_seconds
        return ttl_seconds is not None and self.next_request_at - self.refreshed_at > ttl_seconds


class ContextState(Struct, eq=False):
    epoch: int = 0  # counts the changes to the part of the prompt that was already sent
    changed_at_index: int = 0  # reasoning before this message was signed for another prefix

    compaction: Compacted | None = None
    compacted_at_index: int = 0  # the number of messages at that time
    pending_summary: str | None = None  # received, and not yet applied
    summary_failure_count: int = 0
    summary_failed_in_step: bool = False
    cache: CacheState | None = None  # None before the first step, and in a run without `Configured.cache_pricing`

    omitted_media: frozenset[int] = frozenset()  # indexes of the messages that are sent without their media
    measurement: TokenMeasurement | None = None
    learned_window: LearnedWindow | None = None
    overflow_count: int = 0
    overflow_error: str = ""  # the provider's message for the latest overflow
    max_accepted_tokens: dict[str, int] = field(default_factory=dict)  # the largest prompt, by model name

    def invalidate_prefix(self, message_count: int) -> None:
        self.epoch += 1
        self.changed_at_index = message_count

    def add_compaction(self, event: Compacted, message_count: int) -> None:
        self.compaction = event
        self.compacted_at_index = message_count
        self.pending_summary = None
        self.summary_failure_count = 0
        self.measurement = None

    def add_summary_failure(self) -> None:
        self.summary_failed_in_step = True
        self.summary_failure_count += 1

    def add_overflow(self, event: RequestFailed, step: int) -> None:
        self.learned_window = LearnedWindow(event.window, event.window_source, step) if event.window else None
        self.overflow_count += 1
        self.overflow_error = event.error

    def add_step(self, measurement: TokenMeasurement, step: int) -> None:
        self.reset_failures()
        self.measurement = measurement
        if measurement.input_tokens >= self.max_accepted_tokens.get(measurement.model, 0):
            self.max_accepted_tokens[measurement.model] = measurement.input_tokens
        window = self.learned_window
        if window and window.is_estimate and step - window.step >= WINDOW_EXPIRY_STEPS:
            self.learned_window = None

    def add_request(self) -> None:
        if cache := self.cache:
            self.cache = CacheState(cache.pricing, cache.refreshed_at, cache.next_request_at, False)

    def refresh_cache(self, configuration: Configured | None, answered_request: Requested) -> None:
        pricing = configuration.cache_pricing.get(answered_request.model) if configuration else None
        self.cache = CacheState(pricing, answered_request.at, answered_request.at) if pricing else None

    def advance_cache_time(self, timestamp: float) -> None:
        """Note that the next request is sent no earlier than `timestamp`."""
        if cache := self.cache:
            self.cache = CacheState(cache.pricing, cache.refreshed_at, max(timestamp, cache.next_request_at))

    def reset_failures(self) -> None:
        self.overflow_count = 0
        self.summary_failed_in_step = False

    def discard_window(self, *sources: WindowSource) -> None:
        """Forget the learned window size if it came from one of `sources`."""
        if self.learned_window and self.learned_window.source in sources:
            self.learned_window = None
