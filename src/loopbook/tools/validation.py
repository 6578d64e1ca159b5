"""Decides whether a call is well-formed and may be made at this point of the run."""

from ..core.messages import parse_arguments
from ..core.state import OUT_OF_BUDGET, RunState
from ..core.tool_calls import ToolCallState
from ..errors import ToolError
from .definition import Arguments, Tool
from .json_text import MAX_INPUT_CHARS
from .outcome import Outcome, build_error_outcome
from .toolset import ToolLookup


def validate_call(state: RunState, registry: ToolLookup, call: ToolCallState) -> tuple[Tool, Arguments]:
    """Return the tool and its parsed arguments. Raises `ToolError`, or whatever the user's validators raise."""
    tool = registry.require_tool(call.call.tool, state.enabled_tool_names)
    if state.turn.is_wrapping_up and not (tool.final or call.is_in_flight):
        raise ToolError(OUT_OF_BUDGET)
    if tool.final and tool.agent and any(other.is_final for other in state.calls.open):
        raise ToolError("Not run: the conversation has already been handed over.")
    if len(call.arguments) > MAX_INPUT_CHARS:
        raise ToolError(f"Invalid arguments: they may have at most {MAX_INPUT_CHARS:,} characters.")
    arguments = tool.validate(call.arguments)
    if parse_arguments(call.arguments) is None:  # hooks and people would not see what the tool receives
        raise ToolError("Invalid arguments: they are not valid JSON, which has no NaN or infinite numbers.")
    return tool, arguments


def build_rejection_outcome(call: ToolCallState, error: Exception) -> Outcome:
    """Return the result of a call that failed a check. Its tool may have been removed or disabled during a question."""
    outcome = build_error_outcome(error)
    if not call.is_suspended or call.effect == "read":
        return outcome
    note = "[The call cannot continue after its question. It had started, so it may have had an effect.]"
    return outcome._replace(text=f"{note}\n{outcome.text}", may_have_effect=True)
