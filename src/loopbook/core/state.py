"""The state of a run: a pure, incremental fold of its events.

`RunState` is composed of parts that each have one concern and their own invariants. This module routes each event to
them, and holds the rules that involve more than one. Code outside the runtime reads the state through `RunView`.
"""

from collections import deque
from collections.abc import Iterable
from copy import copy
from hashlib import sha256
from typing import Any, assert_never

import msgspec
from msgspec import Struct, field
from msgspec.structs import force_setattr

from . import events as ev
from .context_state import ContextState, TokenMeasurement
from .conversation import Conversation, Origin, QueuedMessage
from .lifecycle import Lifecycle, TurnState
from .loop_guard import LoopGuard
from .messages import Call, Media, Message
from .tool_calls import Authorization, CallPhase, ToolCallState, ToolCallTable
from .usage import UsageLedger

# Results that the model reads. They are derived, not stored, so changing one changes the replay of stored runs.
CUT_OFF = "Not run: your reply was cut off before it ended. Call again, with less in one reply."
CANCELLED = "Cancelled before it finished."
OUT_OF_BUDGET = "Not run: the budget for this task is spent."
DENIED = "Denied by the user, so not run."
APPROVAL_EXPIRED = "Not run: nobody approved it before the request expired. It was not denied."
DEFERRED_TIMEOUT = "The call was made, but its result did not arrive in time. It may still take effect."

_INCOMPLETE_REPLIES: dict[ev.StopReason, tuple[str, ev.ReasonCode]] = {
    "refused": ("the reply was refused", "reply_refused"),
    "unknown": ("the reply ended unexpectedly", "reply_incomplete"),
    "cut_off": ("the reply was cut off", "reply_cut_off"),
}


class RequestHistory(Struct, eq=False):
    configuration: ev.Configured | None = None
    preparation: ev.Prepared | None = None
    system: str | None = None  # from the agent's `system` function
    interrupted_text: str = ""  # what the latest request had streamed when it was interrupted
    seqs: list[int] = field(default_factory=list)  # of each `requested` event
    latest: ev.Requested | None = None
    partial_reply: ev.Replied | None = None  # a reply that the next request continues


