"""What one script may use."""

import math
from dataclasses import dataclass, fields

from ...errors import UsageError


@dataclass(frozen=True, kw_only=True)
class ScriptLimits:
    """Limits on one script. A script that exceeds `seconds`, `memory_bytes` or `calls` fails, and cannot catch that.

    Attributes:
        seconds: The time for which its own code runs, which excludes waiting for tools and people.
        memory_bytes: The size of its heap, and the total size of the arguments of its calls.
        calls: The number of tool calls.
        output_chars: The length at which its printed output and its result are each truncated.
        concurrency: The most calls in flight.

    Raises:
        UsageError: A value is not a positive number, or is fractional where a count is expected.
    """

    seconds: float = 30
    memory_bytes: int = 256_000_000
    calls: int = 1_000
    output_chars: int = 100_000
    concurrency: int = 16

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) not in (int, field.type) or not 0 < value < math.inf:
                kind = "integer" if field.type is int else "number"
                raise UsageError(f"ScriptLimits({field.name}=...) must be a positive {kind}, not {value!r}.")
