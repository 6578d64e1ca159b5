"""The faults that `crash_test` injects, one in each trial."""

from dataclasses import dataclass

from ..journal.fault_injection import Crash, Phase

PHASES: tuple[Phase, ...] = ("before", "after")


@dataclass(frozen=True)
class ConnectionLoss:
    """Write `write_number`, counted from 1, raises `ConnectionResetError` before or after its effect."""

    write_number: int
    phase: Phase


@dataclass(frozen=True)
class Outage:
    """Every model returns HTTP 503 from request `request_number`, counted from 1, until the run is resumed."""

    request_number: int


Fault = Crash | ConnectionLoss | Outage
