"""The lifecycle of a tool call, as a state machine, and the table of a run's calls.

Invariants:
- `ToolCallState.phase` changes only along `TRANSITIONS`, and `FINISHED` is final.
- A call that is not a read, once started, gets a result only from its tool, its `reconcile` function or a person.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct, field

from ..errors import JournalError
from .events import Asked, CallPaused, CallStarted, Decided, Ended, PendingKind
from .messages import Call, Effect, Media, Message

PROGRAM_STEP = 1  # the `step` of each call that a workflow or a script makes
WAIT_TOOL_NAME = "wait_for_event"  # an `emitted` event finishes the call of this tool that has its name
ABANDONED_WAIT = "The call was made and may still take effect, but its result is no longer awaited."


class CallPath(NamedTuple):
    """Identifies a call within its run. Providers repeat and omit call ids, so those cannot serve."""

    step: int
    position: int

    def __str__(self) -> str:
        return f"{self.step}.{self.position}"


class AnsweredQuestion(NamedTuple):
    """A question that a started tool asked, and the decision on it."""

    question: Asked
    decision: Decided
    is_delivered: bool = False  # whether the tool has started since


class CallPhase(Enum):
    """Where a tool call is in its lifecycle.

    Attributes:
        READY: The call may start as soon as it is authorized.
        AWAITING_APPROVAL: The call waits for a person to approve or deny it.
        AWAITING_ANSWER: The call waits for a person to answer its question.
        STARTED: The call is executing, or was interrupted if no process owns the run.
        IN_DOUBT: The call started and has an unknown outcome that a person must resolve.
        DEFERRED: The tool has returned control, and its result comes later.
        FINISHED: The call has its result.
    """

    READY = auto()
    AWAITING_APPROVAL = auto()
    AWAITING_ANSWER = auto()
    STARTED = auto()
    IN_DOUBT = auto()
    DEFERRED = auto()
    FINISHED = auto()


class Authorization(Enum):
    """Which checks a call has passed. It never moves back."""

    UNCHECKED = auto()
    CHECKED = auto()  # by the `before_call` hook and the approval rule
    APPROVED = auto()  # by a person


TRANSITIONS: dict[CallPhase, tuple[CallPhase, ...]] = {
    CallPhase.READY: (CallPhase.STARTED, CallPhase.FINISHED, CallPhase.AWAITING_APPROVAL, CallPhase.AWAITING_ANSWER),
    CallPhase.AWAITING_APPROVAL: (CallPhase.READY, CallPhase.FINISHED),
    CallPhase.AWAITING_ANSWER: (CallPhase.READY, CallPhase.FINISHED),
    CallPhase.STARTED: (
        CallPhase.FINISHED,
        CallPhase.STARTED,
        CallPhase.IN_DOUBT,
        CallPhase.DEFERRED,
        CallPhase.AWAITING_APPROVAL,
        CallPhase.AWAITING_ANSWER,
    ),
    CallPhase.IN_DOUBT: (CallPhase.READY, CallPhase.STARTED, CallPhase.FINISHED),
    CallPhase.DEFERRED: (CallPhase.FINISHED,),
    CallPhase.FINISHED: (),
}
_PHASE_BY_PENDING_KIND: dict[PendingKind, CallPhase] = {
    "approval": CallPhase.AWAITING_APPROVAL,
    "question": CallPhase.AWAITING_ANSWER,
    "in_doubt": CallPhase.IN_DOUBT,
    "deferred": CallPhase.DEFERRED,
}


@dataclass(slots=True, eq=False)
class ToolCallState:
    """One tool call, from the reply that made it to its result. Only the reducer changes it.

    Attributes:
        step: The step of that reply, from 1.
        position: The position of the call in the reply, from 1.
        call: The call as the model wrote it.
        arguments: The JSON that the tool receives, after any change by a hook.
        follow_up: A message that is forwarded after a handoff, for which the model made no call.
        phase: Where the call is in its lifecycle.
        authorization: Which checks it has passed.
        updated_at: The time of its latest event.
        pending: The request for a decision that it waits for.
        blocked_by: How the run ends if no other call can proceed.
        approval_preview: What the approver was shown.
        effect: The effect that the tool declared when it started, or None if it never started.
        child_run_id: The id of the sub-agent's run.
        attempt_count: How many times it has started.
        is_cancelled: Whether it was cancelled while in flight.
        result: The result, once it is finished.
        result_seq: The `seq` of the event that gave it the result.
        is_final: Whether the result is the run's answer.
        arguments_before_edit: What the approver was shown, if they edited the arguments.
        is_notified: Whether `on_pending` has received its pending item.
        is_polling: Whether its tool has a `poll_interval`.
        answers: The questions that the started tool has asked, with the decisions on them.
        survives_cancel: Whether it stays open if it is deferred when its run is cancelled.
    """

    step: int
    position: int
    call: Call
    arguments: str
    follow_up: Message | None = None

    phase: CallPhase = CallPhase.READY
    authorization: Authorization = Authorization.UNCHECKED
    updated_at: float = 0.0

    # While the call cannot proceed
    pending: Asked | None = None
    blocked_by: Ended | None = None
    approval_preview: str = ""

    # From the first start
    effect: Effect | None = None
    child_run_id: str | None = None
    attempt_count: int = 0
    is_cancelled: bool = False

    # When finished
    result: Message | None = None
    result_seq: int = 0
    is_final: bool = False
    arguments_before_edit: str | None = None
    is_notified: bool = False
    is_polling: bool = False
    answers: tuple[AnsweredQuestion, ...] = ()
    survives_cancel: bool = False

    @property
    def path(self) -> CallPath:
        """The step and the position, which identify the call within its run."""
        return CallPath(self.step, self.position)

    @property
    def handle(self) -> str:
        """The path as text, such as "3.1". The model passes it to `recall`."""
        return f"{self.step}.{self.position}"

    @property
    def is_checked(self) -> bool:
        """Whether the call has passed the `before_call` hook and the approval rule."""
        return self.authorization is not Authorization.UNCHECKED

    @property
    def is_approved(self) -> bool:
        """Whether a person has approved the call."""
        return self.authorization is Authorization.APPROVED

    @property
    def is_in_flight(self) -> bool:
        """Whether the tool has started, and has neither given nor deferred its result."""
        return self.attempt_count > 0 and self.phase not in (CallPhase.FINISHED, CallPhase.DEFERRED)

    @property
    def may_have_acted(self) -> bool:
        """Whether the call is in flight and can have had a side effect, directly or through a sub-agent."""
        return self.is_in_flight and (self.effect != "read" or self.child_run_id is not None)

    @property
    def is_suspended(self) -> bool:
        """Whether the tool has started and asked a question, and has not continued since."""
        if self.phase is CallPhase.READY:
            return bool(self.answers)
        return self.pending is not None and self.pending.continuation is not None

    @property
    def has_waiting_child(self) -> bool:
        """Whether the call is blocked because its sub-agent waits."""
        return self.child_run_id is not None and self.blocked_by is not None and self.blocked_by.status == "waiting"

    def mark_checked(self, changed_arguments: str | None) -> None:
        if self.authorization is Authorization.UNCHECKED:
            self.authorization = Authorization.CHECKED
        self.arguments = changed_arguments or self.arguments

    def wait_for_decision(self, event: Asked) -> None:
        self._enter(_PHASE_BY_PENDING_KIND[event.about])
        self.mark_checked(event.arguments)
        self.pending = event
        self.is_notified = False
        self.blocked_by = build_waiting_status(event)
        if event.about == "approval":
            self.approval_preview = event.detail
        if event.continuation is not None:  # the tool has returned control, so nothing is in flight
            self.attempt_count = 0

    def add_answer(self, decision: Decided) -> None:
        """The started tool continues with `decision`, whether that answers its question or declines it."""
        assert self.pending
        self.answers += (AnsweredQuestion(self.pending, decision),)
        self.reset_for_retry()

    def approve(self, edited_arguments: str | None) -> None:
        if edited_arguments is not None:
            self.arguments_before_edit = self.arguments
            self.arguments = edited_arguments
        self._enter(CallPhase.READY)
        if self.attempt_count:  # an interrupted read, whose tool has since come to require approval
            self._enter(CallPhase.STARTED)
        self.authorization = Authorization.APPROVED
        self.blocked_by = None

    def start(self, event: CallStarted) -> None:
        self._enter(CallPhase.STARTED)
        self.effect = event.effect
        self.child_run_id = event.child
        self.attempt_count += 1
        self.is_polling = event.is_polling
        if self.answers:
            self.answers = tuple(answer._replace(is_delivered=True) for answer in self.answers)

    def reset_for_retry(self) -> None:
        """A person has confirmed that the write had no effect, or has answered the tool's question."""
        self._enter(CallPhase.READY)
        self.attempt_count = 0
        self.is_cancelled = False
        self.blocked_by = None

    def block(self, event: CallPaused) -> None:
        self.blocked_by = Ended(event.status, event.reason, event.reason_code, event.exceeded_limit, at=event.at)

    def unblock(self) -> None:
        """Let the call be executed again, unless only a person can move it. `reconcile` can resolve a doubt."""
        if self.phase not in (CallPhase.AWAITING_APPROVAL, CallPhase.AWAITING_ANSWER, CallPhase.DEFERRED):
            self.blocked_by = None

    def cancel_in_flight(self) -> None:
        """The call stays open, because its outcome must still be established."""
        self.is_cancelled = True
        if self.pending is None:
            self.blocked_by = None

    def finish(self, text: str, seq: int, *, is_error: bool = False, media: tuple[Media, ...] = ()) -> None:
        """Set the result. `seq` is that of the event which caused it."""
        self._enter(CallPhase.FINISHED)
        self.result = Message(
            "tool", text, media, call_id=self.call.id, tool=self.call.tool, is_error=is_error, handle=self.handle
        )
        self.result_seq = seq
        self.blocked_by = None

    def _enter(self, phase: CallPhase) -> None:
        if phase not in TRANSITIONS[self.phase]:
            raise JournalError(f"Invalid transition of call {self.handle}: from {self.phase.name} to {phase.name}.")
        self.phase = phase
        self.pending = None