class RunState(Struct, eq=False, weakref=True):
    id: str
    events: list[ev.Event] = field(default_factory=list)
    lifecycle: Lifecycle = field(default_factory=Lifecycle)
    turn: TurnState = field(default_factory=TurnState)
    conversation: Conversation = field(default_factory=Conversation)
    calls: ToolCallTable = field(default_factory=ToolCallTable)
    requests: RequestHistory = field(default_factory=RequestHistory)
    context: ContextState = field(default_factory=ContextState)
    ledger: UsageLedger = field(default_factory=UsageLedger)
    loop_guard: LoopGuard = field(default_factory=LoopGuard)

    @property
    def started(self) -> ev.Started:
        first_event = self.events[0]
        assert isinstance(first_event, ev.Started)
        return first_event

    @property
    def enabled_tool_names(self) -> tuple[str, ...] | None:
        """The tools of the current step, or None for all of the agent's tools."""
        return self.requests.preparation.tools if self.requests.preparation else None

    @property
    def hidden_stubs(self) -> tuple[str, ...]:
        """The tools of code mode that the current step does not describe."""
        return self.requests.preparation.hidden_stubs if self.requests.preparation else ()

    def derive_key(self, *parts: object) -> str:
        """Return an identifier for `parts` that no other run shares, even under the same run id.

        Remote systems store these as idempotency keys, so the derivation must never change.
        """
        return sha256(repr((self.id, self.events[0].at, parts)).encode()).hexdigest()[:32]

    def derive_deferral_id(self, step: int, position: int) -> str:
        """Return the id of a deferred call's pending item, which can thus be found without the run's events."""
        return f"{self.id}:{self.derive_key('deferred', step, position)[:8]}"

    def clone(self) -> RunState:
        """Return a state that can advance without changing this one. Only closed calls are shared."""
        clone: RunState = _clone_containers(self)
        clone.calls.copy_open_calls()
        return clone

    def extends(self, earlier: RunState) -> bool:
        """Whether this state follows from `earlier`. An event has a timestamp, so comparing one is enough."""
        event_count = len(earlier.events)
        return self.events[event_count - 1 : event_count] == earlier.events[-1:]

    def apply(self, event: ev.Event) -> None:
        seq = len(self.events)
        force_setattr(event, "seq", seq)
        self.events.append(event)
        self.lifecycle.count_event(event)
        match event:
            case ev.Requested():
                self.requests.seqs.append(seq)
                self.requests.latest = event
                self.requests.interrupted_text = ""
                self.ledger.add_request(event)
                self.context.add_request()
            case ev.Replied():
                self._apply_reply(event, seq)
            case ev.CallStarted() | ev.CallFinished() | ev.CallCleared() | ev.CallPaused() | ev.Asked() | ev.Notified():
                self._apply_call_event(event, seq)
            case ev.CallOpened():
                self._open_program_call(event)
            case ev.Returned():
                self.conversation.add(Message("assistant", event.text), seq)
                self.conversation.answer = event.text
            case ev.Emitted():
                self.calls.signals.setdefault(event.name, event.payload)
            case ev.RequestFailed():
                self._apply_request_failure(event)
            case ev.Started():
                self._apply_start(event)
            case ev.Resumed():
                self._apply_resume(event)
            case ev.Configured():
                self._apply_configuration(event)
            case ev.Prepared():
                self._apply_preparation(event)
            case ev.Compacted():
                self.context.add_compaction(event, len(self.conversation.messages))
                self._invalidate_prefix()
            case ev.Sent():
                self._apply_send(event, seq)
            case ev.Steered():
                self._enqueue_message(event.text, (), seq, Origin.STEERING)
            case ev.Nudged():
                self._apply_feedback(event, seq)
            case ev.Decided():
                self._apply_decision(event, seq)
            case ev.Completed():
                self._apply_completion(event, seq)
            case ev.Cancelled():
                self.lifecycle.cancelled = event
                self.calls.abandon_open(CANCELLED, seq)
            case ev.Forked():
                self._apply_fork(event)
            case ev.Ended():
                self.ledger.charge_unanswered_request()
                self.lifecycle.ended = event
            case _:
                assert_never(event)
        if self.calls.by_name:
            self._close_program_calls(event)
        elif self.calls.open and (batch := self.calls.close_batch()):
            self._add_results(batch)
        if self.conversation.queued_messages and not (self.calls.open or self.lifecycle.unchecked_seqs):
            self._release_queued_messages()

    # The run as a whole

    def _apply_start(self, event: ev.Started) -> None:
        self.lifecycle.start(event)
        for message in event.history:
            self.conversation.add(message, 0)
            self.calls.used_ids.update(call.id for call in message.calls)
        if event.text or event.media:
            self.conversation.add(Message("user", event.text, event.media), 0)
            if event.is_unchecked:
                self.lifecycle.unchecked_seqs.append(0)

    def _apply_resume(self, event: ev.Resumed) -> None:
        self.ledger.charge_unanswered_request()
        status = self.lifecycle.ended.status if self.lifecycle.ended else None
        if status == "failed":
            self.context.discard_window("measured", "inferred")
        if status in ("stopped", "failed") or (event.revive and self.lifecycle.cancelled):
            self.loop_guard.reset()
            self.context.reset_failures()
            # After a handoff this agent's model has left the conversation, so there is nothing to try again.
            self.turn = TurnState(next_ending=self.turn.next_ending if self.calls.handoff else None)
        self.lifecycle.resume(event)
        self.context.advance_cache_time(event.at)
        for call in self.calls.open:
            if event.changed_calls is None or call.position in event.changed_calls or not call.has_waiting_child:
                call.unblock()
        for checked_input in event.checked_inputs:
            self._apply_checked_input(checked_input)

    def _apply_checked_input(self, checked: ev.CheckedInput) -> None:
        """An unchecked prompt has not been sent, and an unchecked message is still queued, so both can change."""
        self.lifecycle.unchecked_seqs.remove(checked.seq)
        if checked.text is None:
            return
        event = self.events[checked.seq]
        assert isinstance(event, ev.Started | ev.Sent)
        message = Message("user", checked.text, () if checked.is_rejected else event.media)
        conversation = self.conversation
        if isinstance(event, ev.Started):
            conversation.messages[len(event.history)] = message
        else:
            conversation.queued_messages = [
                queued._replace(message=message) if queued.seq == checked.seq else queued
                for queued in conversation.queued_messages
            ]

    def _apply_fork(self, event: ev.Forked) -> None:
        self.lifecycle.fork(event)
        self.ledger = self.ledger.start_fork()
        self.turn.next_ending = None
        self.calls.handoff = None
        self.calls.reset_unfinished()

    # Messages to the model

    def _apply_send(self, event: ev.Sent, seq: int) -> None:
        self.turn = TurnState()
        self.ledger.start_turn(event.at)
        self.context.advance_cache_time(event.at)
        self.lifecycle.seconds_before_turn = self.lifecycle.active_seconds
        self.context.discard_window("inferred")
        self.lifecycle.replace_deps(event.deps)
        if event.interrupts and self.requests.interrupted_text.strip():
            self.conversation.add(Message("assistant", self.requests.interrupted_text), seq)
        self.requests.interrupted_text = ""
        if event.key:
            self.conversation.delivered_keys.add(event.key)
        if event.is_unchecked:
            self.lifecycle.unchecked_seqs.append(seq)
        self._enqueue_message(event.text, event.media, seq, Origin.PROMPT)

    def _apply_feedback(self, event: ev.Nudged, seq: int) -> None:
        self._enqueue_message(event.text, (), seq, Origin.FEEDBACK)
        match event.cause:
            case "repeats":
                self.loop_guard.has_warned = True
            case "check":
                self.turn.rejection_count += 1
            case "wrap_up":
                self.turn.wrap_up_step = self.ledger.step_count
                self.calls.abandon_open(OUT_OF_BUDGET, seq)

    def _enqueue_message(self, text: str, media: tuple[Media, ...], seq: int, origin: Origin) -> None:
        message = Message("user", text, media, is_feedback=origin is Origin.FEEDBACK)
        self.conversation.queued_messages.append(QueuedMessage(message, seq, origin))
        self.requests.partial_reply = None
        if origin is not Origin.FEEDBACK:
            self.loop_guard.reset()

    def _release_queued_messages(self) -> None:
        messages = self.conversation.release_queued_messages()
        if self.calls.handoff:
            self._forward_messages(self.calls.handoff, messages)

    def _forward_messages(self, handoff: ToolCallState, messages: list[Message]) -> None:
        """Open a call that passes `messages` to the sub-agent which has taken over the conversation."""
        self.turn.next_ending = None
        text = "\n\n".join(message.text for message in messages)
        media = tuple(item for message in messages for item in message.media)
        arguments = msgspec.json.encode({"task": text}).decode()
        call = ToolCallState(
            handoff.step,
            self.calls.all[-1].position + 1,
            Call("", handoff.call.tool, arguments),
            arguments,
            follow_up=Message("user", text, media),
            authorization=Authorization.APPROVED,
            child_run_id=handoff.child_run_id,
        )
        self.calls.open_batch([call])

    # The model

    def _apply_configuration(self, event: ev.Configured) -> None:
        previous = self.requests.configuration
        if previous and previous.endpoints != event.endpoints:
            self.context.discard_window("stated", "measured", "inferred")
        self.requests.configuration = event
        self._invalidate_prefix()

    def _apply_preparation(self, event: ev.Prepared) -> None:
        previous = self.requests.preparation or ev.Prepared()
        previous_prefix = (self.requests.system, previous.tools, previous.hidden_stubs, previous.forced_tools)
        if event.tool_lists != previous.tool_lists:
            self.context.measurement = None
        self.requests.preparation = event
        if not event.has_own_system:
            self.requests.system = None
        elif event.system is not None:
            self.requests.system = event.system
        if (self.requests.system, event.tools, event.hidden_stubs, event.forced_tools) != previous_prefix:
            self.context.measurement = None
            self._invalidate_prefix()

    def _invalidate_prefix(self) -> None:
        self.context.invalidate_prefix(len(self.conversation.messages))
        self.requests.partial_reply = None

    def _apply_reply(self, reply: ev.Replied, seq: int) -> None:
        request = self.requests.latest
        assert request
        self.ledger.add_outcome(reply)
        if request.summary:
            self._apply_summary(reply)
            return
        measurement = TokenMeasurement(request.messages, reply.usage.input_tokens, request.model, self.context.epoch)
        self.context.add_step(measurement, self.ledger.step_count)
        self.context.refresh_cache(self.requests.configuration, request)
        self.requests.partial_reply = reply if reply.continuation else None
        if reply.continuation:
            return
        if reply.stop in ("refused", "unknown") or (reply.stop == "cut_off" and not reply.calls):
            reason, reason_code = _INCOMPLETE_REPLIES[reply.stop]
            self.turn.next_ending = ev.Ended("stopped", f"{reason}: {reply.detail}", reason_code, at=reply.at)
            return
        message = Message(
            "assistant",
            reply.text,
            (),
            reply.reasoning,
            reply.calls,
            request.model,
            reply.protocol,
            reply.native,
            citations=reply.citations,
        )
        self.conversation.add(message, seq)
        if reply.calls:
            self._open_calls(reply, seq)
        elif reply.stop == "done":
            self.conversation.answer = reply.text

    def _apply_summary(self, reply: ev.Replied) -> None:
        if reply.stop == "done" and reply.text.strip() and not reply.calls:
            self.context.pending_summary = reply.text
        else:
            self.context.add_summary_failure()

    def _apply_request_failure(self, event: ev.RequestFailed) -> None:
        assert self.requests.latest
        self.ledger.add_outcome(event)
        if not self.requests.latest.summary:
            self.requests.interrupted_text = event.partial_text
        if event.cause == "media" or event.omitted_media is not None:
            self._omit_media(event.omitted_media)
        elif event.cause == "reasoning":
            self._invalidate_prefix()
        if event.retry_in is not None or event.interrupted:
            return
        if event.cause == "overflow":
            self.context.add_overflow(event, self.ledger.step_count)
        elif self.requests.latest.summary:
            self.context.add_summary_failure()
        else:
            reason_code: ev.ReasonCode = "model_unavailable" if event.cause == "transient" else "model_error"
            self.turn.next_ending = ev.Ended("failed", event.error, reason_code, at=event.at)

    def _omit_media(self, indexes: Iterable[int] | None) -> None:
        """An event stored without `omitted_media` applies to every tool result before it."""
        if indexes is None:
            indexes = (index for index, message in enumerate(self.conversation.messages) if message.role == "tool")
        else:
            self.context.measurement = None
        self.context.omitted_media = frozenset(indexes)
        self._invalidate_prefix()

    # Tool calls

    def _open_calls(self, reply: ev.Replied, seq: int) -> None:
        step = self.ledger.step_count
        self.calls.open_batch(
            [ToolCallState(step, position, call, call.arguments) for position, call in enumerate(reply.calls, 1)]
        )
        self.calls.used_ids.update([call.id for call in reply.calls])
        if reply.stop == "cut_off":
            self.calls.abandon_open(CUT_OFF, seq)

    def _open_program_call(self, event: ev.CallOpened) -> None:
        call = Call(event.name, event.tool, event.arguments)
        self.calls.open_program_call(
            ToolCallState(event.step, event.position, call, event.arguments, survives_cancel=event.survives_cancel)
        )

    def _apply_call_event(self, event: ev.CallEvent, seq: int) -> None:
        call = self.calls.get((event.step, event.position))
        call.updated_at = event.at
        if isinstance(event, ev.CallCleared | ev.Asked) and event.repaired_arguments and not self.calls.by_name:
            self.conversation.replace_call_arguments(call.position, event.repaired_arguments)
        match event:
            case ev.CallStarted():
                call.start(event)
            case ev.CallFinished():
                call.finish(self._annotate_result(call, event.text), seq, is_error=event.is_error, media=event.media)
                if call.is_polling:
                    self.calls.last_poll_times[event.tool] = event.at
                call.is_final = event.final and not event.is_error
                if event.final and event.is_error and not call.follow_up:
                    self.turn.rejection_count += 1
            case ev.CallCleared():
                call.mark_checked(event.arguments)
            case ev.CallPaused():
                call.block(event)
            case ev.Asked():
                call.wait_for_decision(event)
            case ev.Notified():
                call.is_notified = True

    def _apply_decision(self, event: ev.Decided, seq: int) -> None:
        call = self.calls.find_pending(event.id)
        if call is None:
            return  # a cancel or the tool's `reconcile` function came first
        match event.verdict:
            case "answer" | "deny" if call.is_suspended:
                call.add_answer(event)
            case "approve":
                call.approve(event.arguments)
            case "retry":
                call.reset_for_retry()
            case "deny":
                call.finish(f"{DENIED} {event.text}".strip(), seq, is_error=True)
            case "answer" | "result" | "error":
                text = self._annotate_result(call, event.text)
                call.finish(text, seq, is_error=event.verdict == "error", media=event.media)
            case "expire":
                _expire_call(call, seq)

    def _apply_completion(self, event: ev.Completed, seq: int) -> None:
        """It also finishes a call whose process died before it could record that the call was deferred."""
        call = self.calls.get((event.step, event.position))
        if call.phase is CallPhase.DEFERRED or call.is_in_flight:
            call.finish(self._annotate_result(call, event.text), seq, is_error=event.is_error, media=event.media)

    def _annotate_result(self, call: ToolCallState, text: str) -> str:
        """A model is told of edited arguments. A program parses the result, so it gets that alone."""
        if call.arguments_before_edit is None or self.calls.by_name:
            return text
        return f"[The approver changed the arguments to {call.arguments}]\n{text}"

    def _close_program_calls(self, event: ev.Event) -> None:
        """The results of a program's calls go to the program, one by one, and not into a conversation."""
        if isinstance(event, ev.CallFinished):
            self.calls.close_program_calls([self.calls.get((event.step, event.position))])
        elif isinstance(event, ev.InboxEvent):
            self.calls.close_program_calls(self.calls.open)

    def _add_results(self, batch: list[ToolCallState]) -> None:
        """Move the results of one reply into the conversation."""
        for call in batch:
            assert call.result
            source = self.events[call.result_seq]
            self.context.advance_cache_time(source.at)
            if call.follow_up:
                self._add_forwarded_reply(call, call.result)
            elif _has_user_text(source):
                self.conversation.add_user_result(call.result, call.result_seq, call.call)
            elif isinstance(source, ev.CallFinished) and source.pin:
                self.conversation.add_pinned_result(call.result, source, source.pin)
            else:
                self.conversation.add(call.result, call.result_seq)
            if call.is_final:
                self.conversation.answer = call.result.text
                self.calls.handoff = call if call.child_run_id else None
        self.loop_guard.add_batch(batch)

    def _add_forwarded_reply(self, call: ToolCallState, result: Message) -> None:
        if call.is_final:
            self.conversation.add(Message("assistant", result.text), call.result_seq)
        elif not self.conversation.queued_messages:
            self.turn.next_ending = ev.Ended("stopped", result.text, "handoff_failed", at=self.events[-1].at)


