"""What the readers of a run need to know about workflows and scripts."""

from .tool_calls import ToolCallState
from .view import RunView


def get_call_name(run: RunView, call: ToolCallState) -> str | None:
    """Return the name that a program gave `call`, or None if a model made it. A program's run has no replies."""
    return None if run.steps else call.call.id


def is_program_run(run: RunView) -> bool:
    """Whether `run` is a workflow's or a script's. That is unknown, and so False, until it makes a call or ends."""
    if run.steps:
        return False
    has_failed = run.ended is not None and run.ended.reason_code == "program_error"
    return bool(run.calls) or run.answer is not None or has_failed