_get_call_fields = attrgetter(*(member.name for member in fields(ToolCallState)))


def build_waiting_status(event: Asked) -> Ended:
    """Return how a run ends when it waits for the decision that `event` requests."""
    match event.about:
        case "approval":
            return Ended("waiting", f"{event.tool} needs approval", "approval_required", at=event.at)
        case "question":
            return Ended("waiting", "a question needs an answer", "answer_required", at=event.at)
        case "in_doubt":
            return Ended("waiting", f"{event.tool} is in doubt: {event.detail}", "write_in_doubt", at=event.at)
        case "deferred":
            return Ended("waiting", f"the result of {event.tool} is deferred", "deferred_result", at=event.at)


class ToolCallTable(Struct, eq=False):
    """The calls of one run."""

    all: list[ToolCallState] = field(default_factory=list)
    open: list[ToolCallState] = field(default_factory=list)  # those of the last reply, until each has a result
    used_ids: set[str] = field(default_factory=set)
    handoff: ToolCallState | None = None  # the call whose sub-agent has taken over the conversation
    last_poll_times: dict[str, float] = field(default_factory=dict)  # by tool name
    # Only in the run of a program, where a call is open until it has its own result
    by_name: dict[str, ToolCallState] = field(default_factory=dict)
    finished: list[ToolCallState] = field(default_factory=list)  # in the order of their results
    signals: dict[str, str] = field(default_factory=dict)  # the payload of each `emitted` event, by name
    _by_path: dict[tuple[int, int], ToolCallState] = field(default_factory=dict)
    _has_closed_child_call: bool = False

    @property
    def has_children(self) -> bool:
        """Whether any call has started a sub-agent."""
        return self._has_closed_child_call or any(call.child_run_id for call in self.open)

    def get(self, path: tuple[int, int]) -> ToolCallState:
        return self._by_path[path]

    def find_pending(self, pending_id: str) -> ToolCallState | None:
        return next((call for call in self.open if call.pending and call.pending.id == pending_id), None)

    def open_batch(self, calls: list[ToolCallState]) -> None:
        self.open = calls
        self.all += calls
        for call in calls:
            self._by_path[call.step, call.position] = call

    def copy_open_calls(self) -> None:
        """Replace each open call with a copy, wherever the table refers to it."""
        self.open = [ToolCallState(*_get_call_fields(call)) for call in self.open]
        first_index = len(self.all) - len(self.open)
        for index, call in enumerate(self.open, first_index):
            self._by_path[call.step, call.position] = call
            if self.by_name:
                self.by_name[call.call.id] = call
            self.all[call.position - 1 if self.by_name else index] = call

    def open_program_call(self, call: ToolCallState) -> None:
        self.open.append(call)
        self.all.append(call)
        self._by_path[call.step, call.position] = call
        self.by_name[call.call.id] = call

    def close_program_calls(self, candidates: Sequence[ToolCallState]) -> None:
        """Close those of the open `candidates` that have their result."""
        for call in [call for call in candidates if call.result]:
            self.open.remove(call)
            self.finished.append(call)
            self._has_closed_child_call |= call.child_run_id is not None

    def close_batch(self) -> list[ToolCallState] | None:
        """If every open call has its result, return them, and leave none open."""
        for call in reversed(self.open):  # unfinished calls are usually at the end
            if call.result is None:
                return None
        batch = self.open
        self.open = []
        for call in batch:
            self._has_closed_child_call |= call.child_run_id is not None
        return batch

    def reset_unfinished(self) -> None:
        """Return each unfinished call to the state in which its reply created it."""
        batch = [
            call if call.result else ToolCallState(call.step, call.position, call.call, call.call.arguments)
            for call in self.open
        ]
        del self.all[len(self.all) - len(batch) :]
        self.open_batch(batch)

    def abandon_open(self, text: str, seq: int) -> None:
        """Give each open call the error result `text`, except those that may have had an effect."""
        for call in self.open:
            if call.may_have_acted:
                call.cancel_in_flight()
            elif call.phase is CallPhase.DEFERRED or call.is_suspended:
                if not call.survives_cancel:
                    call.finish(ABANDONED_WAIT, seq, is_error=True)
            elif call.result is None:
                call.finish(text, seq, is_error=True)
