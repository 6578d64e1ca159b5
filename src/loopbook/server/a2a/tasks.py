"""Converts between turns and A2A's values. A context is a conversation, and a task is one turn."""

from collections.abc import Iterator
from urllib.parse import quote, unquote

import msgspec
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import ContentTypeNotSupportedError
from google.protobuf.json_format import MessageToDict, ParseDict

from ...core.messages import Media, parse_arguments
from ..attachments import parse_media
from ..conversations import Decision
from ..refusals import Refusal
from ..turns import Outcome, Turn

_STATES = {
    "done": a2a.TASK_STATE_COMPLETED,
    "waiting": a2a.TASK_STATE_INPUT_REQUIRED,
    "cancelled": a2a.TASK_STATE_CANCELED,
    "stopped": a2a.TASK_STATE_FAILED,
    "failed": a2a.TASK_STATE_FAILED,
}
_WAIT_DESCRIPTIONS = {"approval": "needs approval", "frontend": "needs its result", "external": "is unfinished"}


def format_task_id(context_id: str, message_id: str) -> str:
    return f"{quote(context_id, safe='')}:{quote(message_id, safe='')}"


def parse_task_id(task_id: str) -> tuple[str, str]:
    """Return the id of the context and of the turn's message."""
    context_id, _, message_id = task_id.partition(":")
    return unquote(context_id), unquote(message_id)


def parse_parts(message: a2a.Message) -> Iterator[str | Media]:
    for part in message.parts:
        match part.WhichOneof("content"):
            case "text":
                yield part.text
            case "data":
                yield msgspec.json.encode(MessageToDict(part.data)).decode()
            case "raw":
                yield parse_media(part.raw, part.media_type, part.filename)
            case _:
                raise ContentTypeNotSupportedError("A part must have `text`, `data` or `raw` content.")


def parse_decisions(message: a2a.Message, turn: Turn) -> Iterator[Decision]:
    """A data part answers the request that it names, and text answers the first question."""
    for part in message.parts:
        if not part.HasField("data"):
            continue
        data = MessageToDict(part.data)
        match data:
            case {"id": str(request_id), "approved": bool(is_approved)}:
                yield Decision(request_id, "approve" if is_approved else "deny", data.get("reason") or "")
            case {"id": str(request_id), "result": result}:
                yield Decision(request_id, "result", result)
            case {"id": str(request_id), "error": error}:
                yield Decision(request_id, "error", error)
            case _:
                raise Refusal(400, "A data part must have `id`, and one of `approved`, `result` and `error`.")
    if text := "\n".join(part.text for part in message.parts if part.text):
        question = next((request for _, request in turn.waiting_calls if request.kind == "question"), None)
        if question is None:
            raise Refusal(400, "The task has no open question. To start another task, omit `taskId`.")
        yield Decision(question.id, "result", text, message.message_id)


def get_answer_text(turn: Turn) -> str:
    return turn.steps[-1].text if turn.steps else ""


def build_artifact(turn: Turn, text: str) -> a2a.Artifact:
    return a2a.Artifact(artifact_id=turn.reply_id, name="answer", parts=[a2a.Part(text=text)])


def build_task(context_id: str, turn: Turn) -> a2a.Task:
    text = get_answer_text(turn)
    return a2a.Task(
        id=format_task_id(context_id, turn.message_id),
        context_id=context_id,
        status=build_status(context_id, turn),
        artifacts=[build_artifact(turn, text)] if text else [],
    )


def build_status(context_id: str, turn: Turn) -> a2a.TaskStatus:
    if turn.outcome is None:
        return a2a.TaskStatus(state=a2a.TASK_STATE_WORKING)
    status = a2a.TaskStatus(state=_STATES[turn.outcome.status])
    if parts := list(_describe_outcome(turn, turn.outcome)):
        message = a2a.Message(
            message_id=f"{turn.reply_id}-status-{len(turn.steps)}",
            context_id=context_id,
            task_id=format_task_id(context_id, turn.message_id),
            role=a2a.ROLE_AGENT,
            parts=parts,
        )
        status.message.CopyFrom(message)
    return status


def _describe_outcome(turn: Turn, outcome: Outcome) -> Iterator[a2a.Part]:
    if outcome.status in ("stopped", "failed"):
        yield a2a.Part(text=outcome.error_message)
    for call, request in turn.waiting_calls:
        is_question = request.kind == "question"
        yield a2a.Part(text=request.detail if is_question else f"{call.tool} {_WAIT_DESCRIPTIONS[request.kind]}.")
        arguments = parse_arguments(call.arguments)
        data = {"id": request.id, "kind": request.kind, "tool": call.tool, "args": arguments, "detail": request.detail}
        yield ParseDict({"data": data}, a2a.Part())
