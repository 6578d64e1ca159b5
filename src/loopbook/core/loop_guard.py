"""Detects a model that repeats the same calls and gets the same results."""

from collections import deque

from msgspec import Struct, field

from .messages import parse_arguments
from .tool_calls import ToolCallState


class LoopGuard(Struct, eq=False):
    recent_batches: deque[list[ToolCallState]] = field(default_factory=lambda: deque(maxlen=2))
    # The number of consecutive steps that equal the step before, and the step two before.
    streaks: tuple[int, int] = (0, 0)
    has_warned: bool = False

    @property
    def repeat_count(self) -> int:
        """How many times in a row the latest step, or pair of steps, has occurred."""
        single_streak, pair_streak = self.streaks
        return 1 + max(single_streak, pair_streak // 2)

    def add_batch(self, batch: list[ToolCallState]) -> None:
        """Compare the finished calls of one step with those of the two steps before it."""
        streaks = [0, 0]
        for distance, earlier_batch in enumerate(reversed(self.recent_batches)):
            if len(batch) == len(earlier_batch) and all(map(_is_repetition, batch, earlier_batch, strict=True)):
                streaks[distance] = self.streaks[distance] + 1
        self.streaks = (streaks[0], streaks[1])
        self.has_warned = self.has_warned and any(streaks)
        self.recent_batches.append(batch)

    def reset(self) -> None:
        self.streaks = (0, 0)
        self.has_warned = False
        self.recent_batches.clear()


def _is_repetition(call: ToolCallState, earlier: ToolCallState) -> bool:
    return (
        not call.is_polling
        and call.result is not None
        and earlier.result is not None
        and call.call.tool == earlier.call.tool
        and call.result.text == earlier.result.text
        and call.result.media == earlier.result.media
        and parse_arguments(call.arguments) == parse_arguments(earlier.arguments)
    )
