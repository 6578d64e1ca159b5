"""Rebuilds a step's exception from its recorded result, in the same way on the first attempt and on replay."""

import sys
from functools import cache
from typing import Any

from ...core.events import CallFinished, Decided, Event
from ...core.tool_calls import WAIT_TOOL_NAME, ToolCallState
from ...errors import StepFailed


def build_step_error(call: ToolCallState, result_event: Event) -> StepFailed:
    assert call.result
    error_class: type[StepFailed] = StepFailed
    reason = call.result.text
    if isinstance(result_event, CallFinished) and result_event.error_type:
        error_class = _combine_classes(_find_class(result_event.error_type))
    elif isinstance(result_event, Decided) and result_event.verdict == "expire":
        error_class = _combine_classes(TimeoutError)
        if call.call.tool == WAIT_TOOL_NAME:
            reason = "No event with this name arrived before the timeout."
    error = error_class.__new__(error_class)  # the other base may require arguments that were not recorded
    error.args = (f"Step {call.call.id!r} failed: {reason}",)
    error.step = call.call.id
    return error


def _find_class(path: str) -> Any:
    """A name from the journal never causes an import."""
    module_name, _, qualified_name = path.partition(":")
    value: object = sys.modules.get(module_name)
    for name in qualified_name.split("."):
        value = getattr(value, "__dict__", {}).get(name)
    return value if isinstance(value, type) and issubclass(value, Exception) else None


@cache
def _combine_classes(original: type[Exception] | None) -> type[StepFailed]:
    """Return a class that both `except StepFailed` and `except original` catch, if `original` allows subclasses."""
    if original is None or issubclass(original, StopIteration | BaseExceptionGroup):
        return StepFailed
    try:
        combined = type(original.__name__, (StepFailed, original), {"__str__": lambda self: self.args[0]})
        combined.__new__(combined)  # type: ignore[call-overload]
    except TypeError:
        return StepFailed
    return combined
