"""Keeps the states of long runs that are likely to continue, so that continuing one does not fold all its events.

A cached state is never changed. Each use checks its last event against the journal, and applies later events to a
clone. The cache therefore needs no invalidation, and serves a run whose turns alternate between processes.
"""

import os
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass

from .._internal.bounded_cache import BoundedCache
from ..core.events import Event
from ..core.state import RunState, fold_events
from . import repository
from .backends.base import Sql
from .repository import RunRecord

MIN_EVENT_COUNT = 40  # a shorter run is folded about as fast as it is cloned
MAX_CACHE_BYTES = 64_000_000
EVENT_OVERHEAD_BYTES = 700

type _Key = tuple[int, str, float]


@dataclass(eq=False)
class _Entry:
    state: RunState
    derived: object = None


class StateCache:
    """A least-recently-used cache for all journals of the process."""

    def __init__(self) -> None:
        self._entries: BoundedCache[_Key, _Entry] = BoundedCache(MAX_CACHE_BYTES)
        self._oversized: weakref.WeakValueDictionary[_Key, RunState] = weakref.WeakValueDictionary()
        self._store_lock = threading.Lock()

    def load_state(self, sql: Sql, record: RunRecord, last_seq: int | None = None) -> RunState:
        """Return a new state after the run's stored events, or after those up to `last_seq`."""
        key = _get_key(record)
        entry = self._find_entry(record)
        cached = entry.state if entry else self._oversized.get(key)
        end = None if last_seq is None else last_seq + 1
        if cached and (end is None or len(cached.events) <= end):
            start = len(cached.events) - 1
            events = repository.load_events(sql, record.key, start)[: end and end - start]
            if events[:1] == cached.events[-1:]:
                state = cached.clone()
                for event in events[1:]:
                    state.apply(event)
                return state
            self.discard(record)  # the journal was restored from a backup, or a transaction was rolled back
        return fold_events(record.id, repository.load_events(sql, record.key)[:end])

    def is_outdated(self, record: RunRecord, state: RunState) -> bool:
        """Whether `state` has enough events that the cache lacks to justify storing a clone of it."""
        entry = self._find_entry(record)
        return len(state.events) - (len(entry.state.events) if entry else 0) >= MIN_EVENT_COUNT

    def store_state(self, record: RunRecord, state: RunState) -> None:
        """Cache `state`, which has only stored events and must not change afterwards."""
        if len(state.events) < MIN_EVENT_COUNT:
            return
        key = _get_key(record)
        with self._store_lock:
            cached = self._entries.get_entry(key)
            entry, byte_count = (
                cached if cached and state.extends(cached.value.state) else (_Entry(RunState(record.id)), 0)
            )
            byte_count += estimate_event_bytes(state.events[len(entry.state.events) :])
            entry.state = state
            if not self._entries.store_value(key, entry, byte_count):
                self._oversized[key] = state  # for as long as the caller keeps the `Run`

    def store_derived(self, record: RunRecord, derived: object) -> None:
        """Keep what the owner of the run has computed from its state, for as long as the run stays cached."""
        if entry := self._find_entry(record):
            entry.derived = derived

    def take_derived(self, record: RunRecord) -> object:
        """Remove and return what `store_derived` kept, or None. Only the holder of the run's lease may call it."""
        entry = self._find_entry(record)
        if entry is None:
            return None
        derived = entry.derived
        entry.derived = None
        return derived

    def discard(self, record: RunRecord) -> None:
        with self._store_lock:
            self._entries.discard_entry(_get_key(record))
            self._oversized.pop(_get_key(record), None)

    def clear(self) -> None:
        """Drop every entry, without the locks, which a forked child may inherit in their locked state."""
        StateCache.__init__(self)

    def _find_entry(self, record: RunRecord) -> _Entry | None:
        cached = self._entries.get_entry(_get_key(record))
        return cached.value if cached else None


def _get_key(record: RunRecord) -> _Key:
    return record.key, record.id, record.started


def estimate_event_bytes(events: Iterable[Event]) -> int:
    """Content counts twice, because an encoded request may be kept with the state."""
    return sum(EVENT_OVERHEAD_BYTES + 2 * _count_content_bytes(event) for event in events)


def _count_content_bytes(item: object) -> int:
    """Return the length of the text, the arguments and the media of an event, a message or a call."""
    byte_count = len(getattr(item, "text", None) or "") + len(getattr(item, "arguments", None) or "")
    for media in getattr(item, "media", ()):
        byte_count += len(media.data)
    for part in getattr(item, "calls", ()) or getattr(item, "history", ()):
        byte_count += _count_content_bytes(part)
    return byte_count + len(getattr(item, "reasoning", ""))


state_cache = StateCache()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=state_cache.clear)
