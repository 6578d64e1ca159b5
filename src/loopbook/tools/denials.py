"""A denial also stops the later writes of its reply, which may depend on the denied call."""

from ..core.events import CallFinished, Decided
from ..core.tool_calls import ToolCallState
from ..core.view import RunView


def find_denial_refusal(run: RunView, call: ToolCallState) -> str | None:
    """The message for the model, if the write in `call` is unapproved and follows a denied call."""
    if call.is_approved:
        return None
    for earlier in run.open_calls:
        if earlier is call:
            break
        if denied_tool := get_denied_tool(run, earlier):
            return (
                f"Not run: {denied_tool}, earlier in this reply, was not approved, and this call may depend on it. "
                "Call it again only if it is still appropriate."
            )
    return None


def get_denied_tool(run: RunView, call: ToolCallState) -> str:
    """The tool that a person denied in `call` or in its sub-agent, or an empty string."""
    if call.result is None:
        return ""
    match run.events[call.result_seq]:
        case Decided(verdict="deny"):
            return call.call.tool
        case Decided(verdict="expire") if not call.attempt_count:  # an approval, not a deferred result
            return call.call.tool
        case CallFinished(denied_tool=denied_tool):
            return denied_tool
        case _:
            return ""