def _expire_call(call: ToolCallState, seq: int) -> None:
    assert call.pending
    if call.pending.about != "deferred":
        call.finish(APPROVAL_EXPIRED, seq, is_error=True)
    elif call.pending.timeout_result is None:
        call.finish(DEFERRED_TIMEOUT, seq, is_error=True)
    else:
        call.finish(call.pending.timeout_result, seq)


def _has_user_text(event: ev.Event) -> bool:
    return isinstance(event, ev.Decided) and event.verdict in ("answer", "deny") and bool(event.text)


def _clone_containers(part: Any) -> Any:
    """Copy a part of the state with its nested parts and containers. The items of the containers are shared."""
    clone = copy(part)
    for name in part.__struct_fields__:
        value = getattr(part, name)
        if isinstance(value, list | set | dict | deque):
            setattr(clone, name, value.copy())
        elif type(value) in _PART_TYPES:
            setattr(clone, name, _clone_containers(value))
    return clone


_PART_TYPES = (Lifecycle, TurnState, Conversation, ToolCallTable, RequestHistory, ContextState, UsageLedger, LoopGuard)


def fold_events(run_id: str, events: Iterable[ev.Event]) -> RunState:
    """Return the state of run `run_id` after `events`."""
    state = RunState(run_id)
    for event in events:
        state.apply(event)
    return state
