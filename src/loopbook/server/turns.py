"""What a client may see of a conversation. Every protocol is rendered from these values, and never from events."""

from dataclasses import dataclass, field
from typing import Literal

from ..core.messages import Citation, Media

type RequestKind = Literal["approval", "question", "frontend", "external"]
type TurnStatus = Literal["done", "waiting", "cancelled", "stopped", "failed"]


@dataclass(frozen=True, slots=True)
class InputRequest:
    """What a call waits for.

    Attributes:
        id: The id of the pending item.
        kind: "external" is a write in doubt or a deferred call of the server, neither of which a client can settle.
        detail: The question, or the preview for a principal that can approve.
        key: The key that completes the call. It is never sent to a client.
        reveals_arguments: Whether the client must act on the final arguments, to which a hook may have added values.
    """

    id: str
    kind: RequestKind
    detail: str
    key: str
    reveals_arguments: bool


@dataclass(frozen=True, slots=True)
class CallResult:
    text: str
    media: tuple[Media, ...] = ()
    is_error: bool = False
    denied_approval_id: str = ""


@dataclass(slots=True)
class Call:
    """A tool call. Until `is_ready`, it has not started and its `arguments` may be incomplete."""

    id: str
    tool: str
    arguments: str = ""
    is_ready: bool = False
    request: InputRequest | None = None
    result: CallResult | None = None


@dataclass(slots=True)
class Step:
    """One reply of the model. A failed attempt or a rejected answer is replaced by an empty step with the same `id`."""

    id: str
    reasoning: str = ""
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    citations: tuple[Citation, ...] = ()
    is_complete: bool = False


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a turn ended. `code` is a reason code: the reason itself can quote a provider, a hook or an exception."""

    status: TurnStatus
    code: str

    @property
    def error_message(self) -> str:
        return f"The agent gave no answer ({self.code})."


@dataclass(slots=True)
class Turn:
    """A user message and the agent's response.

    Attributes:
        message_id: The id that the client gave the message.
        reply_id: The id of the response.
        outcome: None while the turn is queued or running.
    """

    message_id: str
    reply_id: str
    text: str
    media: tuple[Media, ...]
    steps: list[Step] = field(default_factory=list)
    outcome: Outcome | None = None

    @property
    def waiting_calls(self) -> list[tuple[Call, InputRequest]]:
        return [(call, call.request) for step in self.steps[-1:] for call in step.calls if call.request]


INTERNAL_ERROR = Outcome("failed", "internal_error")
