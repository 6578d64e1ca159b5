"""The routes under `/ag-ui`. A thread is a conversation, and an AG-UI run is one request."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Raw, Struct
from starlette.responses import Response

from ..conversations import Conversation, Decision
from ..endpoints import ClientRequest, build_json_response
from ..refusals import Refusal, decode_json
from ..sse import TurnResponse
from ..turns import Turn
from .messages import Message, parse_tool_result, parse_user_message, render_history
from .stream import AgUiEncoder


class ResumeEntry(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunInput(Struct, rename="camel"):
    thread_id: str
    run_id: str
    messages: list[Raw]  # only the last few are decoded
    resume: list[ResumeEntry] | None = None


async def post_run(request: ClientRequest) -> Response:
    body = decode_json(await request.read_json_body(), RunInput)
    conversation = request.open_conversation(body.thread_id)
    last_message = decode_json(body.messages[-1], Message) if body.messages else None
    if last_message and last_message.role == "user" and await _is_new_message(conversation, last_message, body):
        await conversation.send_message(parse_user_message(last_message))
        encoder = AgUiEncoder(conversation, body.run_id, is_new_turn=True)
        return TurnResponse(conversation.follow_turn(last_message.id), encoder, {})
    await conversation.load()
    turn = conversation.turns[-1]
    decisions = [*_parse_resume(body.resume or [], turn, request.principal.can_approve), *_parse_results(body, turn)]
    await conversation.apply_decisions(decisions)
    encoder = AgUiEncoder(conversation, body.run_id, is_new_turn=False)
    return TurnResponse(conversation.follow_turn(turn.message_id), encoder, {})


async def _is_new_message(conversation: Conversation, message: Message, body: RunInput) -> bool:
    """A client that keeps no replies sends `resume` with the message that started the turn."""
    if not body.resume:
        return True
    if await conversation.load_turn(message.id):
        return False
    if any(entry.status == "resolved" for entry in body.resume):
        raise Refusal(400, "A new message withdraws the waiting calls, so it cannot accompany a resolved interrupt.")
    return True


def _parse_resume(entries: list[ResumeEntry], turn: Turn, can_approve: bool) -> Iterator[Decision]:
    """A client must answer every interrupt, so cancelling one that it may not decide leaves it pending."""
    kinds = {request.id: request.kind for _, request in turn.waiting_calls}
    for entry in entries:
        match kinds.get(entry.interrupt_id), entry.status, entry.payload:
            case "approval", "resolved", {"approved": bool(is_approved)}:
                verdict: Literal["approve", "deny"] = "approve" if is_approved else "deny"
                yield Decision(entry.interrupt_id, verdict, entry.payload.get("reason") or "")
            case "approval", "resolved", _:
                raise Refusal(400, "The payload for an approval must be an object with the boolean `approved`.")
            case "approval", "cancelled", _ if can_approve:
                yield Decision(entry.interrupt_id, "deny")
            case "question", "cancelled", _:
                yield Decision(entry.interrupt_id, "error")
            case _, "resolved", payload:
                yield Decision(entry.interrupt_id, "result", "" if payload is None else payload)


def _parse_results(body: RunInput, turn: Turn) -> Iterator[Decision]:
    """Read the tool messages at the end of the history."""
    waiting_call_ids = {call.id for call, _ in turn.waiting_calls}
    for data in reversed(body.messages):
        message = decode_json(data, Message)
        if message.role != "tool":
            return
        if message.tool_call_id not in waiting_call_ids:
            continue
        if message.error:
            yield Decision(message.tool_call_id, "error", message.error)
        else:
            yield Decision(message.tool_call_id, "result", parse_tool_result(message))


async def get_history(request: ClientRequest) -> Response:
    conversation = await request.load_conversation()
    return build_json_response({"threadId": conversation.id, "messages": list(render_history(conversation.turns))})
