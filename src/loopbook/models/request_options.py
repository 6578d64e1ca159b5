"""Derives the settings of the next request from the run's state."""

from itertools import dropwhile, takewhile

from ..core.events import Nudged, Requested
from ..core.planner import CallModel
from ..core.state import RunState
from .model import Model
from .protocols.base import RequestOptions


def build_request_options(state: RunState, action: CallModel, model: Model, max_tokens: int | None) -> RequestOptions:
    if action.summary_prompt:
        # Tools stay enabled, so that the request matches the prompt cache, unless a summary has already failed.
        return RequestOptions(answer_only=state.context.summary_failure_count > 0, max_tokens=max_tokens)
    tool_choice = state.requests.preparation.tool_choice if state.requests.preparation else None
    answer_only = state.turn.is_wrapping_up or tool_choice == "none"
    return RequestOptions(
        answer_only=answer_only,
        tool_choice="" if answer_only or tool_choice == "auto" else tool_choice or "",
        max_tokens=max_tokens,
        continuation=_get_continuation_token(state, model),
        is_first_request=_is_first_request(state),
        is_first_tool_error=_is_first_tool_error(state),
        required_tool=_get_required_tool(state),
    )


def _get_continuation_token(state: RunState, model: Model) -> str:
    """Return the token that continues the partial reply, if `model` wrote it. Another model starts a new reply."""
    partial_reply = state.requests.partial_reply
    if partial_reply is None:
        return ""
    earlier_events = dropwhile(lambda event: event is not partial_reply, reversed(state.events))
    request = next(event for event in earlier_events if isinstance(event, Requested))
    return partial_reply.continuation if request.model == model.name else ""


def _is_first_request(state: RunState) -> bool:
    messages = state.conversation.messages
    if state.context.compaction is not None and state.conversation.prompt_index == len(messages) - 1:
        return True
    return all(message.role == "user" for message in messages)


def _is_first_tool_error(state: RunState) -> bool:
    """All errors among the results of the latest reply count as one."""
    messages = state.conversation.messages
    if not messages[-1].is_error:
        return False
    earlier_messages = dropwhile(lambda message: message.role == "tool", reversed(messages))
    earlier_in_turn = takewhile(lambda message: message.role != "user", earlier_messages)
    return not any(message.is_error for message in earlier_in_turn)


def _get_required_tool(state: RunState) -> str:
    last_event = state.events[state.conversation.source_seqs[-1]]
    if isinstance(last_event, Nudged) and state.turn.rejection_count:
        return last_event.required_tool
    return ""
