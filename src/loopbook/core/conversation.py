"""The complete transcript of a run, with nothing truncated or compacted.

Invariants:
- `messages` only grows, and the results of one reply join it together, in call order.
- A message changes only while its calls are open, when it has not been sent yet.
- A message that arrives while calls are open waits in `queued_messages`, so no call is separated from its result.
"""

from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from .events import CallFinished, Pin
from .messages import Call, Message


class Origin(Enum):
    """Where a message with the role "user" comes from."""

    PROMPT = auto()  # `run` or `send`
    STEERING = auto()
    FEEDBACK = auto()  # loopbook, or the `check_answer` hook


class QueuedMessage(NamedTuple):
    message: Message
    seq: int
    origin: Origin


class PinnedInstructions(NamedTuple):
    message_index: int
    digest: str


class Conversation(Struct, eq=False):
    messages: list[Message] = field(default_factory=list)
    source_seqs: list[int] = field(default_factory=list)  # for each message, the event that holds its text
    user_message_indexes: list[int] = field(default_factory=list)  # prompts and steering messages
    user_results: dict[int, Call] = field(default_factory=dict)  # answers and denial reasons, by message index
    pinned_chars: dict[int, int] = field(default_factory=dict)  # the length of a result's instructions, by index
    instructions: dict[str, PinnedInstructions] = field(default_factory=dict)  # the latest of each name
    prompt_index: int = 0  # of the latest prompt
    queued_messages: list[QueuedMessage] = field(default_factory=list)
    delivered_keys: set[str] = field(default_factory=set)  # the idempotency keys of `sent` events
    answer: str | None = None  # proposed by the model; it is final when the run is done

    def add(self, message: Message, seq: int, origin: Origin = Origin.PROMPT) -> None:
        """Append `message`, whose text is in event `seq`. `origin` matters only for the role "user"."""
        if message.role == "user" and not message.is_feedback:
            self.user_message_indexes.append(len(self.messages))
            if origin is Origin.PROMPT:
                self.prompt_index = len(self.messages)
        self.messages.append(message)
        self.source_seqs.append(seq)

    def add_user_result(self, result: Message, seq: int, call: Call) -> None:
        """Append a result that holds a person's own words."""
        self.user_results[len(self.messages)] = call
        self.add(result, seq)

    def add_pinned_result(self, result: Message, source: CallFinished, pin: Pin) -> None:
        """Append a result that starts with instructions, or with a note on edited arguments and then instructions."""
        index = len(self.messages)
        self.pinned_chars[index] = pin.chars + len(result.text) - len(source.text)
        for name, digest in pin.digests.items():
            self.instructions[name] = PinnedInstructions(index, digest)
        self.add(result, source.seq)

    def replace_call_arguments(self, position: int, arguments: str) -> None:
        """Change an open call, so that the model does not imitate its malformed arguments. A signed reply is kept."""
        reply = self.messages[-1]
        if b"signature" in bytes(reply.native).lower():
            return
        calls = list(reply.calls)
        calls[position - 1] = replace(calls[position - 1], arguments=arguments)
        self.messages[-1] = replace(reply, calls=tuple(calls))

    def release_queued_messages(self) -> list[Message]:
        """Append the queued messages and return them. They supersede any proposed answer."""
        queued_messages = self.queued_messages
        self.queued_messages = []
        self.answer = None
        for message, seq, origin in queued_messages:
            self.add(message, seq, origin)
        return [queued.message for queued in queued_messages]
