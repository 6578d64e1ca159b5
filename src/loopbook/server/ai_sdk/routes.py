"""The routes under `/chat`."""

from typing import Literal

from msgspec import Raw, Struct
from starlette.responses import Response

from ...errors import NotFound
from ..conversations import Conversation
from ..endpoints import ClientRequest, build_json_response
from ..refusals import Refusal, decode_json
from ..sse import TurnResponse
from ..turns import Turn
from .messages import UiMessage, parse_decisions, parse_user_message, render_history
from .stream import UiMessageEncoder


class ChatRequest(Struct, rename="camel"):
    id: str
    messages: list[Raw]  # only the last is decoded
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


async def post_message(request: ClientRequest) -> Response:
    body = decode_json(await request.read_json_body(), ChatRequest)
    conversation = request.open_conversation(body.id)
    if not body.messages:
        raise Refusal(400, "`messages` is empty.")
    message = decode_json(body.messages[-1], UiMessage)
    if message.role == "assistant":
        return await _continue_reply(conversation, message)
    if message.role != "user":
        raise Refusal(400, f"The role of the last message must be 'user' or 'assistant', not {message.role!r:.40}.")
    is_edit = body.trigger == "submit-message" and body.message_id == message.id
    is_replacement = is_edit or body.trigger == "regenerate-message"
    stored_turn = await conversation.load_turn(message.id) if is_replacement else None
    if stored_turn is None:
        await conversation.send_message(parse_user_message(message))
    elif is_edit or stored_turn is not conversation.turns[-1] or not _can_retry(stored_turn):
        raise Refusal(409, "A stored message or answer cannot be replaced. Send a new message.")
    elif stored_turn.outcome:
        await conversation.retry_turn()
    return _stream_turn(conversation, message.id)


def _can_retry(turn: Turn) -> bool:
    """The journal is append-only, so only a turn without an answer can be regenerated."""
    return turn.outcome is None or turn.outcome.status in ("failed", "cancelled")


async def _continue_reply(conversation: Conversation, message: UiMessage) -> Response:
    await conversation.load()
    turn = conversation.turns[-1]
    if message.id != turn.reply_id:
        raise Refusal(409, f"The message {message.id!r:.60} is not the latest reply. Fetch the history.")
    await conversation.apply_decisions(list(parse_decisions(message)))
    return _stream_turn(conversation, turn.message_id, message)


async def get_history(request: ClientRequest) -> Response:
    conversation = await request.load_conversation()
    outcome = conversation.turns[-1].outcome
    status = outcome.status if outcome else "running"
    messages = list(render_history(conversation.turns))
    return build_json_response({"id": conversation.id, "status": status, "messages": messages})


async def resume_stream(request: ClientRequest) -> Response:
    try:
        conversation = await request.load_conversation()
    except NotFound:  # the client also resumes a chat that has no message yet
        return Response(status_code=204)
    turn = conversation.turns[-1]
    return Response(status_code=204) if turn.outcome else _stream_turn(conversation, turn.message_id)


def _stream_turn(conversation: Conversation, message_id: str, client_message: UiMessage | None = None) -> Response:
    headers = {"x-vercel-ai-ui-message-stream": "v1"}
    encoder = UiMessageEncoder(client_message)
    return TurnResponse(conversation.follow_turn(message_id), encoder, headers, b"data: [DONE]\n\n")
