"""A tool result that starts with instructions, which the model must see whole for the rest of the run."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Self

from ..core.events import Pin
from ..core.messages import escape_surrogates


class PinnedText(str):
    """The texts of `instructions`, followed by `remainder`. A tool or an `after_call` hook returns it.

    The instructions are never truncated, and survive eviction and summaries until a later result has instructions of
    the same name. `remainder` is compacted like any result.
    """

    pin: Pin

    def __new__(cls, instructions: Mapping[str, str], remainder: str = "") -> Self:
        pinned = escape_surrogates("\n\n".join(instructions.values()))
        text = super().__new__(cls, f"{pinned}\n\n{remainder}" if remainder else pinned)
        digests = {escape_surrogates(name): compute_digest(value) for name, value in instructions.items()}
        text.pin = Pin(len(pinned), digests)
        return text

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """A copy is plain text."""
        return str, (str(self),)


def compute_digest(instructions: str) -> str:
    return sha256(escape_surrogates(instructions).encode()).hexdigest()[:16]


def get_pin(value: object) -> Pin | None:
    return value.pin if isinstance(value, PinnedText) else None
