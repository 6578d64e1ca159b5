"""Encodes a turn as AG-UI events."""

from ..conversations import Conversation
from ..encoder import Channel, Events, Json, SentCall, SentStep, TurnEncoder
from ..turns import Call, CallResult, InputRequest, Outcome, Step, Turn
from .messages import format_reasoning_id, format_result_id, render_history, render_reasoning, render_result

_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class AgUiEncoder(TurnEncoder):
    """With `is_new_turn` false, the client may have any part of the turn, so the stream starts with a snapshot."""

    def __init__(self, conversation: Conversation, run_id: str, *, is_new_turn: bool) -> None:
        super().__init__()
        self._conversation = conversation
        self._ids = {"threadId": conversation.id, "runId": run_id}
        self._is_new_turn = is_new_turn

    def start_turn(self, turn: Turn) -> Events:
        yield {"type": "RUN_STARTED", **self._ids}
        if self._is_new_turn or not turn.steps:
            return
        step = turn.steps[-1]
        if not step.is_complete:
            self._assume_sent(len(turn.steps) - 1, SentStep())
            yield self._build_snapshot(step, has_reasoning=bool(step.reasoning))
            return
        calls = {
            call.id: SentCall(call.tool, call.arguments, is_ready=True, has_result=call.result is not None)
            for call in step.calls
            if call.is_ready
        }
        self._assume_sent(len(turn.steps) - 1, SentStep(step.reasoning, step.text, calls, is_complete=True))
        yield {"type": "MESSAGES_SNAPSHOT", "messages": list(render_history(self._conversation.turns))}

    def _build_snapshot(self, step: Step, *, has_reasoning: bool) -> Json:
        """Return the history before `step`. A client keeps a reasoning message that a snapshot only omits."""
        messages = list(render_history(self._conversation.turns, step.id))
        if has_reasoning:
            messages.append(render_reasoning(step, ""))
        return {"type": "MESSAGES_SNAPSHOT", "messages": messages}

    def end_turn(self, turn: Turn, outcome: Outcome) -> Events:
        match outcome.status:
            case "done":
                yield {"type": "RUN_FINISHED", **self._ids, "outcome": {"type": "success"}}
            case "waiting":
                yield {"type": "RUN_FINISHED", **self._ids, "outcome": _build_waiting_outcome(turn)}
            case "cancelled":
                yield {"type": "RUN_FINISHED", **self._ids, "outcome": {"type": "cancelled"}}
            case "stopped" | "failed":
                yield from self.encode_error(outcome)

    def encode_error(self, outcome: Outcome) -> Events:
        yield {"type": "RUN_ERROR", "message": outcome.error_message, "code": outcome.code}

    def reset_step(self, step: Step, sent: SentStep) -> Events:
        for channel in sent.open_channels:
            yield from self.end_text(step, channel)
        for call_id, call in sent.calls.items():
            if not call.is_ready:
                yield {"type": "TOOL_CALL_END", "toolCallId": call_id}
        yield self._build_snapshot(step, has_reasoning=bool(sent.reasoning))

    def start_text(self, step: Step, channel: Channel) -> Events:
        if channel == "text":
            yield {"type": "TEXT_MESSAGE_START", "messageId": step.id, "role": "assistant"}
        else:
            yield {"type": "REASONING_START", "messageId": format_reasoning_id(step)}
            yield {"type": "REASONING_MESSAGE_START", "messageId": format_reasoning_id(step), "role": "reasoning"}

    def add_text(self, step: Step, channel: Channel, text: str) -> Events:
        if channel == "text":
            yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": step.id, "delta": text}
        else:
            yield {"type": "REASONING_MESSAGE_CONTENT", "messageId": format_reasoning_id(step), "delta": text}

    def end_text(self, step: Step, channel: Channel) -> Events:
        if channel == "text":
            yield {"type": "TEXT_MESSAGE_END", "messageId": step.id}
        else:
            yield {"type": "REASONING_MESSAGE_END", "messageId": format_reasoning_id(step)}
            yield {"type": "REASONING_END", "messageId": format_reasoning_id(step)}

    def start_call(self, step: Step, call: Call) -> Events:
        yield {"type": "TOOL_CALL_START", "toolCallId": call.id, "toolCallName": call.tool, "parentMessageId": step.id}

    def add_arguments(self, call: Call, text: str) -> Events:
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": text}

    def end_arguments(self, call: Call) -> Events:
        yield {"type": "TOOL_CALL_END", "toolCallId": call.id}

    def add_result(self, step: Step, call: Call, result: CallResult) -> Events:
        message_id = format_result_id(step, call)
        yield {"type": "TOOL_CALL_RESULT", "messageId": message_id, "role": "tool", **render_result(call, result)}


def _build_waiting_outcome(turn: Turn) -> Json:
    """A frontend call is not an interrupt: the client answers it with a tool message."""
    interrupts = [_build_interrupt(call, request) for call, request in turn.waiting_calls if request.kind != "frontend"]
    if interrupts:
        return {"type": "interrupt", "interrupts": interrupts}
    return {"type": "success", "pendingToolCallIds": [call.id for call, _ in turn.waiting_calls]}


def _build_interrupt(call: Call, request: InputRequest) -> Json:
    interrupt: Json = {"id": request.id, "toolCallId": call.id}
    if request.detail:
        interrupt["message"] = request.detail
    match request.kind:
        case "approval":
            return interrupt | {"reason": "tool_call", "responseSchema": _APPROVAL_SCHEMA}
        case "question":
            return interrupt | {"reason": "input_required", "responseSchema": {"type": "string"}}
        case _:
            return interrupt | {"reason": "loopbook:external"}
