"""A least-recently-used cache that is bounded by the total size of its values."""

import threading
from collections import OrderedDict
from typing import NamedTuple


class CacheEntry[Value](NamedTuple):
    value: Value
    byte_count: int


class BoundedCache[Key, Value]:
    """It is thread-safe."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: OrderedDict[Key, CacheEntry[Value]] = OrderedDict()
        self._byte_count = 0
        self._lock = threading.Lock()

    def get_entry(self, key: Key) -> CacheEntry[Value] | None:
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
            return entry

    def store_value(self, key: Key, value: Value, byte_count: int) -> bool:
        """Replace the entry of `key`. Return False, and leave no entry, if `byte_count` alone exceeds the bound."""
        with self._lock:
            self._remove_entry(key)
            if byte_count > self._max_bytes:
                return False
            self._entries[key] = CacheEntry(value, byte_count)
            self._byte_count += byte_count
            while self._byte_count > self._max_bytes:
                self._remove_entry(next(iter(self._entries)))
            return True

    def discard_entry(self, key: Key) -> None:
        with self._lock:
            self._remove_entry(key)

    def _remove_entry(self, key: Key) -> None:
        if entry := self._entries.pop(key, None):
            self._byte_count -= entry.byte_count
