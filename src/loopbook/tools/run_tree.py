"""What the tool calls of a top-level run share with those of its sub-agents."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from .repeats import RepeatGuard


@dataclass(frozen=True)
class RunTreeContext:
    root_run_key: str
    is_fork: bool
    repeat_guard: RepeatGuard = field(default_factory=RepeatGuard)
    _write_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _parallel_writes: set[asyncio.Event] = field(default_factory=set)  # each is set when its write ends

    @asynccontextmanager
    async def acquire_write_lock(self, is_parallel: bool) -> AsyncIterator[None]:
        """Writes that are declared parallel share the lock. Any other write holds it exclusively."""
        async with self._write_lock:
            if not is_parallel:
                for parallel_write in list(self._parallel_writes):
                    await parallel_write.wait()
                yield
                return
        finished = asyncio.Event()
        self._parallel_writes.add(finished)
        try:
            yield
        finally:
            self._parallel_writes.remove(finished)
            finished.set()
