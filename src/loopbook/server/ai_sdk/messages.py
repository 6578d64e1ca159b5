"""The AI SDK's `UIMessage`: reading the last one of a request, and rendering a history."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from ...core.messages import Media, parse_arguments
from ..attachments import format_data_url, parse_data_url
from ..conversations import Decision, UserMessage
from ..encoder import Json
from ..turns import Call, CallResult, InputRequest, Step, Turn


class Approval(Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class Part(Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    state: str = ""
    output: Any = None
    error_text: str | None = None
    approval: Approval | None = None
    provider_executed: bool | None = None


class UiMessage(Struct):
    id: str
    role: str
    parts: list[Part]


def parse_user_message(message: UiMessage) -> UserMessage:
    parts: list[str | Media] = []
    for part in message.parts:
        if part.type == "text":
            parts.append(part.text)
        elif part.type == "file":
            parts.append(parse_data_url(part.url, part.media_type, part.filename or ""))
    return UserMessage(message.id, parts)


def parse_decisions(message: UiMessage) -> Iterator[Decision]:
    for part in message.parts:
        if part.state == "approval-responded" and part.approval and part.approval.approved is not None:
            approval = part.approval
            yield Decision(approval.id, "approve" if approval.approved else "deny", approval.reason or "")
        elif part.state == "output-available":
            yield Decision(part.tool_call_id, "result", part.output)
        elif part.state == "output-error":
            yield Decision(part.tool_call_id, "error", part.error_text or "")


def render_history(turns: list[Turn]) -> Iterator[Json]:
    for turn in turns:
        parts = [{"type": "file", **render_file(media)} for media in turn.media]
        if turn.text:
            parts.append({"type": "text", "text": turn.text})
        yield {"id": turn.message_id, "role": "user", "parts": parts}
        if turn.steps:
            parts = [part for step in turn.steps for part in _render_step(step)]
            yield {"id": turn.reply_id, "role": "assistant", "parts": parts}


def _render_step(step: Step) -> Iterator[Json]:
    yield {"type": "step-start"}
    if step.reasoning:
        yield {"type": "reasoning", "id": step.id, "text": step.reasoning, "state": "done"}
    if step.text:
        yield {"type": "text", "text": step.text, "state": "done"}
    yield from render_sources(step)
    ready_calls = [call for call in step.calls if call.is_ready]
    for call in ready_calls:
        yield {"type": f"tool-{call.tool}", **render_input(call), **_render_call_state(call)}
    for call in ready_calls:
        if call.result:
            yield from ({"type": "file", **render_file(media)} for media in call.result.media)


def _render_call_state(call: Call) -> Json:
    match call.result, call.request:
        case CallResult(denied_approval_id=approval_id), _ if approval_id:
            return {"state": "output-denied", "approval": {"id": approval_id, "approved": False}}
        case CallResult(is_error=True, text=text), _:
            return {"state": "output-error", "errorText": text}
        case CallResult(text=text), _:
            return {"state": "output-available", "output": parse_output(text)}
        case _, InputRequest(kind="approval", id=approval_id, detail=detail):
            approval = {"id": approval_id, "requestReason": detail} if detail else {"id": approval_id}
            return {"state": "approval-requested", "approval": approval}
        case _:
            return {"state": "input-available"}


def render_input(call: Call) -> Json:
    """Only a call that awaits the client has `providerExecuted` false, so a replay never executes a tool again."""
    awaits_client = call.request is not None and call.request.kind in ("frontend", "question")
    arguments = parse_arguments(call.arguments) or {}
    return {"toolCallId": call.id, "input": arguments, "providerExecuted": not awaits_client}


def render_file(media: Media) -> Json:
    file = {"mediaType": media.type, "url": format_data_url(media)}
    return file | {"filename": media.name} if media.name else file


def render_sources(step: Step) -> Iterator[Json]:
    titles_by_url = {citation.url: citation.title for citation in step.citations}
    for url, title in titles_by_url.items():
        yield {"type": "source-url", "sourceId": url, "url": url, "title": title}


def parse_output(text: str) -> object:
    """Return a result that is a JSON object or array as that value, and any other as text."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any] | list[Any])
    except msgspec.DecodeError, RecursionError:
        return text
