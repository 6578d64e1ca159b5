"""Encodes a turn as the AI SDK's `UIMessageChunk` values."""

from ..encoder import Channel, Events, SentCall, SentStep, TurnEncoder
from ..turns import Call, CallResult, InputRequest, Outcome, Step, Turn
from .messages import Part, UiMessage, parse_output, render_file, render_input, render_sources


class UiMessageEncoder(TurnEncoder):
    """`client_message` is the client's copy of a response that this stream continues."""

    def __init__(self, client_message: UiMessage | None = None) -> None:
        super().__init__()
        self._client_message = client_message

    def start_turn(self, turn: Turn) -> Events:
        yield {"type": "start", "messageId": turn.reply_id}
        parts = self._client_message.parts if self._client_message else []
        step_offsets = [index for index, part in enumerate(parts) if part.type == "step-start"][: len(turn.steps)]
        if step_offsets:
            step_index = len(step_offsets) - 1
            yield from self._continue_step(step_index, turn.steps[step_index], parts[step_offsets[-1] :])

    def _continue_step(self, step_index: int, step: Step, parts: list[Part]) -> Events:
        parts_by_call_id = {part.tool_call_id: part for part in parts if part.tool_call_id}
        calls = [call for call in step.calls if call.id in parts_by_call_id]
        is_streaming = any(part.state in ("streaming", "input-streaming") for part in parts)
        if is_streaming or not calls or len(calls) < len(parts_by_call_id):
            self._assume_sent(step_index, SentStep())
            yield {"type": "reset-step"}
            return
        sent = SentStep(step.reasoning, step.text, is_complete=step.is_complete)
        for call in calls:
            part = parts_by_call_id[call.id]
            has_request = part.state == "approval-requested" or not part.provider_executed
            has_result = part.state.startswith("output-") and bool(part.provider_executed)
            sent.calls[call.id] = SentCall(call.tool, call.arguments, True, has_request, has_result)
        self._assume_sent(step_index, sent)

    def end_turn(self, turn: Turn, outcome: Outcome) -> Events:
        if turn.steps:
            yield {"type": "finish-step"}
        match outcome.status:
            case "done":
                yield {"type": "finish", "finishReason": "stop"}
            case "waiting":
                yield {"type": "finish", "finishReason": "tool-calls"}
            case "cancelled":
                yield {"type": "abort", "reason": outcome.code}
                yield {"type": "finish", "finishReason": "interrupted"}  # the client then sends nothing automatically
            case "stopped" | "failed":
                yield from self.encode_error(outcome)

    def encode_error(self, outcome: Outcome) -> Events:
        yield {"type": "error", "errorText": outcome.error_message}
        yield {"type": "finish", "finishReason": "error"}

    def start_step(self, *, is_first: bool) -> Events:
        if not is_first:
            yield {"type": "finish-step"}
        yield {"type": "start-step"}

    def reset_step(self, step: Step, sent: SentStep) -> Events:
        yield {"type": "reset-step"}

    def start_text(self, step: Step, channel: Channel) -> Events:
        yield {"type": f"{channel}-start", "id": step.id}

    def add_text(self, step: Step, channel: Channel, text: str) -> Events:
        yield {"type": f"{channel}-delta", "id": step.id, "delta": text}

    def end_text(self, step: Step, channel: Channel) -> Events:
        yield {"type": f"{channel}-end", "id": step.id}

    def add_citations(self, step: Step) -> Events:
        return render_sources(step)

    def start_call(self, step: Step, call: Call) -> Events:
        yield {"type": "tool-input-start", "toolCallId": call.id, "toolName": call.tool, "providerExecuted": True}

    def add_arguments(self, call: Call, text: str) -> Events:
        yield {"type": "tool-input-delta", "toolCallId": call.id, "inputTextDelta": text}

    def end_arguments(self, call: Call) -> Events:
        yield {"type": "tool-input-available", "toolName": call.tool, **render_input(call), "providerExecuted": True}

    def request_input(self, call: Call, request: InputRequest) -> Events:
        if request.kind == "approval":
            event = {"type": "tool-approval-request", "toolCallId": call.id, "approvalId": request.id}
            yield event | {"reason": request.detail} if request.detail else event
        elif request.kind != "external":
            yield {"type": "tool-input-available", "toolName": call.tool, **render_input(call)}

    def add_result(self, step: Step, call: Call, result: CallResult) -> Events:
        fields = {"toolCallId": call.id, "providerExecuted": True}
        if approval_id := result.denied_approval_id:
            yield {"type": "tool-approval-request", "toolCallId": call.id, "approvalId": approval_id}
            yield {
                "type": "tool-approval-response",
                "approvalId": approval_id,
                "approved": False,
                "providerExecuted": True,
            }
            yield {"type": "tool-output-denied", "toolCallId": call.id}
        elif result.is_error:
            yield {"type": "tool-output-error", **fields, "errorText": result.text}
        else:
            yield {"type": "tool-output-available", **fields, "output": parse_output(result.text)}
            yield from ({"type": "file", **render_file(media)} for media in result.media)
