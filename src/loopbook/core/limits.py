"""What a run may spend."""

import math

from msgspec import Struct
from msgspec.structs import force_setattr

from ..errors import UsageError


class Limits(Struct, frozen=True):
    """Limits on a run and all its sub-agents. None means no limit.

    Attributes:
        steps: Model replies since the last `send`.
        tokens: Input and output tokens.
        cost: US dollars. Every model then needs a known price.
        seconds: The time for which a process works on the run, which excludes waiting for a person.
        repeats: How many times in a row the same calls may give the same results.
        turn_tokens: Input and output tokens since the last `send`.
        turn_cost: US dollars since the last `send`.
        turn_seconds: Working time since the last `send`.

    Raises:
        UsageError: A value is negative or not a number, or `repeats` is below 2.
    """

    steps: int | None = 50
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    repeats: int | None = 5
    turn_tokens: int | None = None
    turn_cost: float | None = None
    turn_seconds: float | None = None

    @property
    def has_cost_limit(self) -> bool:
        """Whether `cost` or `turn_cost` is set."""
        return self.cost is not None or self.turn_cost is not None

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            minimum = 2 if name == "repeats" else 0
            if value is None or value == math.inf:
                force_setattr(self, name, None)
            elif isinstance(value, int | float) and not isinstance(value, bool) and value >= minimum:
                force_setattr(self, name, float(value) if name.endswith(("cost", "seconds")) else int(value))
            else:
                raise UsageError(f"Limits({name}=...) must be None or at least {minimum}, not {value!r}.")
