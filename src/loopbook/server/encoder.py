"""Computes the events that bring a client's copy of a turn up to date, for a protocol that streams parts.

A live stream, a reconnection and a continuation differ only in what the client is known to have at the start.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from .turns import Call, CallResult, InputRequest, Outcome, Step, Turn

type Json = dict[str, Any]
type Events = Iterator[Json]
type Channel = Literal["reasoning", "text"]


@dataclass(slots=True)
class SentCall:
    tool: str
    arguments: str = ""
    is_ready: bool = False
    has_request: bool = False
    has_result: bool = False

    def is_prefix_of(self, call: Call) -> bool:
        if self.is_ready:
            return call.arguments == self.arguments
        return call.tool == self.tool and call.arguments.startswith(self.arguments)


@dataclass(slots=True)
class SentStep:
    """What the client has of a step."""

    reasoning: str = ""
    text: str = ""
    calls: dict[str, SentCall] = field(default_factory=dict)
    open_channels: list[Channel] = field(default_factory=list)
    is_complete: bool = False

    def is_prefix_of(self, step: Step) -> bool:
        if self.is_complete and not (step.is_complete and step.text == self.text):
            return False
        if not (step.text.startswith(self.text) and step.reasoning.startswith(self.reasoning)):
            return False
        if (self.text or self.calls) and step.reasoning != self.reasoning:
            return False
        calls = {call.id: call for call in step.calls}
        return all(call_id in calls and sent.is_prefix_of(calls[call_id]) for call_id, sent in self.calls.items())


class TurnEncoder(ABC):
    """Encodes one response. Only the latest step that was sent can still change."""

    def __init__(self) -> None:
        self._is_started = False
        self._step_index = -1
        self._sent = SentStep()

    def encode_changes(self, turn: Turn) -> Events:
        """Yield the events for what has changed in `turn` since the previous call."""
        if not self._is_started:
            self._is_started = True
            yield from self.start_turn(turn)
        if 0 <= self._step_index < len(turn.steps):
            yield from self._update_step(turn.steps[self._step_index])
        for step in turn.steps[self._step_index + 1 :]:
            yield from self.start_step(is_first=self._step_index < 0)
            self._step_index += 1
            self._sent = SentStep()
            yield from self._update_step(step)
        if turn.outcome:
            yield from self.end_turn(turn, turn.outcome)

    def _update_step(self, step: Step) -> Events:
        if not self._sent.is_prefix_of(step):
            yield from self.reset_step(step, self._sent)
            self._sent = SentStep()
        sent = self._sent
        if len(step.reasoning) > len(sent.reasoning):
            yield from self._append_text(step, "reasoning", step.reasoning[len(sent.reasoning) :])
            sent.reasoning = step.reasoning
        if step.text or step.calls or step.is_complete:
            yield from self._close_channel(step, "reasoning")
        if len(step.text) > len(sent.text):
            yield from self._append_text(step, "text", step.text[len(sent.text) :])
            sent.text = step.text
        if step.is_complete and not sent.is_complete:
            yield from self._close_channel(step, "text")
            yield from self.add_citations(step)
            sent.is_complete = True
        for call in step.calls:
            yield from self._update_call(step, call)

    def _append_text(self, step: Step, channel: Channel, text: str) -> Events:
        if channel not in self._sent.open_channels:
            self._sent.open_channels.append(channel)
            yield from self.start_text(step, channel)
        yield from self.add_text(step, channel, text)

    def _close_channel(self, step: Step, channel: Channel) -> Events:
        if channel in self._sent.open_channels:
            self._sent.open_channels.remove(channel)
            yield from self.end_text(step, channel)

    def _update_call(self, step: Step, call: Call) -> Events:
        sent = self._sent.calls.get(call.id)
        if sent is None:
            sent = self._sent.calls[call.id] = SentCall(call.tool)
            yield from self.start_call(step, call)
        if len(call.arguments) > len(sent.arguments):
            yield from self.add_arguments(call, call.arguments[len(sent.arguments) :])
            sent.arguments = call.arguments
        if call.is_ready and not sent.is_ready:
            sent.is_ready = True
            yield from self.end_arguments(call)
        if call.request and not sent.has_request:
            sent.has_request = True
            yield from self.request_input(call, call.request)
        if call.result and not sent.has_result:
            sent.has_result = True
            yield from self.add_result(step, call, call.result)

    def _assume_sent(self, step_index: int, sent: SentStep) -> None:
        """Declare that the client has the steps before `step_index`, and `sent` of that step."""
        self._step_index = step_index
        self._sent = sent

    @abstractmethod
    def start_turn(self, turn: Turn) -> Events: ...

    @abstractmethod
    def end_turn(self, turn: Turn, outcome: Outcome) -> Events: ...

    @abstractmethod
    def encode_error(self, outcome: Outcome) -> Events: ...

    @abstractmethod
    def reset_step(self, step: Step, sent: SentStep) -> Events:
        """Yield the events that remove `sent` from the client."""

    @abstractmethod
    def start_text(self, step: Step, channel: Channel) -> Events: ...

    @abstractmethod
    def add_text(self, step: Step, channel: Channel, text: str) -> Events: ...

    @abstractmethod
    def end_text(self, step: Step, channel: Channel) -> Events: ...

    @abstractmethod
    def start_call(self, step: Step, call: Call) -> Events: ...

    @abstractmethod
    def add_arguments(self, call: Call, text: str) -> Events: ...

    @abstractmethod
    def end_arguments(self, call: Call) -> Events: ...

    @abstractmethod
    def add_result(self, step: Step, call: Call, result: CallResult) -> Events: ...

    def start_step(self, *, is_first: bool) -> Events:
        yield from ()

    def add_citations(self, step: Step) -> Events:
        yield from ()

    def request_input(self, call: Call, request: InputRequest) -> Events:
        yield from ()
