"""Lets a tool that has started suspend its call until a person has answered a question."""

from typing import Any

from ..core.events import Asked
from ..core.messages import escape_surrogates
from ..core.state import RunState
from ..core.tool_calls import ToolCallState
from ..errors import ToolError


class InputRequired(ToolError):
    """Raised by a tool that cannot continue without an answer. After the decision, the tool is called again.

    Args:
        question: The text for the person.
        schema: The form to fill in, as a JSON Schema of an object. Without properties, it asks for a confirmation.
        continuation: What the tool needs to continue in any process. It is journaled.
    """

    def __init__(self, question: str, schema: dict[str, Any], continuation: str) -> None:
        super().__init__(question)
        self.schema = schema
        self.continuation = continuation


def build_question_event(state: RunState, call: ToolCallState, request: InputRequired) -> Asked:
    suffix = state.derive_key("question", len(state.events), call.step, call.position)[:8]
    return Asked(
        call.step,
        call.position,
        call.call.tool,
        f"{state.id}:{suffix}",
        "question",
        escape_surrogates(str(request)),
        answer_schema=request.schema,
        continuation=request.continuation,
    )
