"""Checks an answer of the embedded model against the queries that it ran."""

from ..tools.context import ToolContext, is_embedded_model
from ..tools.hooks import Feedback

QUERY_FAILED = Feedback(
    "That query failed. Call query with a different, simpler statement.", code="query_failed", required_tool="query"
)


def check_answer(answer: str, context: ToolContext) -> Feedback | None:
    """After a failed query, require one more."""
    run = context.run
    if run is None or not is_embedded_model(context):
        return None
    messages = run.messages[run.prompt_index :]
    results = [message for message in messages if message.tool == "query"]
    if not results or not results[-1].is_error:
        return None
    return None if any(message.is_feedback for message in messages) else QUERY_FAILED
