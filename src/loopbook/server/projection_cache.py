"""Keeps a projection of each long conversation, so that a request applies only the events that follow it.

A cached projection is never changed. It is used only for a run that has its last event, so it needs no invalidation,
and other processes may serve the same conversation.
"""

from collections.abc import Sequence

from .._internal.bounded_cache import BoundedCache, CacheEntry
from ..core.events import Ended, Event, Requested
from ..journal.state_cache import MAX_CACHE_BYTES, MIN_EVENT_COUNT, estimate_event_bytes
from ..runtime.config import AgentConfig
from .projection import Projection


class ProjectionCache:
    """A least-recently-used cache for the conversations with one agent."""

    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._entries: BoundedCache[str, Projection] = BoundedCache(MAX_CACHE_BYTES)

    def project_events(self, run_id: str, events: Sequence[Event]) -> Projection:
        """Return a new projection of `events`, which are the stored events of the run from its start."""
        entry = self._entries.get_entry(run_id)
        if not (entry and entry.value.is_prefix_of(events)):
            entry = CacheEntry(Projection(run_id, self._config), 0)
        projection = entry.value.clone()
        start = projection.last_seq + 1
        boundary = _find_last_step_boundary(events, start)
        projection.apply_events(events[start:boundary])
        if boundary - start >= MIN_EVENT_COUNT and projection.is_between_steps:
            byte_count = entry.byte_count + estimate_event_bytes(events[start:boundary])
            self._entries.store_value(run_id, projection.clone(), byte_count)
        projection.apply_events(events[boundary:])
        return projection


def _find_last_step_boundary(events: Sequence[Event], start: int) -> int:
    """Return the index of the last request or successful ending after `start`, or else `start`."""
    for index in range(len(events) - 1, start, -1):
        match events[index]:
            case Requested() | Ended(status="done"):
                return index
    return start
