"""A journal that simulates the death of its process, for `crash_test`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..errors import JournalError
from . import Journal
from .backends.base import Sql
from .backends.sqlite import MEMORY, Sqlite
from .store import Store

Phase = Literal["before", "after"]


@dataclass(frozen=True)
class Crash:
    """The process dies before or after it commits event `event_number`, counted from 1."""

    event_number: int
    phase: Phase


class SimulatedCrashError(JournalError):
    pass


class FaultInjectingDatabase(Sqlite):
    """Rejects every write from `crash` until `restart`, as if the process had died."""

    def __init__(self, crash: Crash | None = None, location: str = MEMORY) -> None:
        super().__init__(location)
        self.crash = crash
        self.has_crashed = False

    def create_journal(self) -> Journal:
        journal = Journal(MEMORY)
        journal.store = Store(self)
        journal.db = self
        return journal

    def restart(self) -> None:
        self.crash = None
        self.has_crashed = False

    def write_now[T](self, work: Callable[[Sql], T]) -> tuple[T] | None:
        def write_until_crash(sql: Sql) -> T:
            result = work(sql)
            if self.crash and count_events(sql) >= self.crash.event_number:
                self.has_crashed = True
                if self.crash.phase == "before":
                    raise SimulatedCrashError
            return result

        committed = None if self.has_crashed else super().write_now(write_until_crash)
        if self.has_crashed:
            raise SimulatedCrashError
        return committed


def count_events(sql: Sql) -> int:
    [(event_count,)] = sql("SELECT count(*) FROM events")
    return int(event_count)
