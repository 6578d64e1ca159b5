"""Runs on many machines. Temporal dispatches, retries and schedules them, and the journal remains the only record."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..errors import MissingExtra
from .submission import resume, send, submit, wait

if TYPE_CHECKING:
    from .scheduler import Schedule, schedule, schedules, unschedule
    from .worker import Worker
else:
    # Imported on first use, since submitting a run needs only the journal.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if not find_spec("temporalio"):
            raise MissingExtra("temporal")
        module_name = "worker" if name == "Worker" else "scheduler"
        return getattr(import_module(f"{__name__}.{module_name}"), name)


__all__ = ["Schedule", "Worker", "resume", "schedule", "schedules", "send", "submit", "unschedule", "wait"]
