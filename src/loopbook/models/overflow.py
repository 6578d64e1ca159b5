"""What a rejected prompt implies about the context window."""

from ..core.compaction import can_compact_after
from ..core.events import RequestFailed, WindowSource
from ..core.window import ContextWindow
from .failures import Failure

INFERRED_WINDOW_RATIO = 0.8  # of the size of a prompt that overflowed


def infer_window(failure: Failure, prompt_tokens: int) -> tuple[int | None, WindowSource | None]:
    """Return the context window that an overflow implies, and how it was determined."""
    if failure.cause != "overflow":
        return None, None
    # The token estimate may be too low, so a stated window is used only if it explains the overflow.
    if failure.window and failure.window < prompt_tokens:
        return failure.window, failure.window_source
    return int(prompt_tokens * INFERRED_WINDOW_RATIO), "inferred"


def is_fixable_by_compaction(window: ContextWindow, failure: Failure) -> bool:
    """Whether `failure` is an overflow, and compaction can produce a prompt that is expected to fit."""
    if failure.cause != "overflow":
        return False
    window_tokens, window_source = infer_window(failure, window.tokens)
    overflow = RequestFailed(str(failure), "overflow", window=window_tokens, window_source=window_source)
    return can_compact_after(window, overflow)
