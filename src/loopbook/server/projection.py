"""Folds events into turns. It copies only what a client may see, so a new event or field is private by default."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace

from msgspec.json import encode

from ..core import events as ev
from ..core.messages import Media, parse_arguments
from ..core.state import RunState
from ..core.tool_calls import ToolCallState
from ..journal.run import Pending
from ..runtime.config import AgentConfig
from .principal import FIRST_MESSAGE_KEY
from .turns import Call, CallResult, InputRequest, Outcome, Step, Turn

# An error result can hold a hook's feedback, an exception's message or an approver's note.
CALL_ERROR_TEXT = "The tool call did not succeed."
CALL_DENIED_TEXT = "The tool call was denied."


class Projection:
    """The turns of one run."""

    def __init__(self, run_id: str, config: AgentConfig) -> None:
        self.turns: list[Turn] = []
        # The recall tool returns earlier results, including errors. A typed answer is shown as text.
        self._hidden_tool_names = {config.tool_registry.recall_tool.name}
        if config.output:
            self._hidden_tool_names.add(config.output.tool.name)
        self._state = RunState(run_id)
        self._open_calls: list[tuple[Call, ToolCallState]] = []
        self._ending: ev.Ended | None = None
        self._streaming_step: Step | None = None

    @property
    def last_seq(self) -> int:
        return len(self._state.events) - 1

    @property
    def is_between_steps(self) -> bool:
        return not (self._state.calls.open or self._streaming_step)

    def is_prefix_of(self, events: Sequence[ev.Event]) -> bool:
        """An event has a timestamp, so comparing the last one is enough."""
        return self.last_seq < len(events) and events[self.last_seq] == self._state.events[-1]

    def clone(self) -> Projection:
        """Return an independent projection. Between steps, only the latest turn and its last step can still change."""
        assert self.is_between_steps
        clone = copy(self)
        clone._state = self._state.clone()
        clone._open_calls = []
        clone.turns = self.turns.copy()
        for turn in self.turns[-1:]:
            last_steps = [replace(step, calls=step.calls.copy()) for step in turn.steps[-1:]]
            clone.turns[-1] = replace(turn, steps=turn.steps[:-1] + last_steps)
        return clone

    def find_turn(self, message_id: str) -> Turn | None:
        return next((turn for turn in reversed(self.turns) if turn.message_id == message_id), None)

    def apply(self, item: ev.Event | ev.Delta) -> None:
        if not isinstance(item, ev.Delta):
            self._apply_event(item)
        elif self._streaming_step:
            self._apply_delta(self._streaming_step, item)

    def apply_events(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self._apply_event(event)

    def end_turn(self, outcome: Outcome) -> None:
        """End the latest turn. Calls that have not started are omitted, since clients would wait for their results."""
        turn = self.turns[-1]
        turn.outcome = outcome
        for step in turn.steps[-1:]:
            step.is_complete = True
            step.calls = [call for call in step.calls if call.is_ready]

    def pause_turn(self, items: list[tuple[Pending, InputRequest]], reason_code: str) -> None:
        """End the latest turn as waiting. Its last step then has only finished calls and those of `items`."""
        turn = self.turns[-1]
        if not turn.steps:
            self._open_step()
        step = turn.steps[-1]
        calls_by_key = {self._state.derive_key(*state.path): call for call, state in self._open_calls}
        for pending, request in items:
            # The call of a sub-agent, or of an interrupted turn, is not in the step.
            call = calls_by_key.get(pending.key)
            if call is None or call not in step.calls:
                call = Call(pending.id, pending.tool)
                step.calls.append(call)
            if request.reveals_arguments and (not call.arguments or parse_arguments(call.arguments) != pending.args):
                call.arguments = encode(pending.args).decode()
            call.is_ready = True
            call.request = request
        step.calls = [call for call in step.calls if call.result or call.request]
        self.end_turn(Outcome("waiting", reason_code))

    def _apply_delta(self, step: Step, delta: ev.Delta) -> None:
        match delta:
            case ev.TextDelta():
                step.text += delta.text
            case ev.ReasoningDelta() if not (step.text or step.calls):  # the rest arrives with the reply
                step.reasoning += delta.text
            case ev.ToolCallDelta() if delta.tool not in self._hidden_tool_names:
                call_id = _format_call_id(self._state.ledger.step_count + 1, delta.position)
                call = next((call for call in step.calls if call.id == call_id), None)
                if call is None:
                    step.calls.append(Call(call_id, delta.tool, delta.text))
                else:
                    call.arguments += delta.text

    def _apply_event(self, event: ev.Event) -> None:
        state = self._state
        batch = state.calls.open
        state.apply(event)
        self._update_open_calls()
        match event:
            case ev.Started():
                self._start_turn(event.metadata.get(FIRST_MESSAGE_KEY, ""), event.text, event.media)
            case ev.Sent():
                self.end_turn(build_outcome(self._ending))
                self._start_turn(event.key, event.text, event.media)
            case ev.Requested():
                self._ending = None
                self._streaming_step = None if event.summary else self._open_step()
            case ev.Replied() if self._streaming_step:
                self._apply_reply(self._streaming_step, event)
            case ev.RequestFailed() if self._streaming_step:
                self._open_step().text = event.partial_text
                self._streaming_step = None
            case ev.Nudged(cause="check") if self.turns[-1].steps and not self.turns[-1].steps[-1].calls:
                self.turns[-1].steps[-1].is_complete = False
                self._open_step()
            case ev.Ended():
                self._ending = event
        if batch and batch is not state.calls.open:
            self._add_final_answer(batch)

    def _start_turn(self, message_id: str, text: str, media: tuple[Media, ...]) -> None:
        reply_id = f"reply-{self._state.derive_key('reply', self.last_seq)[:16]}"
        self.turns.append(Turn(message_id or f"{reply_id}-prompt", reply_id, text, media))
        self._ending = None
        self._streaming_step = None

    def _open_step(self) -> Step:
        """Return a new step, which replaces an incomplete one unless the model is to continue that."""
        turn = self.turns[-1]
        if turn.steps and not turn.steps[-1].is_complete:
            turn.steps.pop()
        step = Step(f"{turn.reply_id}-{len(turn.steps)}")
        if partial_reply := self._state.requests.partial_reply:
            step.reasoning = partial_reply.reasoning
            step.text = partial_reply.text
        turn.steps.append(step)
        return step

    def _apply_reply(self, step: Step, reply: ev.Replied) -> None:
        self._streaming_step = None
        step.reasoning = reply.reasoning
        step.text = reply.text
        step.citations = reply.citations
        step.is_complete = not reply.continuation
        self._open_calls = [
            (Call(_format_call_id(*state.path), state.call.tool, state.call.arguments), state)
            for state in self._state.calls.open
            if state.call.tool not in self._hidden_tool_names
        ]
        step.calls = [call for call, _ in self._open_calls]

    def _update_open_calls(self) -> None:
        for call, state in self._open_calls:
            if state.result and not call.result:
                call.result = self._build_result(state)
            call.is_ready = call.is_ready or bool(state.attempt_count or state.result)

    def _build_result(self, call: ToolCallState) -> CallResult:
        assert call.result
        event = self._state.events[call.result_seq]
        if not call.result.is_error:
            text = call.result.text
            match event:  # without the note to the model that quotes the arguments as an approver edited them
                case ev.CallFinished() | ev.Completed() | ev.Decided(verdict="answer" | "result"):
                    text = event.text
            return CallResult("" if call.is_final else text, call.result.media)
        match event:
            case ev.Decided(verdict="deny", id=pending_id):
                return CallResult(CALL_DENIED_TEXT, is_error=True, denied_approval_id=pending_id)
            case _:
                return CallResult(CALL_ERROR_TEXT, is_error=True)

    def _add_final_answer(self, batch: list[ToolCallState]) -> None:
        """Show a typed answer, or the answer of the sub-agent after a handoff, as text."""
        for call in batch:
            if call.is_final and call.result:
                step = self._open_step()
                step.text = call.result.text
                step.is_complete = True


def build_outcome(ending: ev.Ended | None) -> Outcome:
    """Return the outcome of a turn that will not continue. Without a final ending, a new message has cancelled it."""
    if ending and ending.status in ("done", "stopped", "failed"):
        return Outcome(ending.status, ending.reason_code or ending.status)
    return Outcome("cancelled", "cancelled")


def _format_call_id(step: int, position: int) -> str:
    return f"call-{step}-{position}"
