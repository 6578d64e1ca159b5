"""Checks that apply to every answer, before the agent's own `check_answer` hook."""

from ..core.events import Nudged
from ..core.state import RunState

EMPTY_REPLY_FEEDBACK = "Your reply had no text. Call a tool, or give your answer now."


def check_answer_is_present(text: str) -> Nudged | None:
    return None if text.strip() else Nudged(EMPTY_REPLY_FEEDBACK, "check", code="empty_reply")


def check_answer_is_consistent(state: RunState) -> Nudged | None:
    """An answer that was given beside a call which then failed rests on an assumption that proved false."""
    if state.conversation.messages[-1].role != "tool" or state.calls.handoff:
        return None
    failed_tools: list[str] = []
    for message in reversed(state.conversation.messages):
        if message.role != "tool":
            break
        if message.is_error:
            failed_tools.insert(0, message.tool)
    if not failed_tools:
        return None
    text = (
        f"You gave that answer before you knew that {', '.join(dict.fromkeys(failed_tools))} did not succeed. "
        "Take that result into account, then answer again."
    )
    return Nudged(text, "check", code="contradicted_answer")
