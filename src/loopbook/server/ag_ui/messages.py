"""AG-UI's messages: reading the new ones of a request, and rendering a history."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from msgspec import Struct

from ...core.messages import Media
from ..attachments import encode_base64, parse_media
from ..conversations import UserMessage
from ..encoder import Json
from ..refusals import Refusal
from ..turns import Call, CallResult, Step, Turn


class Source(Struct, rename="camel"):
    type: str
    value: str = ""
    mime_type: str | None = None


class ContentPart(Struct):
    type: str
    text: str = ""
    source: Source | None = None


class Message(Struct, rename="camel"):
    id: str
    role: str
    content: str | list[ContentPart] | Json | None = None  # an activity message has an object
    tool_call_id: str = ""
    error: str | None = None


def parse_user_message(message: Message) -> UserMessage:
    return UserMessage(message.id, _parse_content(message))


def parse_tool_result(message: Message) -> str:
    parts = _parse_content(message)
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) < len(parts):
        raise Refusal(400, f"The content of the tool message {message.id!r:.60} must be text.")
    return "\n".join(texts)


def _parse_content(message: Message) -> list[str | Media]:
    if isinstance(message.content, list):
        return [_parse_part(part) for part in message.content]
    return [message.content] if isinstance(message.content, str) else []


def _parse_part(part: ContentPart) -> str | Media:
    if part.type == "text":
        return part.text
    if part.source is None or part.source.type != "data":
        raise Refusal(400, "The source of an attachment must have the type 'data'.")
    return parse_media(part.source.value, part.source.mime_type or "")


def render_history(turns: Iterable[Turn], stop_step_id: str = "") -> Iterator[Json]:
    """Yield the messages of `turns`, without the step `stop_step_id` and the later ones of its turn."""
    for turn in turns:
        yield {"id": turn.message_id, "role": "user", "content": render_content(turn.text, turn.media)}
        for step in takewhile(lambda step: step.id != stop_step_id, turn.steps):
            yield from _render_step(step)


def _render_step(step: Step) -> Iterator[Json]:
    if step.reasoning:
        yield render_reasoning(step, step.reasoning)
    calls = [call for call in step.calls if call.is_ready]
    message: Json = {}
    if step.text:
        message["content"] = step.text
    if calls:
        message["toolCalls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.tool, "arguments": call.arguments}}
            for call in calls
        ]
    if message:
        yield {"id": step.id, "role": "assistant", **message}
    for call in calls:
        if call.result:
            yield {"id": format_result_id(step, call), "role": "tool", **render_result(call, call.result)}


def render_reasoning(step: Step, text: str) -> Json:
    return {"id": format_reasoning_id(step), "role": "reasoning", "content": text}


def render_result(call: Call, result: CallResult) -> Json:
    return {"toolCallId": call.id, "content": render_content(result.text, result.media)}


def render_content(text: str, media: tuple[Media, ...]) -> str | list[Json]:
    if not media:
        return text
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    for item in media:
        source = {"type": "data", "value": encode_base64(item), "mimeType": item.type}
        parts.append({"type": "image" if item.type.startswith("image/") else "document", "source": source})
    return parts


def format_reasoning_id(step: Step) -> str:
    return f"{step.id}-reasoning"


def format_result_id(step: Step, call: Call) -> str:
    return f"{step.id}-{call.id}"
